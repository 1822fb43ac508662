"""Short runs of the examples. A random policy gets about 22 on CartPole and -1200 on Pendulum."""

import pytest

from tests.examples import load_example


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["", "--jax"], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("name", "flags", "least"),
    [
        ("dqn", "--steps 10000", 150),
        ("rainbow", "--steps 20000", 150),
        ("ppo", "--steps 30000", 150),
        ("ppo", "--steps 60000 --env Pendulum-v1", -500),
        ("sac", "--steps 8000", -500),
        ("td3", "--steps 10000", -500),
    ],
)
def test_an_example_learns(name, flags, least, mode):
    score, result = load_example(name).main(f"{flags} {mode}".split())
    assert score > least
    assert not result.metrics["skipped_updates"].any()
