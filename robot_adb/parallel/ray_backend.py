"""Workers in Ray actors. This module, and Ray, are imported only when a cluster address is given."""

import contextlib
import copy
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from robot_adb.errors import InputError
from robot_adb.parallel.worker import TargetFactory, WorkerLostError

try:
    import ray
except ModuleNotFoundError:
    raise InputError("a cluster needs Ray. In the checkout, run: .venv/bin/pip install '.[ray]'") from None

CONNECT_TIMEOUT_SECONDS = 5
# Ray raises these when the process that ran a call has exited. Its memory monitor causes OutOfMemoryError.
WORKER_LOST_ERRORS = (
    ray.exceptions.RayActorError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.LocalRayletDiedError,
    ray.exceptions.ObjectLostError,
)


@contextlib.contextmanager
def connect_to_cluster(address: str) -> Iterator[RayBackend]:
    """Connect to the running cluster at `address`, which is HOST:PORT or "auto". Never start one."""
    if ray.is_initialized():
        yield RayBackend()
        return
    if address != "auto":
        _check_listening(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from error
    try:
        yield RayBackend()
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Raise `InputError` if nothing listens at `address`, which Ray would retry for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, or auto")
        socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"there is no Ray cluster at {address}: {error}") from error


class RayBackend:
    """The `Backend` of the connected cluster."""

    def get_cpu_count(self) -> int:
        return int(ray.cluster_resources().get("CPU", 0))

    def start_worker(self, create_target: TargetFactory, reserve_cpu: bool = True) -> RayWorker:
        return RayWorker(create_target, reserve_cpu)

    def wait_for_reply(self, workers: Sequence[RayWorker]) -> RayWorker:
        workers_by_reply = {worker.pending_reply: worker for worker in workers}
        (ready_reply,), _ = ray.wait(list(workers_by_reply))
        return workers_by_reply[ready_reply]


class _TargetActor:
    def __init__(self, create_target: TargetFactory) -> None:
        # Ray deserializes arrays as read-only, for which Numba would compile every function again.
        self._target = copy.deepcopy(create_target)()

    def call_method(self, method: str, arguments: tuple) -> Any:
        return getattr(self._target, method)(*arguments)


class RayWorker:
    """A `Worker` in an actor. Ray never restarts it, since Ray's retries after an OOM kill are unlimited."""

    def __init__(self, create_target: TargetFactory, reserve_cpu: bool) -> None:
        actor_class: Any = ray.remote(_TargetActor)
        options = {"num_cpus": int(reserve_cpu), "scheduling_strategy": "SPREAD", "enable_task_events": False}
        self.actor = actor_class.options(**options).remote(create_target)

    def send(self, method: str, *arguments: Any) -> None:
        self.pending_reply = self.actor.call_method.remote(method, arguments)

    def receive(self, timeout_seconds: float | None) -> Any:
        try:
            return ray.get(self.pending_reply, timeout=timeout_seconds)
        except ray.exceptions.GetTimeoutError as error:
            raise WorkerLostError(f"a Ray worker did not reply within {timeout_seconds:.0f} s") from error
        except WORKER_LOST_ERRORS as error:
            first_line = str(error).strip().partition("\n")[0]
            raise WorkerLostError(f"a Ray worker failed with {type(error).__name__}: {first_line}") from error
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def close(self) -> None:
        ray.kill(self.actor)
