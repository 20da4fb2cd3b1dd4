"""Settings: their schema, loading, validation and writing."""
