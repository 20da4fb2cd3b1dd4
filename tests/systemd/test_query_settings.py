import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT_PATH = Path(__file__).parents[2] / "systemd/query_settings.py"


@pytest.fixture
def query_settings(tmp_path):
    def run_script(config_text, query_name):
        config_path = tmp_path / "earmark.toml"
        config_path.write_text(config_text)
        command = [sys.executable, "-P", SCRIPT_PATH, config_path, query_name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return run_script


def test_drop_in_mounts_only_hidden_directories(query_settings):
    drop_in = query_settings("""music = ['/mnt/music', '/home/pi/100% "hits"']""", "drop-in")

    assert drop_in.splitlines()[1:] == ["[Service]", r'BindReadOnlyPaths=-"/home/pi/100%% \"hits\""']


def test_page_url_replaces_wildcard_host_and_has_token(query_settings):
    config_text = 'web = "0.0.0.0:80"\nweb_token = "0123456789abcdef"'

    assert query_settings(config_text, "page-url").endswith(".local:80/#token=0123456789abcdef\n")
    assert query_settings(config_text, "web-token") == "0123456789abcdef\n"


def test_page_url_is_empty_if_page_is_off(query_settings):
    assert query_settings('web = "off"', "page-url") == "\n"
