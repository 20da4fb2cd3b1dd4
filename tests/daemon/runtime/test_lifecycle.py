import asyncio

import pytest

from earmark.daemon.runtime.lifecycle import FatalServiceError, LifecycleTimeouts, run_services
from earmark.daemon.state.event_bus import EventBus
from earmark.daemon.state.health import HealthMonitor
from tests.support.servers import wait_until

NEVER_S = 3600.0


class ScriptedService:
    """Raises one of `errors` per run, and after those runs until the shutdown."""

    def __init__(self, steps=None, errors=()):
        self.steps = [] if steps is None else steps
        self.errors = list(errors)
        self.run_count = 0

    async def run(self, shutdown):
        self.run_count += 1
        if self.errors:
            raise self.errors.pop(0)
        await shutdown.wait()
        self.steps.append("shut down")


class HungService:
    async def run(self, shutdown):
        await wait_forever()


async def wait_forever():
    await asyncio.Event().wait()


@pytest.fixture
def health():
    return HealthMonitor(EventBus())


async def test_run_services_finalizes_after_main_and_before_the_shutdown(health):
    steps = []

    async def run_main():
        steps.append("main")

    async def finalize():
        await asyncio.sleep(0)
        steps.append("finalize")

    await run_services([ScriptedService(steps)], health, main=run_main, finalize=finalize)

    assert steps == ["main", "finalize", "shut down"]


async def test_failing_service_is_reported_restarted_and_cleared_after_recovery(health, caplog):
    service = ScriptedService(errors=[KeyError("secret"), KeyError("secret")])
    timeouts = LifecycleTimeouts(initial_restart_delay_s=0.001, recovery_interval_s=0.01)

    async def wait_for_recovery():
        await wait_until(lambda: service.run_count == 3 and not health.current.warnings)

    await run_services([service], health, main=wait_for_recovery, timeouts=timeouts)

    assert service.steps == ["shut down"]
    assert "The service ScriptedService failed with KeyError." in caplog.messages


async def test_service_in_backoff_runs_once_more_at_shutdown(health):
    service = ScriptedService(errors=[KeyError()])
    timeouts = LifecycleTimeouts(initial_restart_delay_s=NEVER_S)

    await run_services([service], health, main=lambda: wait_until(lambda: health.current.warnings), timeouts=timeouts)

    assert service.steps == ["shut down"]


@pytest.mark.parametrize(
    "error",
    [FatalServiceError(BrokenPipeError()), ExceptionGroup("task group", [FatalServiceError(BrokenPipeError())])],
)
async def test_fatal_error_raises_its_cause_after_shutting_the_others_down(health, error):
    other_service = ScriptedService()
    timeouts = LifecycleTimeouts(abort_timeout_s=0.01)

    with pytest.raises(BrokenPipeError):
        await run_services(
            [ScriptedService(errors=[error]), other_service],
            health,
            main=wait_forever,
            finalize=wait_forever,
            timeouts=timeouts,
        )

    assert other_service.steps == ["shut down"]


async def test_essential_service_is_not_restarted(health):
    service = ScriptedService(errors=[KeyError()])

    with pytest.raises(KeyError):
        await run_services([], health, essential_services=[service])

    assert service.run_count == 1


async def test_error_in_main_is_raised_after_the_shutdown(health):
    service = ScriptedService()

    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        await run_services([service], health, main=fail)

    assert service.steps == ["shut down"]


async def test_hung_service_is_cancelled_after_the_shutdown_timeout(health):
    timeouts = LifecycleTimeouts(shutdown_timeout_s=0.01, abort_timeout_s=NEVER_S)

    await run_services([HungService()], health, main=lambda: asyncio.sleep(0), timeouts=timeouts)


async def test_hung_service_is_cancelled_after_the_abort_timeout_on_a_signal(health):
    terminated = asyncio.Event()
    terminated.set()
    timeouts = LifecycleTimeouts(shutdown_timeout_s=NEVER_S, abort_timeout_s=0.01)

    await run_services([HungService()], health, main=wait_forever, terminated=terminated, timeouts=timeouts)
