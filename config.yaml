# The manifest of the Home Assistant add-on. Earmark's own settings are described in config/earmark.toml.
# It is in the root, because the Supervisor builds an add-on from the manifest's directory alone.
name: Earmark
slug: earmark
version: "0.2.0.dev0"
description: Names the music in the room from your own library.
arch: [aarch64, amd64]

services: ["mqtt:want"]
supervisor_api_tcp: false
audio: true
map: [media, share, app_config] # all read-only
backup: cold # a copy of a database that is being written may be inconsistent

ports:
  5004/udp: null # closed unless the user maps it
ingress: true
ingress_port: 8731
ingress_stream: true
panel_icon: mdi:ear-hearing
environment:
  SUPERVISOR_URL: http://supervisor
  EARMARK_WEB: 0.0.0.0:8731
  EARMARK_WEB_PROXY: 172.30.32.2 # the Supervisor's fixed address, from which ingress connects

# Each option is the setting of the same name. A null default makes the user enter a value.
options:
  room: null
  music: [/media, /share]
schema:
  room: str(1,100)
  music: ["match(^/(media|share)(/[^:]*)?$)"]
  input: match(^(rtsps?|https?|icecast|udp|rtp)://)?
  input_username: str?
  input_password: password?
  input_format: str?
  input_rate: int(4000,192000)?
  input_channels: int(1,16)?
  channels: match(^[0-9]+(, ?[0-9]+)*$)?
  subsonic_url: url?
  subsonic_username: str?
  subsonic_password: password?
  jellyfin_url: url?
  jellyfin_api_key: password?
  broker: str?
  username: str?
  password: password?
  listenbrainz_token: password?
