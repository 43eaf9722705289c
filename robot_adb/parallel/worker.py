"""The worker interface: one target object, whose methods are called asynchronously."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from robot_adb.errors import RobotAdbError

# How many times a lost worker is replaced for one call before the loss is raised.
MAX_REPLACEMENTS = 3

# Creates the target inside the worker. It must be picklable.
TargetFactory = Callable[[], Any]


class WorkerLostError(RobotAdbError):
    """A worker's process exited, was killed, or did not reply within the timeout."""


class Worker(Protocol):
    """Calls the methods of its target. Every `send` is followed by one `receive`."""

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call. A lost worker is reported by `receive`, never here."""

    def receive(self, timeout_seconds: float | None) -> Any:
        """Return the call's result, or raise its exception or `WorkerLostError`. None waits indefinitely."""

    def close(self) -> None:
        """Stop the worker, even in the middle of a call."""


class Backend(Protocol):
    """Starts workers, on this machine or on a cluster."""

    def get_cpu_count(self) -> int:
        """Return the number of CPUs that workers can use."""

    def start_worker(self, create_target: TargetFactory, reserve_cpu: bool = True) -> Worker:
        """Return at once, while the worker starts. With `reserve_cpu`, it may wait for a free CPU."""

    def wait_for_reply(self, workers: Sequence[Any]) -> Worker:
        """Return one of this backend's `workers` whose call has finished, or which was lost."""


class InProcessWorker:
    """A `Worker` in the calling process. The call runs in `receive`, after other workers have started."""

    def __init__(self, create_target: TargetFactory) -> None:
        self.target = create_target()

    def send(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def receive(self, timeout_seconds: float | None) -> Any:
        method, arguments = self._call
        return getattr(self.target, method)(*arguments)

    def close(self) -> None:
        self.target.close()
