"""Build test sets of music in simulated rooms, or score Earmark on them. docs/benchmarks.md describes the sets."""

import argparse
import shlex
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.accuracy.build import CLIP_SETS, GROUND_TRUTH_FILE_NAME, build_test_sets
from benchmarks.accuracy.corpus import (
    DEFAULT_DATA_DIRECTORY,
    INDEXED_MUSIC_DIRECTORY_NAME,
    SCORING_CORPUS_PATH,
    load_corpus,
)
from benchmarks.accuracy.score import (
    SystemUnderTest,
    score_clips,
    score_evening,
    score_mixtures,
    score_sounds,
    score_versions,
)

SCORERS = {
    "clips": score_clips,
    "evenings": score_evening,
    "mixtures": score_mixtures,
    "versions": score_versions,
    "sounds": score_sounds,
}


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["build", *SCORERS])
    parser.add_argument("sets", nargs="*", help="names of the test sets (default: all)")
    parser.add_argument("--corpus", type=Path, default=SCORING_CORPUS_PATH, help="TOML definition of the corpus")
    parser.add_argument("--data-directory", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--earmark", type=shlex.split, default=[sys.executable, "-m", "earmark"])
    parser.add_argument("--noise", type=Path, help="directory of the corpus's noise recordings (default: synthesize)")
    parser.add_argument("--library", type=Path, help="existing library that contains at least DATA_DIRECTORY/library")
    parser.add_argument("--subtract", action="store_true", help="cancel known music instead of separating blindly")
    return parser


def print_scores(system: SystemUnderTest, test_type: str, set_directories: list[Path]) -> None:
    """Print each test set's metrics, then the mean error rates of the known and the unknown clip sets."""
    error_percentages: dict[str, list[float]] = defaultdict(list)
    for directory in set_directories:
        metrics = SCORERS[test_type](system, directory)
        print(f"{directory.name:18}", *(f"{name}={value:.4g}" for name, value in metrics.items()), flush=True)
        if clip_set := CLIP_SETS.get(directory.name):
            group_name = "all-known" if clip_set.music == "known" else "all-unknown"
            error_percentages[group_name].append(metrics["incorrect%"])
    for group_name, percentages in error_percentages.items():
        print(f"{group_name:18} incorrect%={statistics.fmean(percentages):.4g}")


def main() -> None:
    parser = create_parser()
    options = parser.parse_args()
    data_directory = options.data_directory.resolve()
    if options.command == "build":
        build_test_sets(load_corpus(options.corpus, data_directory, options.noise), data_directory, options.sets)
        return

    parent_directory = data_directory / options.command
    built_names = [path.parent.name for path in sorted(parent_directory.glob(f"*/{GROUND_TRUTH_FILE_NAME}"))]
    if not built_names or set(options.sets) - set(built_names):
        parser.error(f"test sets in {parent_directory}: {', '.join(built_names) or 'none'}; run `build` to add others")
    with tempfile.TemporaryDirectory() as temporary_directory:
        system = SystemUnderTest(
            command=options.earmark,
            music_directory=data_directory / INDEXED_MUSIC_DIRECTORY_NAME,
            working_directory=Path(temporary_directory),
            existing_library=options.library,
            cancel_known_music=options.subtract,
        )
        print_scores(system, options.command, [parent_directory / name for name in options.sets or built_names])


if __name__ == "__main__":
    main()
