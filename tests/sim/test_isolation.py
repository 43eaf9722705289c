"""A user's own PyBullet client and our worlds do not affect each other."""

import numpy as np
import pybullet
import pytest


@pytest.fixture
def user_client():
    yield pybullet.connect(pybullet.DIRECT)
    pybullet.setPhysicsEngineParameter(contactBreakingThreshold=0.02)
    pybullet.disconnect()


def count_contacts(gap):
    """Bullet reports a contact between two unit spheres if `gap` is within its breaking threshold."""
    pybullet.resetSimulation()
    shape = pybullet.createCollisionShape(pybullet.GEOM_SPHERE, 1.0)
    box = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=[1, 1, 1])
    pybullet.createMultiBody(0, box)
    pybullet.createMultiBody(1, shape, basePosition=[0, 0, 2 + gap])
    pybullet.performCollisionDetection()
    return len(pybullet.getContactPoints())


@pytest.mark.parametrize("threshold", [0.02, 0.2])
def test_stepping_keeps_users_contact_threshold(make_batch_env, user_client, threshold):
    pybullet.setPhysicsEngineParameter(contactBreakingThreshold=threshold)
    make_batch_env().step(np.zeros((1, 5)))
    assert (count_contacts(threshold / 2), count_contacts(4 * threshold)) == (1, 0)


def test_users_default_client_is_not_one_of_our_worlds(make_batch_env, request):
    reference, batch_env = make_batch_env(), make_batch_env()
    assert request.getfixturevalue("user_client") == 0
    pybullet.resetSimulation()
    action = np.array([[0, 0, -1.0, 0, 0]])
    assert np.array_equal(*(each.step(action).observations["actor"] for each in (reference, batch_env)))
