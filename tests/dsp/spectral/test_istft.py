import numpy as np
import pytest
from numpy.testing import assert_allclose

from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.spectral.istft import InverseStft
from earmark.dsp.spectral.stft import Stft


@pytest.mark.parametrize("channel_shape", [(), (2,)])
@pytest.mark.parametrize("block_count", [10, 100], ids=["several frames", "at most one frame"])
def test_inverse_stft_reconstructs_the_input(channel_shape, block_count):
    samples = np.random.default_rng(0).standard_normal((*channel_shape, 30_000), np.float32)
    stft = Stft(*channel_shape)
    inverse_stft = InverseStft()

    blocks = [inverse_stft.push(stft.push(block)) for block in np.split(samples, block_count, axis=-1)]

    output = np.concatenate(blocks, axis=-1)
    assert output.shape[-1] > samples.shape[-1] - 3 * HOP_LENGTH
    assert_allclose(output, samples[..., : output.shape[-1]], atol=1e-5)
