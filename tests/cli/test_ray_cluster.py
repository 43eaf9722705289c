"""launch/ray-cluster, with a mock `ray` executable. Nothing is started and no request is sent."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MOCK_RAY = f"""#!{sys.executable}
import json, os, pathlib, sys
if sys.argv[1] == "get-auth-token":
    (pathlib.Path.home() / ".ray").mkdir()
    (pathlib.Path.home() / ".ray/auth_token").write_text("token")
else:
    print(json.dumps(dict(os.environ)))
"""


def test_head_environment_makes_ray_send_no_request(tmp_path, request, monkeypatch):
    usage = pytest.importorskip("ray._common.usage.usage_lib")
    from ray._private.accelerators.tpu import TPUAcceleratorManager

    launcher = shutil.copy(request.config.rootpath / "launch/ray-cluster", tmp_path)
    (tmp_path / "set-up").write_text(f"root={tmp_path} venv={tmp_path}/venv\nset_up() {{ :; }}\n")
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/ray").write_text(MOCK_RAY)
    (tmp_path / "venv/bin/ray").chmod(0o755)
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "PATH": os.defpath}
    for name, value in json.loads(subprocess.check_output([launcher, "head"], env=environment)).items():
        monkeypatch.setenv(name, value)

    requested_urls = []
    monkeypatch.setattr(
        "requests.Session.send", lambda _, prepared, **__: requested_urls.append(prepared.url)
    )
    usage.get_cluster_config_to_report(str(Path.home() / "ray_bootstrap_config.yaml"))
    assert requested_urls == []
    assert (usage.usage_stats_enabled(), usage._usage_stats_report_url()) == (False, "")
    assert TPUAcceleratorManager.get_current_process_visible_accelerator_ids() == []
    assert (Path.home() / ".ray/auth_token").read_text() == "token"
    assert [path.name for path in home.iterdir()] == [".ray"]
