"""Training of the likelihood network in `dsp/likelihood`."""
