"""Stage 3: score and rank candidates against the likelihood map."""
