"""Training of the source classifier and the mask estimators."""
