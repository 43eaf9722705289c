"""Runs `robot-adb ARGS`, and samples the total resident memory of its processes.

    python -m robot_adb.lab.soak train reach --steps 5000000

The last line of output is JSON: the duration, the peak, and the median in each tenth of the run.
"""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import psutil

SAMPLE_INTERVAL_SECONDS = 0.25


def main(argv: Sequence[str]) -> int:
    """Return the command's exit status."""
    start_time = time.perf_counter()
    samples_mb = []
    command = psutil.Popen([sys.executable, "-m", "robot_adb", *argv])
    while command.poll() is None:
        with suppress(psutil.Error):
            processes = [command, *command.children(recursive=True)]
            samples_mb.append(sum(process.memory_info().rss for process in processes) / 1e6)
        time.sleep(SAMPLE_INTERVAL_SECONDS)
    medians = [round(np.median(chunk)) for chunk in np.array_split(samples_mb, min(len(samples_mb), 10))]
    seconds = round(time.perf_counter() - start_time, 1)
    print(json.dumps({"seconds": seconds, "peak_mb": round(max(samples_mb)), "tenths_mb": medians}))
    return command.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
