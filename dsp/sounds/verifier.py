"""The second stage: a small network over the set of a segment's partials (Zaheer et al. 2017, "Deep Sets").

`training.sounds.train` fits its weights.
"""

import numpy as np

from earmark.dsp.types import FloatArray
from earmark.dsp.weights import load_weights


def compute_scores(features: FloatArray) -> FloatArray:
    """Return the log-odds of a match, as `(alignments,)`, for the result of `features.compute_features`."""
    embeddings = _apply_layer("embedding", np.maximum(_apply_layer("input", features), 0)).clip(0, None)
    importances = features[..., :1]
    pooled = np.concatenate([(importances * embeddings).sum(axis=1), embeddings.max(axis=1)], axis=1)
    return _apply_layer("output", np.maximum(_apply_layer("hidden", pooled), 0))[:, 0]


def _apply_layer(name: str, inputs: FloatArray) -> FloatArray:
    weights = load_weights("earmark.dsp.sounds")
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
