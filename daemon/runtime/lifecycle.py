"""The run loop of `listen` and `serve`: start services, restart those that fail, and shut down within a timeout."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from earmark.daemon.runtime.backoff import ExponentialBackoff
from earmark.daemon.runtime.tasks import wait_first
from earmark.daemon.state.health import HealthMonitor

logger = logging.getLogger(__name__)


class Service(Protocol):
    """Background work on the event loop."""

    async def run(self, shutdown: asyncio.Event) -> None:
        """Work until `shutdown` is set, then deliver what is queued and return. It is called again after it raises."""


class FatalServiceError(Exception):
    """Raised by a service to end the daemon with `cause`, such as the `BrokenPipeError` of a closed stdout."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True)
class LifecycleTimeouts:
    shutdown_timeout_s: float = 30.0  # for services to deliver their queues after the end of a file or before a reload
    abort_timeout_s: float = 1.0  # the same after a signal or a fatal error; below signals.FORCED_EXIT_TIMEOUT_S
    initial_restart_delay_s: float = 1.0
    max_restart_delay_s: float = 300.0
    recovery_interval_s: float = 60.0  # a restarted service that runs for this long counts as healthy again


DEFAULT_TIMEOUTS = LifecycleTimeouts()


async def run_services(
    services: Sequence[Service],
    health: HealthMonitor,
    *,
    essential_services: Sequence[Service] = (),
    main: Callable[[], Awaitable[None]] | None = None,
    finalize: Callable[[], Awaitable[None]] | None = None,
    terminated: asyncio.Event | None = None,
    timeouts: LifecycleTimeouts = DEFAULT_TIMEOUTS,
) -> None:
    """Run services until `main` or an essential service ends, or `terminated` is set; then shut them down.

    Args:
        services: Restarted with backoff when they raise. Their failures are logged and shown in `health`.
        essential_services: Never restarted. The daemon ends when one of them returns or raises.
        main: The foreground work. It is cancelled when the shutdown begins for another reason.
        finalize: Awaited after `main` has ended and before the services are told to shut down, so that they
            still deliver what it publishes.
        terminated: Set on SIGINT or SIGTERM.

    Raises:
        Exception: The first one from `main`, `finalize` or an essential service, or the cause of a
            `FatalServiceError`. The services have been shut down by then.
    """
    supervisor = _Supervisor(health, terminated or asyncio.Event(), timeouts)
    await supervisor.run(services, essential_services, main, finalize)


class _Supervisor:
    """The state of one call of `run_services`."""

    def __init__(self, health: HealthMonitor, terminated: asyncio.Event, timeouts: LifecycleTimeouts) -> None:
        self._health = health
        self._terminated = terminated
        self._timeouts = timeouts
        self._stop_requested = asyncio.Event()
        self._service_failed = asyncio.Event()
        self._shutdown = asyncio.Event()
        self._errors: list[Exception] = []

    async def run(
        self,
        services: Sequence[Service],
        essential_services: Sequence[Service],
        main: Callable[[], Awaitable[None]] | None,
        finalize: Callable[[], Awaitable[None]] | None,
    ) -> None:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(self._run_with_restarts(service)) for service in services]
            tasks += [task_group.create_task(self._run_essential(service)) for service in essential_services]

            foreground = [main()] if main else []
            await self._record_error(wait_first(*foreground, self._stop_requested.wait(), self._terminated.wait()))
            if finalize:
                # It may be waiting for a service that has failed for good.
                await self._record_error(wait_first(finalize(), self._wait_for_abort(self._service_failed)))

            self._shutdown.set()
            if tasks:
                await wait_first(
                    asyncio.wait(tasks),
                    asyncio.sleep(self._timeouts.shutdown_timeout_s),
                    self._wait_for_abort(self._terminated),
                )
            for task in tasks:
                task.cancel()
        if self._errors:
            raise self._errors[0]

    async def _wait_for_abort(self, trigger: asyncio.Event) -> None:
        await trigger.wait()
        await asyncio.sleep(self._timeouts.abort_timeout_s)

    async def _record_error(self, awaitable: Awaitable[None]) -> None:
        try:
            await awaitable
        except Exception as error:
            self._errors.append(_unwrap_error_group(error))

    def _abort_services(self, error: Exception) -> None:
        self._errors.append(error.cause if isinstance(error, FatalServiceError) else error)
        self._service_failed.set()
        self._stop_requested.set()

    async def _run_essential(self, service: Service) -> None:
        try:
            await service.run(self._shutdown)
        except Exception as error:
            self._abort_services(_unwrap_error_group(error))
        self._stop_requested.set()

    async def _run_with_restarts(self, service: Service) -> None:
        service_name = type(service).__name__
        backoff = ExponentialBackoff(self._timeouts.initial_restart_delay_s, self._timeouts.max_restart_delay_s)
        recovery_timer: asyncio.TimerHandle | None = None

        def mark_recovered() -> None:
            backoff.reset()
            self._health.set_warning(service_name, None)

        while True:
            try:
                await service.run(self._shutdown)
                return
            except Exception as raised:
                error = _unwrap_error_group(raised)
            finally:
                if recovery_timer:
                    recovery_timer.cancel()
            if isinstance(error, FatalServiceError):
                self._abort_services(error)
                return
            # The health is published, so it names only the type: the message of an arbitrary error may hold a secret.
            self._health.set_warning(service_name, f"The service {service_name} failed with {type(error).__name__}.")
            logger.error("%s.run raised an exception.", service_name, exc_info=error)
            if self._shutdown.is_set():
                return
            # A shutdown ends the delay, so that the service can still deliver its queue.
            await wait_first(asyncio.sleep(backoff.get_next_delay_s()), self._shutdown.wait())
            recovery_timer = asyncio.get_running_loop().call_later(self._timeouts.recovery_interval_s, mark_recovered)


def _unwrap_error_group(error: Exception) -> Exception:
    """Return the first error inside the `ExceptionGroup` of a `TaskGroup`, so that callers can catch it by type."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
