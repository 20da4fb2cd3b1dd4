"""Loading of the trained weights that ship with the package."""

from functools import cache
from importlib.resources import files

import numpy as np

from earmark.dsp.types import FloatArray

Weights = dict[str, FloatArray]


@cache
def load_weights(package: str, file_name: str = "weights.npz") -> Weights:
    """Return the arrays of an `.npz` file in `package` by name. All callers share them, so none may modify them."""
    with (files(package) / file_name).open("rb") as file:
        return dict(np.load(file))
