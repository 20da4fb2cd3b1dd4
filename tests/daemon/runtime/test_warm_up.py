import subprocess
import sys

# Runs in a new process, since other tests have loaded kernels into this one.
SCRIPT = """
import gc, sys
import numba, numpy as np
from earmark.daemon.runtime.warm_up import warm_up_kernels
from earmark.demo.signal_generators import add_noise
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.pipeline import Controls, Pipeline
from earmark.index.library import Library
from tests.support.audio_files import generate_silence, get_excerpt

def list_loaded_kernels():
    kernels = [item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

warm_up_kernels()
warmed_up_kernels = list_loaded_kernels()

segments = [generate_silence(9), get_excerpt("First", 0, 9), get_excerpt("First", 20, 5), generate_silence(9)]
samples = add_noise(np.concatenate(segments), snr_db=10)
with Library(sys.argv[1]) as library, library.open_snapshot() as index:
    pipeline = Pipeline(SAMPLE_RATE_HZ, 1)
    assert pipeline.process_block(samples[:, None], Controls(index)).events + pipeline.finish_stream().events
print(list_loaded_kernels() - warmed_up_kernels)
"""


def test_recognition_loads_no_kernel_after_warm_up(library_directory):
    command = [sys.executable, "-c", SCRIPT, library_directory]

    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
