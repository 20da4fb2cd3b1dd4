"""The training corpus, and the simulation of noise, rooms and mixtures."""
