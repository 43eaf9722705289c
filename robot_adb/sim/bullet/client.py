"""A private instance of PyBullet, and the conversions that its calls need."""

import importlib.util
import shutil
import tempfile
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from robot_adb.files import suppress_output


def _load_private_pybullet() -> Any:
    """Load a copy of the extension, which has its own global variables.

    The contact breaking threshold and the table of clients are global. With the user's own `import pybullet`,
    our threshold would change their contacts, and their calls to the default client 0 would edit our worlds.
    """
    installed = importlib.util.find_spec("pybullet")
    if installed is None or installed.origin is None:
        raise ModuleNotFoundError("No module named 'pybullet'", name="pybullet")
    with tempfile.TemporaryDirectory() as directory, suppress_output(2):  # it prints a banner
        spec = importlib.util.spec_from_file_location(
            f"{__name__}.pybullet", shutil.copy(installed.origin, directory)
        )
        assert spec is not None
        return importlib.util.module_from_spec(spec)


pybullet = _load_private_pybullet()


def split_pose(pose: np.ndarray) -> tuple[list[float], list[float]]:
    return pose[:3, 3].tolist(), Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
