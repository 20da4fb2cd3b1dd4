"""Detection of learned sounds: templates of their partials, a matched filter, and a verifier."""
