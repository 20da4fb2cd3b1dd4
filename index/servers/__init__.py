"""Music servers as a source of tracks: their clients, and the synchronization of a library with them."""
