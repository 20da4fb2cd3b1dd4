"""Play history: SQLite store, recorder and scrobbling to ListenBrainz and Last.fm."""
