"""Each scenario is a shell script. It runs as root of a private user and mount namespace, with real mounts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from earmark.index.ingest.add import add
from earmark.index.library import Library
from earmark.index.storage.schema import AnnotationKind
from tests.support.audio_files import write_song, write_tags

SONG_PATHS = {"a": "one/first/a.flac", "b": "one/first/b.flac", "c": "two/only/c.flac"}
BIND_ROOT = "mv music disk; mkdir music; mount --bind disk music"
BIND_ARTIST = "mv music/two disk; mkdir music/two; mount --bind disk music/two"
MOUNT_ARTIST = "mv music/two disk; mkdir music/two; mount -t tmpfs disk music/two; cp -a disk/. music/two"
LINK_ARTIST = "mv music/two target; ln -s ../target music/two"
LINK_TO_DISK = "mkdir disk; mount -t tmpfs disk disk; mv music/two disk; ln -s ../disk/two music/two"
MIGRATE = "mv music old; mkdir music; mount -t tmpfs disk music; cp -a old/. music; rm -r old"


class Scenario(NamedTuple):
    """`setup` precedes the first `add`, and a pruning `add` follows each of `steps`."""

    setup: str
    steps: list[str]
    expected_titles: str
    expected_unavailable_count: int = 0
    has_ancestry: bool = True


SCENARIOS = {
    "file deleted": Scenario("", ["rm music/one/first/a.flac"], "bc"),
    "artist deleted": Scenario("", ["rm -r music/two"], "ab"),
    "only album deleted": Scenario("", ["rm -r music/two/only"], "ab"),
    "only album deleted in Finder": Scenario("", ["rm -r music/two/only; touch music/two/.DS_Store"], "ab"),
    "album replaced by other music": Scenario(
        "", ["mkdir new; cp d.flac new; rm -r music/two; mv new music/two"], "abd"
    ),
    "deleted on a second disk": Scenario(f"cp d.flac music/two; {MOUNT_ARTIST}", ["rm -r music/two/only"], "abd"),
    "deleted below a link": Scenario(LINK_ARTIST, ["rm target/only/c.flac"], "ab"),
    "link target deleted": Scenario(LINK_ARTIST, ["rm -r target"], "ab"),
    "deleted after a migration": Scenario("", [MIGRATE, "rm music/one/first/a.flac"], "bc"),
    "deleted during a migration": Scenario("", [f"{MIGRATE}; rm -r music/two/only"], "ab"),
    "migrated behind a link": Scenario("", ["cp -a music new; rm -r music new/two/only; ln -s new music"], "ab"),
    "root missing": Scenario("", ["mv music away"], "abc", 3),
    "root emptied": Scenario("", ["rm -r music/*; touch music/.stfolder"], "abc", 3),
    "root replaced": Scenario("", ["mv music away; mkdir music; touch music/.DS_Store"], "abc", 3),
    "artist replaced": Scenario("", ["mv music/two away; mkdir music/two; touch music/two/.DS_Store"], "abc", 1),
    "root unbound": Scenario(BIND_ROOT, ["umount music; mkdir music/.stfolder"], "abc", 3),
    "artist unbound": Scenario(BIND_ARTIST, ["umount music/two; mkdir music/two/.stfolder"], "abc", 1),
    "stray file in mount point": Scenario(BIND_ARTIST, ["umount music/two; cp d.flac music/two", ""], "abcd", 1),
    "disk unmounted": Scenario(MOUNT_ARTIST, ["umount music/two"], "abc", 1),
    "mount point removed": Scenario(MOUNT_ARTIST, ["umount music/two; rmdir music/two"], "abc", 1),
    "linked disk unmounted": Scenario(LINK_TO_DISK, ["umount disk"], "abc", 1),
    "other disk": Scenario(BIND_ROOT, ["mount -t tmpfs x music; mkdir music/two; cp d.flac music/two", ""], "abcd", 3),
    "disk returned": Scenario(BIND_ARTIST, ["umount music/two", "mount --bind disk music/two"], "abc"),
    "no search permission": Scenario("", ["chmod 644 music/two/only"], "abc", 1),
    "no permission": Scenario("", ["chmod 0 music/two"], "abc", 1),
    "0.1.0, only album deleted": Scenario("", ["rm -r music/two/only"], "ab", has_ancestry=False),
    "0.1.0, migrated": Scenario("", [f"{MIGRATE}; rm music/one/first/a.flac"], "bc", has_ancestry=False),
    "0.1.0, disk unmounted": Scenario(MOUNT_ARTIST, ["umount music/two"], "abc", 1, has_ancestry=False),
    "0.1.0, unbound": Scenario(BIND_ARTIST, ["umount music/two; mkdir music/two/.stfolder"], "abc", 1, False),
}


def run_scenario(scenario):
    """Run `scenario` in the working directory, and return the titles and the number of unavailable tracks."""

    def run_script(script):
        subprocess.run(["sh", "-ec", script], check=True)

    with Library("library") as library:
        run_script(scenario.setup)
        add(library, "music")
        if not scenario.has_ancestry:
            with library.begin_write() as transaction:
                for track_key in library.tracks():
                    transaction.put_annotation(AnnotationKind.ANCESTRY, track_key, None)
        original_ids = {track.title: track.id for track in library.tracks().values()}
        for step in scenario.steps:
            run_script(step)
            add(library, "music", prune=True)
        tracks = library.tracks().values()
        assert all(original_ids.get(track.title, track.id) == track.id for track in tracks)
        return "".join(sorted(track.title for track in tracks)), library.count_unavailable_tracks().total()


@pytest.fixture(scope="module")
def scenario_results(tmp_path_factory):
    """Run all scenarios in one process, which cannot override file permissions."""
    directory = tmp_path_factory.mktemp("scenarios")
    for seed, path in enumerate([*(f"music/{path}" for path in SONG_PATHS.values()), "d.flac"]):
        write_song(directory / "template" / path, seed, duration_s=2)
    command_prefix = ["unshare", "-rm", "setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    command = [*command_prefix, sys.executable, "-m", "tests.index.ingest.test_deletion_evidence", directory]
    output = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[3])
    return dict(line.split("\t") for line in output.splitlines())


@pytest.mark.parametrize("name", SCENARIOS)
def test_prune_removes_exactly_the_deleted_files(scenario_results, name):
    scenario = SCENARIOS[name]
    assert scenario_results[name] == repr((scenario.expected_titles, scenario.expected_unavailable_count))


@pytest.mark.parametrize("prune", [False, True])
def test_add_keeps_tracks_when_disk_vanishes_meanwhile(music_directory, empty_library, prune):
    add(empty_library, music_directory)
    (music_directory / "new.flac").touch()

    def detach_disk(*_):
        music_directory.rename(music_directory.with_name("away"))
        music_directory.mkdir()

    add(empty_library, music_directory, prune=prune, progress=detach_disk)

    assert len(empty_library) == 2


def test_returning_file_regains_its_id_and_a_copy_does_not(add_files, music_directory, empty_library, tmp_path):
    original_id = add_files(music_directory)["a.flac"].track.id
    path = (music_directory / "album/a.flac").rename(tmp_path / "a.flac")
    assert add_files(music_directory, prune=True)["a.flac"].result == "removed"
    write_tags(path, title="Retagged")
    shutil.copy(path, music_directory / "returned.flac")
    shutil.copy(path, music_directory / "second copy.flac")

    outcomes = add_files(music_directory)

    assert outcomes["returned.flac"].track.id == original_id != outcomes["second copy.flac"].track.id
    assert empty_library.get_annotations(AnnotationKind.TOMBSTONE) == {}


def test_prune_keeps_tracks_of_other_parts(music_directory, empty_library):
    add(empty_library, music_directory)

    for part_number in (1, 2):
        add(empty_library, music_directory, prune=True, part=(part_number, 2))
        assert len(empty_library) == 2


if __name__ == "__main__":
    for index, (scenario_name, selected_scenario) in enumerate(SCENARIOS.items()):
        os.chdir(shutil.copytree(Path(sys.argv[1], "template"), Path(sys.argv[1], str(index))))
        print(scenario_name, run_scenario(selected_scenario), sep="\t", flush=True)
        subprocess.run(["chmod", "-R", "u+rwX", "."], check=True)
