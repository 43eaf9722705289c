"""Runs independent function calls on a pool of workers."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping
from typing import Any

from robot_adb.parallel.worker import MAX_REPLACEMENTS, Backend, Worker, WorkerLostError


class _JobRunner:
    def run_job(self, job: Callable[[], Any]) -> Any:
        return job()


def run_jobs[Key, Result](
    backend: Backend, jobs: Mapping[Key, Callable[[], Result]], worker_count: int | None = None
) -> Generator[tuple[Key, Result]]:
    """Start `jobs` in order, and yield each key and result as it finishes.

    A job whose worker is lost restarts on a new worker, up to `MAX_REPLACEMENTS` times. Closing the
    generator, or an exception in any job, stops every worker at once.

    Args:
        backend: Where the workers run.
        jobs: Picklable callables. Log messages and errors name a job by its key.
        worker_count: The maximum number of concurrent jobs. The default is the backend's CPU count.
    """
    queue = deque(jobs)
    running: dict[Worker, Key] = {}
    loss_counts: Counter[Key] = Counter()

    def start_next_job(worker: Worker) -> None:
        running[worker] = queue.popleft()
        worker.send("run_job", jobs[running[worker]])

    try:
        while queue or running:
            # The CPU count is read again because nodes can join or leave a cluster.
            while queue and len(running) < (worker_count or backend.get_cpu_count() or 1):
                start_next_job(backend.start_worker(_JobRunner))
            worker = backend.wait_for_reply(list(running))
            key = running[worker]
            try:
                result = worker.receive(None)
            except WorkerLostError as error:
                loss_counts[key] += 1
                if loss_counts[key] > MAX_REPLACEMENTS:
                    raise WorkerLostError(
                        f"the worker for {key} was lost {loss_counts[key]} times: {error}"
                    ) from error
                logging.getLogger(__name__).warning("Restarting %s, since %s", key, error)
                queue.appendleft(key)
            else:
                yield key, result
                if queue:
                    start_next_job(worker)
                    continue
            # An idle worker must release its CPU, which a pending Ray actor may be waiting for.
            del running[worker]
            worker.close()
    finally:
        for worker in running:
            worker.close()
