"""Audio decoding, and parsing of tags, cover art, cue sheets and lyrics."""
