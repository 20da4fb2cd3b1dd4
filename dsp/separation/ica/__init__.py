"""Separators based on independent component analysis (ICA)."""
