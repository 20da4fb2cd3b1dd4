import subprocess
import sys

import pytest

LIGHT_MODULES = ("constants", "types", "parameters", "samples", "fingerprint.peaks", "spectral.display_spectrogram")
SPECTRAL_MODULES = ("spectral.analyzer", "spectral.istft", "fingerprint.peak_picking")


@pytest.mark.parametrize(("modules", "slow_module"), [(LIGHT_MODULES, "numba"), (SPECTRAL_MODULES, "scipy.fft")])
def test_modules_avoid_slow_imports(modules, slow_module):
    imports = ", ".join(f"earmark.dsp.{module}" for module in modules)
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; assert {slow_module!r} not in sys.modules"], check=True
    )
