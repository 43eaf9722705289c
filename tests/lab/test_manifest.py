"""An experiment never pools runs that were trained on different files."""

import json

import pytest
import trimesh

from robot_adb import InputError
from robot_adb.config import shipped
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.lab.experiment import run_experiment
from robot_adb.lab.recipe import read_recipe
from robot_adb.lab.report import write_report
from robot_adb.runs.train import train_new_run

RECIPE = """
task = "door"
seeds = 1
steps = 8
set = { scene.door = "door.urdf", train.n_envs = 1, train.n_steps = 8, episode.seconds = 0.2 }
variants.plain = {}
"""
VISUAL = '<visual><geometry><mesh filename="knob.stl"/></geometry></visual></link>'


@pytest.mark.parametrize("format_version", [1, 2])
def test_changed_urdf_or_mesh_is_rejected(tmp_path, format_version):
    urdf = tmp_path / "door.urdf"
    mesh = tmp_path / "knob.stl"
    output_directory = tmp_path / "out"
    urdf.write_text((shipped.TASKS / "door.urdf").read_text().replace("</link>", VISUAL, 1))
    trimesh.creation.box([0.01] * 3).export(mesh)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    summary, (job,) = read_recipe(tmp_path / "recipe.toml")
    train_new_run(
        create_task_spec(job.settings), "door", output_directory / job.directory, workers=1, device="cpu"
    )
    (output_directory / job.directory / "result.json").write_text("{}")
    identity = {
        name: value for name, value in job.compute_identity().items() if name != "files" or format_version > 1
    }
    run = {"panel": "door", "variant": "plain", "seed": 0, "metric": "episode_return", "target": None}
    manifest = {
        "format_version": format_version,
        "summary": "",
        "runs": [run | {"folder": "door/plain/seed-0"}],
        "identities": {"door/plain": identity},
    }
    (output_directory / "experiment.json").write_text(json.dumps(manifest))
    assert write_report(output_directory)["panels"]["door"]["plain"]["runs"] == 1

    edits = {
        urdf: urdf.read_bytes().replace(b'<mass value="', b'<mass value="1'),
        mesh: trimesh.creation.box([0.02] * 3).export(file_type="stl"),
    }
    for path, edited in edits.items():
        original = path.read_bytes()
        path.write_bytes(edited)
        with pytest.raises(InputError, match=r"another version of the file in scene\.door"):
            run_experiment(summary, [job], output_directory)
        path.write_bytes(original)
    assert run_experiment(summary, [job], output_directory) == 0
    stored = json.loads((output_directory / "experiment.json").read_text())
    assert stored["identities"]["door/plain"]["files"].keys() == {"scene.door"}
    assert (stored["format_version"], stored["runs"]) == (2, manifest["runs"])


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "experiment.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="needs a newer robot_adb"):
        write_report(tmp_path)
