"""The examples in README.md and docs/ must keep working."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from earmark.cli.parser import COMMANDS, Invocation, parse_arguments
from earmark.config.loader import load_settings
from earmark.config.validation import validate_settings
from earmark.demo.room_simulation import mix_sources
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import TRACK_DURATION_S, get_excerpt, write_audio, write_song
from tests.support.mixtures import simulate_music, simulate_talker

ROOT_DIRECTORY = Path(__file__).parents[1]
PAGE_PATHS = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/**/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
INLINE_COMMAND_PATTERN = re.compile(r"`(?:\.venv/bin/)?earmark\s([^`]+)`")
# The program name begins a command: it follows the start of a line, an operator, `sudo` or variable assignments.
SHELL_COMMAND_PATTERN = re.compile(
    r"(?:^|[|;&]|\$\() *(?:sudo +|\w+=\S+ +)*(?:\.venv/bin/)?earmark ((?:\"[^\"\n]*\"|[^|;&<>#)\n])*)", re.MULTILINE
)
EXAMPLE_TOKEN = "0123456789abcdef"  # replaces the ellipsis that stands for a secret or a host


def find_code_blocks(page_path, language):
    blocks = CODE_BLOCK_PATTERN.findall(page_path.read_text())
    return [code for block_language, code in blocks if block_language == language]


def find_shell_commands():
    """Return the arguments of each `earmark` command in a shell code block."""
    scripts = [code.replace("\\\n", " ") for path in PAGE_PATHS for code in find_code_blocks(path, "sh")]
    return sorted({arguments.strip() for script in scripts for arguments in SHELL_COMMAND_PATTERN.findall(script)})


def find_inline_commands():
    """Return the arguments of each `earmark` command in the running text."""
    texts = [CODE_BLOCK_PATTERN.sub("", path.read_text()) for path in PAGE_PATHS]
    return sorted({arguments for text in texts for arguments in INLINE_COMMAND_PATTERN.findall(text)})


def test_documentation_has_examples_of_each_kind():
    """Keep the other tests from passing only because a pattern no longer matches."""
    assert len(find_shell_commands()) >= 15
    assert len(find_inline_commands()) >= 15
    assert any(find_code_blocks(path, "toml") for path in PAGE_PATHS)


def test_parser_accepts_documented_shell_commands(capsys):
    for command_line in find_shell_commands():
        invocation = parse_arguments(shlex.split(command_line))
        if invocation == 0:  # --help
            continue
        assert isinstance(invocation, Invocation), f"earmark {command_line}: {capsys.readouterr().err}"
        load_settings(None, {}, invocation.setting_flags)  # raises for an invalid value


def test_parser_declares_commands_and_options_named_in_text():
    """Check only the names, since the text abbreviates commands and has placeholders for their values."""
    options_by_command = {}
    for command in COMMANDS:
        option_names = [name for parameter in command.params for name in parameter.opts + parameter.secondary_opts]
        options_by_command[command.name] = {"--help", *option_names}

    for command_line in find_inline_commands():
        command_name = command_line.split()[0]
        if command_name == "--help" or command_name.isupper():
            continue
        assert command_name in options_by_command, f"earmark {command_line}"
        assert set(re.findall(r"--[\w-]+", command_line)) <= options_by_command[command_name], f"earmark {command_line}"


def test_documented_settings_are_valid(tmp_path):
    config_path = tmp_path / "earmark.toml"
    examples = [code for path in PAGE_PATHS for code in find_code_blocks(path, "toml")]

    for example in examples:
        uncommented_example = re.sub(r"^#(?=\w+ = )", "", example, flags=re.MULTILINE)
        config_path.write_text(uncommented_example.replace("…", EXAMPLE_TOKEN))
        validate_settings(load_settings(config_path, {}, {}))


def test_python_example_runs_as_script_without_main_guard(tmp_path):
    """`add` starts worker processes, which must not import the script again."""
    for seed, title in enumerate(["First", "Second"]):
        write_song(tmp_path / f"Music/{title}.flac", seed, TRACK_DURATION_S)
    write_audio(tmp_path / "clip.wav", get_excerpt("Second", start_s=10, duration_s=5))
    soundfile.write(tmp_path / "party.flac", mix_sources(simulate_music("First"), simulate_talker()), SAMPLE_RATE_HZ)
    script_path = tmp_path / "example.py"
    script_path.write_text(find_code_blocks(ROOT_DIRECTORY / "docs/python.md", "python")[0])

    result = subprocess.run([sys.executable, script_path], cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    match_line, started_line = result.stdout.splitlines()
    title, position_s = match_line.split()
    assert title == "Second"
    assert float(position_s) == pytest.approx(10, abs=0.1)
    assert started_line.endswith(" First")
