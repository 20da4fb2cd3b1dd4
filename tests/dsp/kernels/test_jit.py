import subprocess
import sys


def test_first_kernel_leaves_scipy_linalg_unloaded_but_importable():
    script = """
import sys
import numpy as np
from earmark.dsp.kernels.fast_math import clip_symmetric
assert clip_symmetric(np.float32(3), 2.0) == 2
assert "scipy.linalg" not in sys.modules
import scipy.linalg.cython_blas
"""
    subprocess.run([sys.executable, "-c", script], check=True)
