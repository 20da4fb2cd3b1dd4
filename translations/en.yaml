# The labels of the add-on's options in Home Assistant.
configuration:
  room:
    name: Room
    description: The room's name, such as kitchen. It names the device and its entities.
  music:
    name: Music directories
    description: Directories in /media or /share, which are indexed with their subdirectories.
  input:
    name: Network microphone
    description: The URL of an RTSP, HTTP, UDP or RTP stream. Without it, Earmark uses the audio input selected below.
  input_username:
    name: Stream user name
    description: The login of the camera or the stream.
  input_password:
    name: Stream password
    description: Enter it here and not in the URL, so that it is masked.
  input_format:
    name: Raw sample format
    description: Only for a stream of raw PCM, such as s16le.
  input_rate:
    name: Raw sample rate
    description: Only for a stream of raw PCM, in Hz.
  input_channels:
    name: Raw channel count
    description: Only for a stream of raw PCM.
  channels:
    name: Channels
    description: The input's channels to use, counted from 0, such as 1,2,3,4.
  subsonic_url:
    name: Subsonic server
    description: The URL of a Subsonic server, such as Navidrome, whose music is indexed too.
  subsonic_username:
    name: Subsonic user name
  subsonic_password:
    name: Subsonic password
  jellyfin_url:
    name: Jellyfin server
    description: The URL of a Jellyfin server, whose music is indexed too.
  jellyfin_api_key:
    name: Jellyfin API key
  broker:
    name: MQTT broker
    description: Only for a broker that is not an add-on, as mqtt://HOST:PORT or mqtts://HOST:PORT.
  username:
    name: Broker user name
    description: Used only with the MQTT broker option.
  password:
    name: Broker password
    description: Used only with the MQTT broker option.
  listenbrainz_token:
    name: ListenBrainz token
    description: With a token, each play is submitted to ListenBrainz.
network:
  5004/udp: For a microphone that sends UDP or RTP, with the URL udp://0.0.0.0:5004 or rtp://0.0.0.0:5004
