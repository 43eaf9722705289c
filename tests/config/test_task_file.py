import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_adb import InputError
from robot_adb.cli.main import main
from robot_adb.config import shipped
from robot_adb.config.task_file import load_settings, resolve_settings
from robot_adb.control.sensors import SIGNAL_DESCRIPTIONS

BLIND_PEG_SETTINGS = load_settings("blind-peg")
FIELDS = [
    f"{section}.{field}"
    for section, table in BLIND_PEG_SETTINGS.model_dump().items()
    if isinstance(table, dict)
    for field in table
]


def test_blind_peg_matches_documented_values():
    scene = BLIND_PEG_SETTINGS.scene
    episode = BLIND_PEG_SETTINGS.episode
    assert (scene.peg_diameter, scene.clearance, scene.goal_radius) == (0.02, 0.001, 0.02)
    assert (episode.seconds, episode.max_force) == (10, 50)
    assert not [name for name in BLIND_PEG_SETTINGS.observation.actor if name.startswith(("goal", "true"))]


@pytest.mark.parametrize(
    ("task", "peg", "clearance", "radius", "seconds"),
    [
        ("tight", 0.008, 0.000114, 0.01, 10),
        ("square", (0.016, 0.01), 0.0005, 0.01, 15),
        ("wide", 0.02, 0.0005, 0.05, 20),
        ("robust", 0.02, 0.001, 0.02, 10),
    ],
)
def test_hard_tasks_match_documented_values(task, peg, clearance, radius, seconds):
    settings = load_settings(f"blind-peg-{task}")
    scene = settings.scene
    assert (scene.peg_sides or scene.peg_diameter, scene.clearance, scene.goal_radius) == (
        peg,
        clearance,
        radius,
    )
    assert (settings.episode.seconds, settings.episode.max_force) == (seconds, 50)
    assert set(settings.observation.actor) <= SIGNAL_DESCRIPTIONS.keys() - {"goal_offset"}


def test_overrides_take_precedence_over_inherited_fields(tmp_path):
    (tmp_path / "base.toml").write_text('like = "blind-peg"\nrobot = "xarm6"\nscene.friction = 1\n')
    (tmp_path / "mine.toml").write_text('like = "base.toml"\n[scene]\nclearance = 0.002\n')
    settings = load_settings(tmp_path / "mine.toml", {"robot.rotor_inertia": 0.2, "robot": "iiwa"})
    assert settings.scene == BLIND_PEG_SETTINGS.scene.model_copy(update={"friction": 1.0, "clearance": 0.002})
    assert (settings.robot.tool_link, settings.robot.rotor_inertia) == ("lbr_iiwa_link_7", 0.2)


def test_custom_urdf_is_relative_to_task_file_and_replaces_robot(tmp_path):
    robot = 'urdf = "arm.urdf"\ntool_link = "tip"\nwork_point = [0.4, 0]\nhome = { elbow = 1 }'
    (tmp_path / "mine.toml").write_text(f'like = "blind-peg"\n[robot]\n{robot}')
    settings = load_settings(tmp_path / "mine.toml").robot
    assert (settings.urdf, settings.home, settings.locked) == (str(tmp_path / "arm.urdf"), {"elbow": 1}, {})


def test_file_with_bom_and_crlf_is_accepted(tmp_path):
    text = shipped.list_tasks()["blind-peg"].read_text()
    (tmp_path / "mon tâche.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_settings(tmp_path / "mon tâche.TOML") == BLIND_PEG_SETTINGS


def test_inheritance_cycle_is_rejected(tmp_path):
    (tmp_path / "a.toml").write_text('like = "b.toml"')
    (tmp_path / "b.toml").write_text('like = "a.toml"')
    with pytest.raises(InputError, match="forms a cycle"):
        load_settings(tmp_path / "a.toml")


@pytest.mark.parametrize("task", shipped.list_tasks())
def test_resolved_settings_round_trip(task):
    settings = load_settings(task)
    assert resolve_settings(settings.model_dump(mode="json"), "run.json") == settings


@given(st.sampled_from(FIELDS))
def test_misspelt_field_suggests_valid_name(field):
    with pytest.raises(InputError, match=f"Did you mean '{field}'"):
        load_settings("blind-peg", {field + "x": 1})


@given(
    st.sampled_from([*FIELDS, "robot", "kind", "scene", "scene.clearance.deeper"]),
    st.one_of(
        st.floats(), st.integers(), st.text(max_size=5), st.lists(st.integers(), max_size=3), st.just({})
    ),
)
def test_any_value_is_accepted_or_rejected_in_one_line(field, value):
    try:
        settings = load_settings("blind-peg", {field: value})
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert settings.physics.hz % 10 == 0
        assert settings.scene.goal_radius <= settings.control.reach


def test_like_chain_of_any_length_is_merged_in_order(tmp_path):
    (tmp_path / "0.toml").write_text('like = "reach"\ntrain.n_envs = 3')
    for index in range(1, 1201):
        (tmp_path / f"{index}.toml").write_text(f'like = "{index - 1}.toml"\ntrain.steps = {index}')
    train = load_settings(tmp_path / "1200.toml").train
    assert (train.n_envs, train.steps) == (3, 1200)


@pytest.mark.parametrize(
    "line",
    ["a = " + "[" * 1200 + "]" * 1200, "a = " + "{a = " * 1200 + "1" + "}" * 1200, "a." * 1200 + "a = 1"],
    ids=["arrays", "tables", "dotted key"],
)
def test_deep_nesting_is_rejected_in_a_file_and_in_an_override(tmp_path, line, capfd):
    (tmp_path / "deep.toml").write_text(f'like = "reach"\n{line}')
    for arguments in ([str(tmp_path / "deep.toml")], ["reach", "--set", line]):
        assert main(["eval", *arguments]) == 2
        assert "nested deeper" in capfd.readouterr().err
