"""A policy that is exported to ONNX acts as the policy does, with onnxruntime alone."""

import importlib.util
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import coaxlike as cl
from coaxlike.training import export_policy
from coaxlike.training.evaluation.onnx import converter, models, replacements
from tests.training.evaluation.test_export import game_policy, robot_policy

if importlib.util.find_spec("jax2onnx") is None:  # to import it would change JAX in this process
    pytest.skip("it needs jax2onnx", allow_module_level=True)
pytestmark = pytest.mark.slow

CHOICE = SimpleNamespace(observation_space=Box(-3, 3, (3,)), action_space=Discrete(3))
TORQUE = SimpleNamespace(observation_space=Box(-3, 3, (3,)), action_space=Box(-9, 9, (3,)))
S = np.random.default_rng(0).uniform(-3, 3, (40, 3)).astype("float32")

WITH_ONNXRUNTIME_ALONE = """
import pickle, sys

class Only:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] not in {"numpy", "onnxruntime", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Only)
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
names, results, carry = [x.name for x in session.get_outputs()], [], None
for inputs in pickle.load(sys.stdin.buffer):
    if carry is None:
        forms = [x for x in session.get_inputs() if x.name.startswith("carry")]
        dtypes = {"tensor(float)": "float32", "tensor(int32)": "int32"}
        size = len(inputs.get("starts", ()))
        carry = {x.name: np.full((size, *x.shape[1:]), 7, dtypes[x.type]) for x in forms}
    results.append(dict(zip(names, session.run(None, inputs | carry))))
    carry = {name: results[-1]["next_" + name] for name in carry}
pickle.dump(results, sys.stdout.buffer)
"""


def run_alone(path, *calls):
    """Return the outputs of each call by name. Each gets the carry of the one before."""
    command = [sys.executable, "-c", WITH_ONNXRUNTIME_ALONE, path]
    process = subprocess.run(command, input=pickle.dumps(calls), capture_output=True)
    assert (process.returncode, process.stderr.decode()) == (0, "")  # not even a warning
    return pickle.loads(process.stdout)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def path(tmp_path, monkeypatch, pool):
    """A file to export to. One process converts for all tests, since each takes long to start."""

    def serve(path):
        pool.submit(converter.serve, path).result()

    monkeypatch.setattr(models, "_serve_in_new_process", serve)
    return tmp_path / "policy.onnx"


def test_a_normaliser_and_box_actions_at_any_batch_size_leave_jax_as_it_was(tmp_path):
    pi, raw = robot_policy(), 20 * S + 30
    before = {module: dict(vars(module)) for module in (jnp, jax.nn, jax.lax, jax.random)}
    probe = jax.jit(lambda x: traces.append(x) or jnp.cumsum(x, 1))
    traces = []
    probe(S)

    export_policy(pi, path := tmp_path / "new" / "policy.ONNX")  # with a process of its own

    probe(S)
    assert len(traces) == 1 and not [name for name in sys.modules if "jax2onnx" in name]
    for module, old in before.items():
        assert all(vars(module)[name] is value for name, value in old.items())
    assert list(path.parent.iterdir()) == [path]
    expected = np.asarray(pi.batch_mode(pi._normalizer.normalize(raw)))
    for size, got in zip(
        [1, 3, 40], run_alone(path, *({"S": raw[:n]} for n in (1, 3, 40))), strict=True
    ):
        assert_close(got["A"], expected[:size])


def test_a_mask_in_a_dict_and_draws_from_the_key(path):
    masks = np.int8([[1, 1, 1], [1, 1, 0], [1, 0, 0]])
    export_policy(game_policy(), path)
    [got] = run_alone(path, {"S.board": np.zeros((3, 2), "float32"), "S.allowed": masks})
    assert got["A"].tolist() == [7, 6, 5]

    exported = export_policy(game_policy(), path, greedy=False)
    rows = {"board": np.zeros((4000, 2), "float32"), "allowed": np.tile(masks[1], (4000, 1))}
    keys = np.uint32([[0, 0], [0, 0], [0, 1]])
    calls = [{"S.board": rows["board"], "S.allowed": rows["allowed"], "key": key} for key in keys]
    first, again, other = (got["A"] for got in run_alone(path, *calls))
    assert set(first) == {5, 6} and (first == again).all() and (first != other).any()
    assert (first == 6).mean() == pytest.approx(0.75, abs=0.03)  # four standard errors
    np.testing.assert_array_equal(other, exported.call(rows, keys[2]))


def test_images_beside_a_discrete_observation(path):
    def func(S, is_training):
        image, level = S
        X = hk.max_pool(hk.Conv2D(2, 3)(image / 255), (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        return {"mu": hk.Linear(3)(jnp.hstack([hk.Flatten()(X), level])), "logvar": 0 * level}

    space = Tuple([Box(0, 255, (5, 5, 2), np.uint8), Discrete(3)])
    env = SimpleNamespace(observation_space=space, action_space=TORQUE.action_space)
    export_policy(pi := cl.Policy(func, env, random_seed=0), path)
    images = np.random.default_rng(0).integers(256, size=(3, 5, 5, 2), dtype=np.uint8)
    [got] = run_alone(path, {"S.0": images, "S.1": (levels := np.int32([2, 0, 1]))})
    assert_close(got["A"], np.asarray(pi.batch_mode((images, levels))))


@pytest.mark.parametrize("library", ["linen", "nnx", "equinox"])
def test_a_network_of_another_library_with_batch_statistics_and_dropout(path, library):
    from tests.approximators.test_other_libraries import ENV, LIBRARIES  # noqa: PLC0415

    q = cl.Q(LIBRARIES[library][0](0.5), ENV, random_seed=0)
    learner = cl.learners.Learner(lambda nets, S: nets.q.batch(S).mean(), {"q": q})
    learner.update(S + np.float32([4, 0, -4]))
    export_policy(pi := cl.EpsilonGreedy(q), path)
    raw = 2 * S + np.float32([2, 0, -2])
    [got] = run_alone(path, {"S": raw})
    assert got["A"].tolist() == pi.batch_mode(raw).tolist() and set(got["A"]) == {0, 1}


@pytest.mark.parametrize(
    "core", [lambda: hk.LSTM(4), lambda: cl.layers.GTrXL(4, 3, num_heads=1)], ids=["LSTM", "GTrXL"]
)
def test_a_recurrent_policy_over_several_episodes(path, core):
    def func(S, carry, is_training):
        X, carry = core()(S, carry)
        return {"logits": hk.Linear(3)(X)}, carry

    pi = cl.RecurrentPolicy(func, CHOICE, lambda n: core().initial_state(n), random_seed=0)
    export_policy(pi, path)
    pi.reset(5)
    starts = np.arange(8)[:, None] % np.array([1, 2, 3, 5, 8]) == 0
    calls = [{"S": x, "starts": y} for x, y in zip(S.reshape(8, 5, 3), starts, strict=True)]
    for call, got in zip(calls, run_alone(path, *calls), strict=True):
        assert got["A"].tolist() == pi.act(*call.values(), greedy=True)[0].tolist()
        for i, x in enumerate(jax.tree.leaves(pi.carry)):
            assert_close(got[f"next_carry.{i}"], np.asarray(x))


def test_a_controller_with_a_carry_a_loop_and_actions_in_a_dict(path):
    def func(nets, key, S, last, greedy):
        push = jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(nets.f(S + x)), last)
        return {"push": push, "side": push.argmax(axis=1)}, push, {}

    actions = Dict(push=TORQUE.action_space, side=CHOICE.action_space)
    env = SimpleNamespace(observation_space=TORQUE.observation_space, action_space=actions)
    f = cl.Network(lambda S: hk.Linear(3)(S), S, random_seed=0)
    pi = cl.Controller(func, {"f": f}, env, initial_carry=lambda n: jnp.ones((n, 3)))
    export_policy(pi, path)
    pi.reset(20)
    calls = [{"S": S[:20], "starts": np.ones(20, bool)}, {"S": S[20:], "starts": S[:20, 0] > 0}]
    for call, got in zip(calls, run_alone(path, *calls), strict=True):
        A, _ = pi.act(*call.values(), greedy=True)
        assert_close(got["A.push"], np.asarray(A["push"]))
        assert got["A.side"].tolist() == A["side"].tolist()


def test_a_controller_that_draws_needs_a_key_and_draws_anew_for_each_row_and_key(path):
    def func(nets, key, S, carry, greedy):
        return S + jax.random.normal(key, S.shape), carry, {}

    with pytest.raises(ValueError, match="keyed=True"):
        export_policy(pi := cl.Controller(func, {}, TORQUE, random_seed=0), path)
    exported = export_policy(pi, path, keyed=True)
    calls = [{"S": np.zeros((500, 3), "float32"), "key": np.uint32([7, t])} for t in range(2)]
    noise = np.array([got["A"] for got in run_alone(path, *calls)])
    assert len(np.unique(noise.reshape(-1, 3), axis=0)) == 1000
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.073)  # four standard errors
    assert_close(noise[1], np.asarray(exported.call(*calls[1].values())))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda S: jax.debug.print("{}", S) or S, r"test_onnx\.py:\d+.*operation 'debug_"),
        (lambda S: jnp.linalg.eigvals(S.T @ S).real[None], "jax2onnx fails on .* 'eig'"),
        (lambda S: jnp.tanh(S.astype("bfloat16")).astype(float), "onnxruntime cannot run.*Tanh"),
        (lambda S: S + np.random.default_rng().normal(), "in Python or NumPy"),
        (lambda S: {"a.b": S, "a": {"b": S}}, "the name 'A.a.b'"),
        (lambda S: S + np.float32([0, 0, np.nan]), "holds NaN"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(path, function, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=cause):
        export_policy(function, path, env=TORQUE)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_model_that_computes_something_else_is_refused(path, monkeypatch):
    monkeypatch.setitem(replacements.REPLACEMENTS, "rem", lambda x, y: x)
    with pytest.raises(ValueError, match="another A than JAX does"):
        export_policy(lambda S: S % 0.5, path, env=TORQUE)
    assert not path.exists()


def test_numbers_of_64_bits(path):
    env = SimpleNamespace(observation_space=Box(-3, 3, (1,), np.float64))
    with jax.enable_x64(True):
        export_policy(lambda S: S + 1e-12, path, env=env)
    assert run_alone(path, {"S": np.ones((1, 1))})[0]["A"].item() == 1 + 1e-12


def test_a_missing_package_and_a_process_that_dies(tmp_path, monkeypatch):
    (path := tmp_path / "policy.onnx").write_text("old")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(3)")
    with pytest.raises(RuntimeError, match="ended with status 3"):
        export_policy(jnp.sin, path, env=TORQUE)
    monkeypatch.setattr(models, "_serve_in_new_process", converter.serve)
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        export_policy(jnp.sin, path, env=TORQUE)
    assert path.read_text() == "old"
