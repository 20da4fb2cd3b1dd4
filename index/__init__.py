"""The library on disk: media parsing, ingestion and LMDB storage."""
