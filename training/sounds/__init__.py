"""Training of the verifier of learned sounds."""
