"""Landmark fingerprints (Wang 2003): spectral peaks, pair hashes, the hash table and offset voting."""
