"""Short runs of the examples. A random policy gets about 22 on CartPole and -1200 on Pendulum."""

import inspect

import jax
import numpy as np
import pytest

from coaxlike import training
from tests.examples import load_example


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["", "--jax"], ids=["gymnasium", "jax"])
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "least"),
    [
        ("ppo_shared", "--steps 30000", 150),
        ("impala", "--steps 100000", 150),
        ("stream_ac", "--steps 15000 --jax", 100),
        ("pqn", "--steps 100000 --jax", 100),
        ("tqc", "--steps 5000 --jax", -500),
        ("crossq", "--steps 5000 --jax", -500),
        ("droq", "--steps 2000 --jax", -500),
        ("recurrent_ppo", "--steps 60000", 70),  # with no memory it stays below 50
        ("transformer_ppo", "--steps 30000", 0.9),  # a guess scores 0.5
        ("muzero", "--steps 8000 --jax", 100),
        ("r2d2", "--steps 2000", 0.9),
        ("rnd", "--steps 100000", 0.5),  # with no bonus it scores 0
        ("iql", "--steps 4000", -500),  # the dataset has -838
        ("cql", "--steps 3500", -300),  # cloning the dataset gives about -420
        ("tdmpc", "--steps 5000 --episodes 10 --jax", -700),
        ("dreamer", "--steps 5000 --episodes 10 --jax", 70),
    ],
)
def test_an_example_with_a_loss_or_a_replay_of_its_own_learns(name, flags, least):
    score, result = load_example(name).main(flags.split())
    assert score > least
    assert not result.metrics["skipped_updates"].any()


@pytest.mark.slow
def test_alphazero_teaches_its_network_to_play_with_no_search():
    pytest.importorskip("pgx")
    score, result = load_example("alphazero").main(["--steps", "25000"])
    assert score > 0.99 and not result.metrics["skipped_updates"].any()
    assert result.metrics["eval_return"][-1] > 0.8  # random play wins 44%


@pytest.mark.slow
def test_mpo_learns_and_its_multiplier_holds_the_mean_near_its_limit():
    pytest.importorskip("equinox")
    example = load_example("mpo")
    score, result = example.main(["--steps", "4500", "--jax"])
    assert score > -700 and not result.metrics["skipped_updates"].any()
    assert 1 / 3 < np.nanmedian(result.metrics["mpo_loss/kl_mean"]) / example.EPSILON_MEAN < 3


@pytest.mark.slow
def test_simba_learns_after_its_reset():
    pytest.importorskip("flax")
    score, result = load_example("simba").main(["--steps", "4000", "--jax"])
    assert score > -500 and not result.metrics["skipped_updates"].any()


@pytest.mark.slow
def test_the_flow_policy_learns_and_plays_from_its_exported_file(tmp_path):
    path = tmp_path / "policy.jax"
    score, result = load_example("fql").main(["--steps", "3000", "--export", str(path)])
    assert score > -300 and not result.metrics["skipped_updates"].any()

    act = jax.jit(jax.export.deserialize(bytearray(path.read_bytes())).call)
    rng = np.random.default_rng(0)
    returns = training.evaluate(
        lambda S: act(S, rng.integers(2**32, size=2, dtype=np.uint32)), "Pendulum-v1", 20, seed=0
    )
    assert returns.mean() > -350


@pytest.mark.parametrize("name", ["cql", "fql"])
def test_an_offline_example_records_the_dataset_of_iql(name):
    own, iql = load_example(name), load_example("iql")
    assert inspect.getsource(own.behaviour) == inspect.getsource(iql.behaviour)
    assert own.EPISODES == iql.EPISODES


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("mappo", "100000"), ("qmix", "40000")])
def test_a_team_learns(name, steps):
    pytest.importorskip("jaxmarl")
    score, result = load_example(name).main(["--steps", steps])
    assert score > -23 and not result.metrics["skipped_updates"].any()  # random play gets -28


@pytest.mark.slow
def test_a_population_drops_the_learning_rates_that_fail():
    score, result = load_example("pbt").main(["--steps", "50000"])
    first, *_, last = result.metrics["learning_rate"]
    assert score > 150 and (first < 1e-4).sum() == 7 and (last < 1e-4).sum() < 3


@pytest.mark.slow
def test_the_agent_from_scratch_learns():
    assert load_example("from_scratch").main(["--steps", "30000"])[0] > 150
