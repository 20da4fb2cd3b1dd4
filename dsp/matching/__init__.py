"""Comparison of reference peaks with a query: alignment, correlation, scoring and refinement."""
