import numpy as np
import pytest
from robot_adb.tasks.peg_insertion.sweep import CoverageMap


def test_redundancy_is_low_only_for_first_pass_in_contact():
    coverage, costs = CoverageMap(2, disc_radius=0.05, detection_radius=0.006, step_length=0.0075), []
    for x in [*np.arange(-0.03, 0.031, 0.0075), *np.arange(0.03, -0.031, -0.0075)]:
        coverage.update(np.array([[x, 0.0]] * 2), np.array([1.0, 0.0]))
        costs.append(coverage.compute_redundancy())
    in_contact, in_air = np.array(costs).T
    assert in_contact[2:9] == pytest.approx(np.exp(-1), abs=0.1)
    assert in_contact[9:] == pytest.approx(1) and (in_air == 1).all()
