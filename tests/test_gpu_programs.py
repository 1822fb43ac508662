"""The library's parts give a GPU no branch and no loop of data-dependent length."""

import importlib.util
import inspect
from contextlib import nullcontext
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import coaxlike
from coaxlike import ops
from coaxlike._compat import options
from coaxlike._rows import tables
from coaxlike.core import control, tuning
from coaxlike.core.graph import leaves_of, walk
from coaxlike.core.programs import Constants
from coaxlike.learners import guard
from coaxlike.ops.policies import selection
from coaxlike.ops.sampling import batches as sampling
from coaxlike.ops.values import timelines
from coaxlike.proba_dists import EmpiricalQuantileDist
from coaxlike.training import chunk_program
from coaxlike.training.stop_switch import StopSwitch
from tests.examples import FOLDER, load_example
from tests.lowering import accelerator_forms, cuda_operations

# Those that don't call training.run have no step to lower. Atari's calls the host by its nature.
EXAMPLES = [
    path.stem
    for path in sorted(FOLDER.glob("*.py"))
    if "training.run(" in path.read_text() and path.stem != "atari"
]
NEEDS = {"mpo": "equinox", "playground": "mujoco_playground", "self_play": "pgx"}
NEEDS |= {"alphazero": "pgx", "mappo": "jaxmarl", "qmix": "jaxmarl", "simba": "flax"}
SEARCHES = "alphazero", "muzero"  # mctx walks down a tree and back up, in two open loops

# The most operations, and loops of static length, in a chunk.
USUAL = 7_500, 4
LIMITS = {
    "alphazero": (8_500, 5),
    "crossq": (11_000, 5),
    "dqn": (3_500, 1),
    "dreamer": (13_000, 4),
    "droq": (16_000, 4),
    "muzero": (7_500, 5),
    "playground": (25_000, 10),
    "ppo": (5_500, 3),
    "r2d2": (7_500, 10),
    "rainbow": (16_000, 4),  # a draw for each noisy layer, in each of four passes
    "recurrent_ppo": (5_500, 10),
    "simba": (15_000, 4),
    "td3": (9_000, 4),
    "tdmpc": (17_000, 5),
    "transformer_ppo": (5_500, 5),
}


class Started(Exception):
    pass


def step_and_agent(name):
    """What an example gives to ``training.run``. The agent has shapes only, so nothing compiles."""
    example, steps = load_example(name), []

    def stop(step, agent, *_, sweep_axes=0, **__):
        if sweep_axes:
            agent = jax.tree.map(lambda x: x[(0,) * sweep_axes], agent)
        raise Started(step, agent)

    def make():
        with (
            mock.patch("coaxlike.training.run", stop),
            mock.patch("coaxlike.training.record"),  # offline examples record on the host
            pytest.raises(Started) as caught,
        ):
            example.main(["--jax"] if '"--jax"' in inspect.getsource(example.main) else [])
        step, agent = caught.value.args
        steps.append(step)
        return agent

    agent = jax.eval_shape(make)
    return steps[0], agent


def chunk_operations(step, agent, unrolls=False):
    """Those of the program that ``training.run`` would dispatch, by default with none unrolled."""
    graph, nodes = walk([agent])
    values = leaves_of(graph, nodes)
    with (
        mock.patch.object(tuning, "has_accelerator", lambda: True),
        nullcontext() if unrolls else mock.patch.object(control, "_MOST_OPERATIONS", 0),
    ):
        settings = graph, 0, None, values, Constants(), StopSwitch()
        program = chunk_program.compile_chunk(step, *settings)
    groups = chunk_program.by_donation(graph, values)
    return cuda_operations(program.run, *groups, np.int32(0), np.int32(0))


def waits(operations):
    return operations["branch"], operations["dynamic loop"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_has_no_branch_but_its_own_and_no_open_loop_but_that_of_the_run(name):
    if name in NEEDS and not importlib.util.find_spec(NEEDS[name]):
        pytest.skip(f"it needs {NEEDS[name]}")
    operations = chunk_operations(*step_and_agent(name))
    branches = (FOLDER / f"{name}.py").read_text().count(".when(")
    assert waits(operations) == (branches, 3 if name in SEARCHES else 1)
    most_operations, most_loops = LIMITS.get(name, USUAL)
    assert operations.total() <= most_operations and operations["static loop"] <= most_loops


@pytest.mark.slow
def test_unrolling_makes_the_program_of_ppo_less_than_three_times_as_large():
    plain, unrolled = (chunk_operations(*step_and_agent("ppo"), x).total() for x in (False, True))
    assert 1.5 * plain < unrolled < 3 * plain


def test_the_count_sees_each_kind_of_wait():
    def function(x, n):
        x = jax.lax.fori_loop(0, n, lambda _, x: jnp.sin(x), x)
        x = jax.lax.fori_loop(0, 9, lambda _, x: jnp.sin(x), x)
        x = jax.lax.while_loop(lambda x: x < 3, jnp.exp, x)
        x = jax.lax.platform_dependent(x, cpu=jnp.cos, default=jnp.sin)
        return jax.jit(lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.exp, x))(x)

    found = cuda_operations(function, 1.0, 2)
    assert (*waits(found), found["static loop"], found["sine"], found["cosine"]) == (1, 2, 1, 4, 0)


def test_only_the_loop_of_a_run_gets_the_options_for_a_gpu():
    with (
        mock.patch("jax.default_backend", lambda: "gpu"),
        mock.patch.object(options, "_are_known", lambda options: True),
        mock.patch.object(tuning, "_jit", wraps=tuning._jit) as jit,
    ):
        tuning.whole_call(jnp.sin)
        for_call = jit.call_args.args[1]
        tuning.whole_loop(jnp.sin, 1.0)
        for_loop = jit.call_args.args[1]
    assert for_loop["xla_gpu_copy_insertion_use_region_analysis"] is True and for_call is None
    assert "WHILE" in for_loop["xla_gpu_enable_command_buffer"].split(",")
    jax.jit(jnp.sin, compiler_options=for_loop)(1.0)  # XLA refuses what it does not know


def mix(values, weights):
    fractions = jnp.full_like(values, 0.5)
    dist = EmpiricalQuantileDist(values.shape[-1])
    return dist._mix({"values": values, "quantile_fractions": fractions}, weights)


KEY = jax.random.key(0)
PARTS = {
    "argmax": lambda x: ops.argmax(KEY, x),
    "tree_sample": lambda x: ops.tree_sample(x, KEY, 200),
    "gae": lambda x: ops.gae(x, x, x, x > 0, x < 0, 0.9, 0.9),
    "mix": lambda x: mix(x.reshape(-1, 4, 5), x[:60]),
}


@pytest.mark.parametrize("name", PARTS)
def test_a_part_has_no_wait(name):
    operations = cuda_operations(PARTS[name], np.zeros((300, 4), np.float32))
    assert waits(operations) == (0, 0) and operations["static loop"] <= (name == "mix")


# The forms for an accelerator give what those for a CPU give.


@pytest.mark.parametrize("size", [1, 2, 5, 129, 3_000])
def test_a_fixed_number_of_rounds_resolves_a_shuffle(size):
    picks = np.random.default_rng(0).integers(np.arange(size), size)
    expected = list(range(size))
    for i, j in enumerate(picks):
        expected[i], expected[j] = expected[j], expected[i]
    with accelerator_forms() as taken:
        found = jax.jit(lambda x: sampling._swap_at_once.__wrapped__(x))(picks)
    assert taken == ["_follow_in_rounds"] and found.tolist() == expected


@pytest.mark.parametrize("population", [64, 70, 2**31 - 1])
def test_undoing_the_swaps_samples_the_same_rows(population):
    def sample(key):
        return sampling.sample_indices.__wrapped__(key, population, 64)

    assert_same_in_both_forms(sample, "_undo_swaps", jax.random.split(KEY, 20))


def test_the_rounds_follow_a_chain_of_128_links():
    assert not jax.jit(sampling._follow_in_rounds)(np.maximum(np.arange(129) - 1, 0)).any()


@pytest.mark.parametrize("size", [1, 2, 8, 37])
def test_sums_by_doubling_are_the_sums_in_turn_and_keep_nan_in_its_episode(size):
    terms, decays = np.random.default_rng(0).random((2, size, 4), np.float32)
    decays[-1] = decays[size // 3, 1:] = 0
    terms[size // 2, 2] = decays[size // 2 : -1, 3] = np.nan
    expected = terms.copy()
    for t in reversed(range(size - 1)):
        expected[t] += np.where(decays[t] == 0, 0, decays[t] * expected[t + 1])
    found = jax.jit(timelines._sum_by_doubling)(terms, decays)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def assert_same_in_both_forms(function, form, inputs):
    on_cpu = jax.lax.map(function, inputs)
    with accelerator_forms() as taken:
        found = jax.lax.map(lambda x: function(x), inputs)
    assert form in taken
    jax.tree.map(np.testing.assert_array_equal, found, on_cpu)


@pytest.mark.parametrize("slot", [0, 2])
def test_both_forms_write_one_row_only_if_it_is_valid(slot):
    def write(is_valid):
        rows = jnp.full((1, 2), 7.0)
        return tables._put_on_device(jnp.ones((3, 2)), jnp.array([slot]), rows, is_valid)

    assert_same_in_both_forms(write, "_scatter_one", np.array([[False], [True]]))
    assert (write(np.array([False])) == 1).all()
    assert write(np.array([True]))[:, 1].tolist() == [7 if i == slot else 1 for i in range(3)]


def test_always_drawing_for_ties_changes_nothing():
    def argmax(x):
        return selection._draw_extreme.__wrapped__(KEY, x, 1, jnp.max)

    untied, tied = [[1, 3, 2], [np.nan, 0, 0]], [[2, 0, 2], [1, 1, 1]]
    assert_same_in_both_forms(argmax, "break_ties", np.float32([untied, tied]))


def test_quantiles_that_are_always_sorted_change_nothing():
    values = np.random.default_rng(0).normal(size=(2, 2, 3)).astype(np.float32)
    weights = np.float32([[[0, 1], [1, 0]], [[0, 1], [0.5, 0.5]]])
    assert_same_in_both_forms(lambda w: mix(values, w), "_mixture_quantiles", weights)


@pytest.mark.parametrize("size", [1, 3, 40_001, 300_000])
def test_both_forms_of_the_guard_skip_the_same_steps(size):
    def update(gradient):
        grads = jnp.zeros(size).at[-1].set(gradient)
        old = guard.Weights({"w": jnp.ones(size)}, jnp.zeros(size), {})
        new = guard.Weights({"w": old.params["w"] - grads}, grads**2, {})
        weights, skipped = guard.guarded("Learner", old, new, grads, None)
        return weights.params["w"][-1], skipped

    gradients = np.float32([1, 2**40, 1e30, np.inf, np.nan])  # the third overflows when squared
    on_cpu = jax.lax.map(update, gradients)
    with accelerator_forms() as taken:
        found = jax.lax.map(lambda x: update(x), gradients)
    assert taken == ["_any_by_rows"]
    for weights, skipped in on_cpu, found:
        assert weights.tolist() == [0, -(2**40), 1, 1, 1]
        assert skipped.tolist() == [False, False, True, True, True]


def test_an_unrolled_rollout_gives_the_same_steps():
    env = coaxlike.envs.make("CartPole-v1", num_envs=3, seed=0)
    agent = coaxlike.Agent(env=env, pi=coaxlike.RandomPolicy(env, random_seed=0))

    def rollout(agent):
        outcome = agent.repeat(lambda x: x.env.step(x.pi.act(x.env.observation)[0]), 32)
        return outcome, agent.env.observation

    on_cpu = jax.jit(rollout)(agent)
    with accelerator_forms() as taken:
        found = jax.jit(lambda agent: rollout(agent))(agent)
    assert "unrolled" in taken and on_cpu[0].done.any()
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, on_cpu)
