"""An exported policy acts as the policy does, with JAX alone."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import coaxlike as cl
from coaxlike.training import export_policy
from tests.small import SPACES, make_q

GAME = SimpleNamespace(
    observation_space=Dict(board=Box(-9, 9, (2,), np.float64), allowed=MultiBinary(3)),
    action_space=Discrete(3, start=5),
)
ROBOT = SimpleNamespace(observation_space=Box(-99, 99, (3,)), action_space=Box(2, 3, (2,)))

WITH_JAX_ALONE = """
import pickle, sys
sys.modules.update(coaxlike=None, haiku=None, gymnasium=None)
import jax, numpy as np

def load(name):
    return jax.export.deserialize(bytearray(open(name, "rb").read()))

robot, game, recurrent = map(load, ["robot", "game", "recurrent"])
given = pickle.load(open("given", "rb"))
got = {"robot": [robot.call(given["robot"][:n]) for n in (1, 7)], "recurrent": []}
got["game"] = [game.call(given["game"], np.uint32([0, seed])) for seed in (0, 0, 1)]
(_, _, forms), _ = recurrent.in_tree.unflatten(recurrent.in_avals)
carry = tuple(np.zeros((2, *x.shape[1:]), x.dtype) for x in forms)
for S, starts in zip(*given["recurrent"]):
    A, carry = recurrent.call(S, starts, carry)
    got["recurrent"].append(A)
pickle.dump(jax.device_get(got), open("got", "wb"))
"""


def robot_policy():
    def func(S, is_training):
        return {"mu": hk.Linear(2)(S), "logvar": jnp.zeros((len(S), 2))}

    normalizer = cl.normalizers.ObservationNormalizer(ROBOT)
    normalizer(np.float32([[10, 20, 30], [30, 60, 90]]))
    dist = cl.proba_dists.SquashedNormalDist(ROBOT.action_space)
    return cl.Policy(func, normalizer, lambda rng, S: -S.reshape(-1, 3), dist, random_seed=0)


def game_policy():
    def func(S, is_training):
        return {"logits": jnp.where(S["allowed"], jnp.log(jnp.array([1.0, 3, 9])), -jnp.inf)}

    return cl.Policy(func, GAME, random_seed=0)


def recurrent_policy():
    """Takes action 1 where the episode's sum so far, which starts at -4, is positive."""

    def func(S, carry, is_training):
        total = carry.hidden + S
        return jnp.hstack([0 * total, total]), hk.LSTMState(total, carry.cell + 1)

    def initial(size):
        return hk.LSTMState(jnp.full((size, 1), -4.0), jnp.zeros(size, int))

    return cl.EpsilonGreedy(cl.RecurrentQ(func, SPACES, initial), epsilon=1.0)


@pytest.mark.slow
def test_the_files_run_where_only_jax_can_be_imported(tmp_path):
    robot = robot_policy()
    exported = export_policy(robot, tmp_path / "robot")
    export_policy(game_policy(), tmp_path / "game", greedy=False)
    export_policy(recurrent_policy(), tmp_path / "recurrent")
    assert exported.platforms == ("cpu", "cuda", "tpu")

    S = np.random.default_rng(0).uniform(0, 60, (7, 3)).astype("float32")
    starts = np.array([[1, 1], [0, 0], [1, 0], [0, 0]], bool)
    given = {
        "robot": S,
        "game": {"board": np.zeros((4000, 2)), "allowed": np.tile(np.int8([1, 1, 0]), (4000, 1))},
        "recurrent": (np.full((4, 2, 1), 3, "float32"), starts),
    }
    (tmp_path / "given").write_bytes(pickle.dumps(given))
    subprocess.run([sys.executable, "-c", WITH_JAX_ALONE], cwd=tmp_path, check=True)
    got = pickle.loads((tmp_path / "got").read_bytes())

    weights = jax.device_get(robot.params["linear"]["w"])
    expected = 2.5 + np.tanh(-(S - [20, 40, 60]) / [10, 20, 30] @ weights) / 2
    np.testing.assert_allclose(got["robot"][0], expected[:1], rtol=1e-5)
    np.testing.assert_allclose(got["robot"][1], expected, rtol=1e-5)
    first, again, other = got["game"]
    assert set(first) == {5, 6} and (first == again).all() and (first != other).any()
    assert (first == 6).mean() == pytest.approx(0.75, abs=0.03)  # four standard errors
    assert np.array(got["recurrent"]).tolist() == [[0, 0], [1, 1], [0, 1], [1, 1]]


def test_a_policy_on_a_mesh_with_a_carry_and_a_key(tmp_path):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "d")
    everywhere = jax.NamedSharding(mesh, jax.P())
    agent = jax.device_put(cl.Agent(pi=recurrent_policy()), everywhere)
    agent.pi.epsilon = 0.0
    export_policy(agent.pi, tmp_path / "file", greedy=False)
    exported = jax.export.deserialize(bytearray((tmp_path / "file").read_bytes()))
    carry = np.float32([[9], [9]]), np.int32([7, 7])
    S, key = np.ones((2, 1), "float32"), np.uint32([0, 0])
    A, (total, count) = exported.call(S, np.array([True, False]), carry, key)
    assert (A.tolist(), total.tolist(), count.tolist()) == ([0, 1], [[-3], [10]], [1, 8])
    assert exported.nr_devices == 1


def test_a_function_takes_its_observations_from_env(tmp_path):
    env = SimpleNamespace(observation_space=MultiDiscrete([4, 4]))
    exported = export_policy(lambda S: {"a": S.sum(axis=1)}, tmp_path / "a" / "file", env=env)
    assert exported.call(np.array([[1, 2]]))["a"].tolist() == [3]


def test_a_refused_export_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("old")
    pi = cl.EpsilonGreedy(make_q())
    sweep = jax.tree.map(lambda x: np.stack([x, x]), cl.Agent(pi=pi))
    with pytest.raises(ValueError, match=r"sweep of shape \(2,\)"):
        export_policy(sweep.pi, path)
    with pytest.raises(TypeError, match="pass the environment as env"):
        export_policy(lambda S: S, path)
    with pytest.raises(TypeError, match="policy must be"):
        export_policy(path, pi)
    with pytest.raises(jax.errors.TracerArrayConversionError):
        export_policy(np.asarray, path, env=SPACES)
    generator = np.random.default_rng(0)
    for noisy in lambda S: S + generator.normal(), lambda S: S + generator.normal(size=1):
        with pytest.raises(ValueError, match="in Python or NumPy"):
            export_policy(noisy, path, env=SPACES)
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    with pytest.raises(ImportError, match=r"\[export\]"):
        export_policy(pi, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
