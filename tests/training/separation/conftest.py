import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from training.data.corpus import Corpus


@pytest.fixture(scope="session")
def corpus():
    effect = np.random.default_rng(0).standard_normal(SAMPLE_RATE_HZ, np.float32)
    return Corpus(music=[generate_music(0, 10)], voices=[generate_speech(0, 10)], effects=[effect])


@pytest.fixture
def single_torch_thread():
    """Use one thread: for such small tensors, idle OpenMP threads only spin and slow a loaded machine down."""
    torch = pytest.importorskip("torch")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
