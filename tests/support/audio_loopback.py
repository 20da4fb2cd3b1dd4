"""Audio from a virtual microphone, through the daemon, to a null sink, set up as docs/separation.md describes."""

import os
import subprocess
import sys

import numpy as np
import soundfile

from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.servers import wait_until_blocking

MICROPHONE_SINK = "null"
OUTPUT_SINK = "earmark"


def record_loopback(pulseaudio, mixture, directory):
    """Play `mixture` to a daemon with `--audio-out`, and record both ends.

    Args:
        pulseaudio: A running server that the environment variables point to.
        mixture: Shape `(samples, 4)`.
        directory: For the library and the intermediate files.

    Returns:
        The signal of microphone 0 and the daemon's output, of equal length and recorded at the same time.
    """
    mixture_path = directory / "room.wav"
    soundfile.write(mixture_path, mixture, SAMPLE_RATE_HZ)
    pulseaudio.run_pactl("load-module", "module-null-sink", f"sink_name={OUTPUT_SINK}", "norewinds=1")
    command = [sys.executable, "-m", "earmark", "listen", "--library", directory / "library", "--no-history"]
    command += ["--device", "pulse", "--channels", "0,1,2,3", "--audio-out", "pulse", "--web", "off"]
    daemon = subprocess.Popen(command, env=os.environ | {"PULSE_SINK": OUTPUT_SINK}, stdout=subprocess.DEVNULL)
    try:
        wait_until_blocking(lambda: pulseaudio.count_recording_streams() and pulseaudio.count_playback_streams())
        return _record_during_playback(pulseaudio, mixture_path)
    finally:
        daemon.terminate()
        daemon.wait()


def _record_during_playback(pulseaudio, mixture_path):
    raw_paths = {sink: mixture_path.with_name(f"{sink}.raw") for sink in (MICROPHONE_SINK, OUTPUT_SINK)}
    recorders = [_start_recorder(sink, raw_path) for sink, raw_path in raw_paths.items()]
    try:
        subprocess.run(["paplay", f"--channel-map={pulseaudio.channel_map}", mixture_path], check=True)
    finally:
        for recorder in recorders:
            recorder.terminate()
        for recorder in recorders:
            recorder.wait()
    microphone, output = (np.fromfile(raw_path, "<f4") for raw_path in raw_paths.values())
    # The recorders start at different times but stop together, so their ends are aligned.
    sample_count = min(len(microphone), len(output))
    return microphone[-sample_count:], output[-sample_count:]


def _start_recorder(sink, raw_path):
    """Record the first channel of `sink`."""
    command = ["parec", "--raw", "--format=float32le", f"--rate={SAMPLE_RATE_HZ}", "--latency-msec=20"]
    command += ["--channels=1", "--channel-map=front-left", "--no-remix", f"--device={sink}.monitor", raw_path]
    return subprocess.Popen(command)
