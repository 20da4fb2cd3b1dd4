import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch

from earmark.dsp.separation.classifier import WEIGHTS_FILE_NAME, SourceClassifier
from earmark.dsp.separation.classifier_features import ClassifierFeatureExtractor
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.weights import load_weights
from tests.support.mixtures import simulate_talker
from training.separation.classifier_model import ClassifierModel


@pytest.mark.parametrize("uses_shipped_weights", [True, False], ids=["shipped", "random"])
def test_streaming_inference_matches_pytorch(uses_shipped_weights):
    torch.manual_seed(0)
    model = ClassifierModel()
    if uses_shipped_weights:
        weights = load_weights("earmark.dsp.separation", WEIGHTS_FILE_NAME)
        model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    classifier = SourceClassifier() if uses_shipped_weights else SourceClassifier(model.export_weights())
    features = ClassifierFeatureExtractor().extract_features(Stft().push(simulate_talker()[:, 0]))[:40]

    logits = np.concatenate([classifier.compute_logits(block) for block in np.split(features, 10)])

    assert_allclose(logits, model(torch.from_numpy(features)[None])[0].detach(), atol=1e-3)
