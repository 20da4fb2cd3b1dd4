# An example for Docker Compose. It reads the variables from the file .env; see docs/container.md.
services:
  earmark:
    build: .
    init: true
    restart: unless-stopped
    environment:
      EARMARK_ROOM: ${ROOM:?the name of the room}
      EARMARK_MUSIC: /music
      EARMARK_WEB: 0.0.0.0:8731
      EARMARK_WEB_TOKEN: ${WEB_TOKEN:?at least 16 letters and digits}
      # An empty variable is the same as none.
      EARMARK_INPUT: ${INPUT:-}
      EARMARK_BROKER: ${BROKER:-}
      EARMARK_USERNAME: ${BROKER_USERNAME:-}
      EARMARK_PASSWORD: ${BROKER_PASSWORD:-}
      TZ: ${TZ:-UTC}
    ports:
      - "8731:8731"
    # Delete these two lines if the host has no sound card, and set INPUT to a stream's URL.
    devices:
      - /dev/snd
    volumes:
      - data:/data
      - ${MUSIC:?the music directory}:/music:ro

volumes:
  data:
