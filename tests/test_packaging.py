"""The image, the Compose example and the add-on's manifest must agree with the program."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from earmark.cli.addon import AddonLayout
from earmark.config.loader import SETTING_TYPES, load_settings
from earmark.config.validation import validate_settings
from earmark.daemon.runtime.heartbeat import LIVENESS_FILE_VARIABLE

ROOT_DIRECTORY = Path(__file__).parents[1]


def load_yaml(name):
    return yaml.safe_load((ROOT_DIRECTORY / name).read_text())


def test_manifest_has_the_version_of_the_package():
    """The Supervisor offers an update only when the manifest's version changes."""
    project = tomllib.loads((ROOT_DIRECTORY / "pyproject.toml").read_text())["project"]

    assert load_yaml("config.yaml")["version"] == project["version"]


def test_manifest_requires_only_the_room_and_each_option_is_a_labeled_setting():
    manifest = load_yaml("config.yaml")
    schema = manifest["schema"]

    required_names = [
        name for name, rule in schema.items() if manifest["options"].get(name) is None and not rule.endswith("?")
    ]

    assert required_names == ["room"]
    assert schema.keys() <= SETTING_TYPES.keys()
    assert schema.keys() == load_yaml("translations/en.yaml")["configuration"].keys()
    assert manifest["options"]["music"] == list(AddonLayout().shared_directories)


def test_manifest_serves_the_page_to_ingress_only():
    manifest = load_yaml("config.yaml")

    settings = load_settings(None, manifest["environment"], {})

    validate_settings(settings)
    assert settings.web.port == manifest["ingress_port"]
    assert settings.web_proxy
    assert manifest["ports"] == {"5004/udp": None}
    assert "host_network" not in manifest


def test_repository_has_no_other_file_that_the_supervisor_would_read_as_a_manifest():
    """The Supervisor searches every subdirectory for these names."""
    paths = [
        path.relative_to(ROOT_DIRECTORY)
        for directory in ROOT_DIRECTORY.glob("[!.]*/")
        for path in directory.rglob("*")
        if re.fullmatch(r"(config|build|repository)\.(.*\.)?(json|ya?ml)", path.name)
    ]

    assert paths == []


def test_compose_example_is_valid_with_only_its_required_variables():
    required_values = {"ROOM": "kitchen", "WEB_TOKEN": "0123456789abcdef"}
    service = load_yaml("compose.yaml")["services"]["earmark"]
    environment = {
        name: re.sub(r"\$\{(\w+):.*\}", lambda match: required_values.get(match[1], ""), template)
        for name, template in service["environment"].items()
    }

    settings = load_settings(None, environment, {})

    validate_settings(settings)
    assert service["ports"] == [f"{settings.web.port}:{settings.web.port}"]
    assert {name.removeprefix("EARMARK_").lower() for name in environment if name != "TZ"} <= SETTING_TYPES.keys()


def test_build_context_has_every_package():
    ignore_rules = (ROOT_DIRECTORY / ".dockerignore").read_text().splitlines()
    package_names = [path.name for path in (ROOT_DIRECTORY / "earmark").iterdir() if path.is_symlink()]

    assert {f"!{name}" for name in ["earmark", *package_names]} <= set(ignore_rules)


@pytest.mark.parametrize(("heartbeat_time", "is_healthy"), [("now", True), ("1 minute ago", False), (None, False)])
def test_health_check_passes_only_after_a_recent_heartbeat(tmp_path, heartbeat_time, is_healthy):
    script = re.search(r"^HEALTHCHECK .*\n +CMD (.*)", (ROOT_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE)[1]
    liveness_path = tmp_path / "liveness"
    if heartbeat_time:
        subprocess.run(["touch", "--date", heartbeat_time, liveness_path], check=True)

    result = subprocess.run(["/bin/sh", "-c", script], env={LIVENESS_FILE_VARIABLE: liveness_path}, check=False)

    assert result.returncode == (0 if is_healthy else 1)
