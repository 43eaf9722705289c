"""Selects the backend that workers run on."""

from contextlib import AbstractContextManager, nullcontext

from robot_adb.parallel.local_backend import LocalBackend
from robot_adb.parallel.worker import Backend


def open_backend(ray_address: str | None = None) -> AbstractContextManager[Backend]:
    """Return a context for the Ray cluster at `ray_address`, or for this machine if it is None."""
    if ray_address is None:
        return nullcontext(LocalBackend())
    from robot_adb.parallel.ray_backend import connect_to_cluster

    return connect_to_cluster(ray_address)
