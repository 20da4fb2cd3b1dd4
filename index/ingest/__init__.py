"""Ingestion: scan directories, detect changes, extract fingerprints and store them."""
