"""A failed write leaves the earlier output file unchanged."""

import contextlib
import resource

import pytest

from robot_adb.cli.main import main
from robot_adb.view import video


@contextlib.contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_interrupted_video(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "a.webm").write_bytes(b"old")
    monkeypatch.setattr(video, "draw_frame", interrupt)
    assert main(["demo", "reach", "--policy", "oracle", "--video", "a.webm"]) == 1
    assert get_contents(tmp_path) == {"a.webm": b"old"}


@pytest.mark.parametrize(
    "command", ["eval reach --episodes 1 --plot a.png", "demo reach --episodes 1 --video a.webm"]
)
def test_full_disk(tmp_path, command):
    name = command.split()[-1]
    arguments = [*command.split(), "--policy", "oracle", "--set", "episode.seconds=0.1"]
    assert main(arguments) == 0
    (tmp_path / name).write_bytes(b"old")
    with limit_file_size(2000):
        status = main(arguments)
    assert (status, get_contents(tmp_path)) == (1, {name: b"old"})


def test_export_keeps_the_model_if_its_description_cannot_be_written(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"old")
    (tmp_path / ".a.onnx.json.partial").mkdir()
    assert main(["export", "two-agent-talk", "--onnx", "a.onnx"]) == 2
    assert (tmp_path / "a.onnx").read_bytes() == b"old"
