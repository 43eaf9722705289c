"""A disk cache for geometry results, keyed by the content of their inputs and by this package's source."""

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from robot_adb.files import write_file_atomically

type Arrays = dict[str, np.ndarray]


def load_or_compute(name: str, inputs: Sequence[ArrayLike], compute: Callable[[], Arrays]) -> Arrays:
    """Return the stored result for `inputs`, or call `compute` and store that. Nothing is pickled."""
    digest = hashlib.sha256()
    for source_path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source_path.read_bytes())
    for array in map(np.asarray, inputs):
        digest.update(repr(array.shape).encode() + array.astype(float).tobytes())
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache_root / "robot-adb" / "geometry" / f"{name}-{digest.hexdigest()[:32]}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as archive:
        return dict(archive)
    arrays = compute()
    np.savez(contents := io.BytesIO(), allow_pickle=False, **arrays)
    with contextlib.suppress(OSError):  # without a writable cache, it is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, contents.getvalue())
    return arrays
