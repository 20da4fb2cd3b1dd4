"""The parameters that several commands share.

Flags that override a setting are passed on as text: `earmark.config.loader` converts and validates them, as it does
the settings file and the environment.
"""

from pathlib import Path

import click

# Every command has these three.
LIBRARY = click.Option(["--library"], metavar="DIR", help="The directory of the fingerprint library.")
CONFIG = click.Option(["--config", "config_path"], metavar="FILE", type=Path, help="The settings file.")
JSON = click.Option(["--json", "json_output"], is_flag=True, help="Print one JSON object per line.")

MUSIC = click.Argument(["music"], nargs=-1)
ROOM = click.Option(
    ["--room"],
    metavar="NAME",
    help="The room's name (default: the host name), or one of the rooms in the settings file.",
)
DEVICE = click.Option(["--device"], metavar="NAME", help="Any part of the microphone's name.")
CHANNELS = click.Option(
    ["--channels"],
    metavar="0,1,...",
    help="The channels to use (default: a known array's raw microphones, else all).",
)
BROKER = click.Option(["--broker"], metavar="mqtt://HOST:PORT", help="The MQTT broker; mqtts:// uses TLS.")
SEPARATION = click.Option(
    ["--separation"],
    metavar="METHOD",
    help="The source separation method: wiener (default), iva, complex-fastica, fastica or off.",
)
PART = click.Option(["--part"], metavar="K/N", help="Add only the Kth of N partitions of the files, for a shard.")

INPUT = click.Option(
    ["--input", "input_path"],
    metavar="FILE",
    help="Read a recording instead of the microphone; - is standard input.",
)
INPUT_SETTINGS = (
    click.Option(
        ["--input"],
        metavar="URL|FILE",
        help="Use a network stream, a recording or a pipe instead of the microphone; - is standard input.",
    ),
    click.Option(["--input-format"], metavar="FORMAT", help="The input is raw PCM of this sample format, e.g. s16le."),
    click.Option(["--input-rate"], metavar="HZ", help="The sample rate of raw PCM."),
    click.Option(["--input-channels"], metavar="N", help="The number of channels of raw PCM."),
)
REALTIME = click.Option(["--realtime"], is_flag=True, help="Process the audio at playback speed.")
SEARCH_WORDS = click.Argument(["words"], nargs=-1)
