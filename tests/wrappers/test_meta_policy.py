import gymnasium
import jax.numpy as jnp
import pytest

from coaxlike.wrappers import MetaPolicyEnv
from tests.wrappers.stubs import Counter


class Echo:
    def __call__(self, s, return_logp=False):
        return (s.item(), -0.5) if return_logp else s.item()


def test_the_chosen_arm_acts_on_the_latest_observation():
    env = MetaPolicyEnv(Counter(), lambda s: 2, Echo())
    env.reset()
    infos = [env.step(arm)[-1] for arm in (1, jnp.int32(1), 0)]
    assert infos == [{"a": 0, "logp": -0.5}, {"a": 1, "logp": -0.5}, {"a": 2, "logp": 0}]
    assert env.unwrapped.actions == [0, 1, 2]


def test_mistakes_are_refused():
    for arms in ([], [[Echo()]]):
        with pytest.raises(TypeError, match="policies"):
            MetaPolicyEnv(Counter(), *arms)
    env = MetaPolicyEnv(Counter(), Echo())
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for arm in (-1, 1, 0.0):
        with pytest.raises(ValueError, match="expected an action"):
            env.step(arm)
