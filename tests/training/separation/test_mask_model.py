import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch

from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, approximate_softmax
from earmark.dsp.separation.base import SOURCE_KINDS
from earmark.dsp.separation.wiener.mask_estimator import WEIGHTS_FILE_NAME, MlpMaskEstimator
from earmark.dsp.separation.wiener.mask_features import MASK_FEATURE_COUNT
from earmark.dsp.weights import load_weights
from training.separation.mask_model import MaskModels


@pytest.mark.parametrize("mask_pass", ["first_pass", "final"])
@pytest.mark.parametrize("kinds", [SOURCE_KINDS, (*SOURCE_KINDS, "speech"), (*SOURCE_KINDS, "music")], ids="-".join)
def test_inference_with_shipped_weights_matches_pytorch(mask_pass, kinds):
    models = MaskModels()
    weights = load_weights("earmark.dsp.separation.wiener", WEIGHTS_FILE_NAME)
    models.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    features = np.random.default_rng(0).standard_normal((len(kinds), MASK_FEATURE_COUNT, MASK_BAND_COUNT), np.float32)

    masks = MlpMaskEstimator(mask_pass).estimate_masks(features, kinds)

    logits = models.get_submodule(mask_pass)(torch.from_numpy(features).permute(2, 0, 1), kinds).detach().T
    assert_allclose(masks, approximate_softmax(logits.contiguous().numpy()), atol=1e-4)
    assert_allclose(masks, logits.softmax(dim=0), atol=0.01)
