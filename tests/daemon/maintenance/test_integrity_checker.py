from earmark.daemon.maintenance.integrity_checker import IntegrityChecker, run_check_command
from earmark.daemon.state.room import Room
from tests.support.event_bus import run_in_background
from tests.support.servers import wait_until


async def test_checker_warns_from_a_failed_check_until_one_passes(tmp_path):
    health = Room("kitchen").health
    warning_counts = []

    async def run_check(library_directory, state_directory):
        warning_counts.append(len(health.current.warnings))
        if len(warning_counts) == 2:
            raise OSError("cannot fork")
        return len(warning_counts) > 2

    checker = IntegrityChecker(
        health, tmp_path, tmp_path, initial_delay_s=0.0, check_interval_s=0.001, run_check=run_check
    )
    async with run_in_background(checker):
        await wait_until(lambda: len(warning_counts) >= 4)

    assert warning_counts[:4] == [0, 1, 1, 0]


async def test_check_command_checks_history_of_given_state_directory(empty_library, tmp_path):
    assert await run_check_command(empty_library.directory, tmp_path)
    (tmp_path / "history.db").write_bytes(b"not a database" * 100)
    assert not await run_check_command(empty_library.directory, tmp_path)
