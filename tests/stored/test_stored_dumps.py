import pickle
import pickletools
import re
import runpy
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import lz4.frame
import numpy as np
import pytest

import coaxlike as cl
from tests.small import no_warning
from tests.stored import parts, replaying
from tests.stored.contents import make

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["dump_1.pkl.lz4", "dump_5062035.pkl.lz4"])
def test_an_unsigned_dump_opens_whole_and_works_once_it_is_trusted(name):
    with pytest.raises(ValueError, match=r"has no signature.*trusted=True"):
        cl.utils.load(HERE / name)
    agent = cl.utils.load(HERE / name, trusted=True)
    assert agent.greedy.q is agent.q is agent.critic.q
    assert (agent.greedy.epsilon, agent.actor.regularizer.beta, agent.schedule(5)) == (
        0.25,
        0.5,
        0.5,
    )
    assert agent.q([1, 1, 0, 0]) == pytest.approx(np.expm1([1, 1]))
    for buffer in agent.buffers:
        assert [row.Rn.item() for row in buffer] == [1, 2, 3]
        batch = buffer.sample(3)
    assert agent.critic.update(batch)["QLearning/grads_norm"] > 0
    assert agent.actor.update(batch, batch.Rn)["PPOClip/grads_norm"] > 0

    agent.tracers[0].add(np.zeros(4), 0, 2.0, True)
    assert agent.tracers[0].flush().Rn.tolist() == [5, 2]
    for _ in range(3):
        S = agent.normalizer(agent.env.observation)
        A, logP = agent.greedy.act(S)
        batch, valid = agent.tracers[1].step(S, A, logP, agent.env.step(A))
    assert batch.Rn.tolist() == [1.5, 1.5] and valid.all()


def test_stored_sequence_buffers_take_more_steps():
    """Commit 5062035 added four to `make()`: on the host and the device, uniform and not."""
    agent = cl.utils.load(HERE / "dump_5062035.pkl.lz4", trusted=True)
    S, A = agent.env.observation, np.array([1, 0])
    outcome = agent.env.step(A)
    assert [len(buffer) for buffer in agent.sequences] == [6] * 4
    for buffer in agent.sequences[:3]:  # the fourth would only add a long compilation
        buffer.add(S, A, outcome)
        steps = buffer.sample_sequences(8, length=4)
        assert set(map(tuple, steps.A.T.tolist())) == {(0, 0, 0, 1), (1, 1, 1, 0)}
        assert steps.starts[:, 0].tolist() == [True, False, False, True]  # of another environment


def test_counters_in_a_dump_open_once_they_are_trusted():
    env = cl.wrappers.TrainMonitor(gymnasium.make("CartPole-v1"))
    with pytest.raises(ValueError, match="trusted=True"):
        env.load_counters(HERE / "counters_5062035.lz4")
    env.load_counters(HERE / "counters_5062035.lz4", trusted=True)
    assert (env.T, env.ep, env.G, env.get_metrics()) == (3, 1, 2, {"loss": 0.5})
    assert not env.period("job", T_period=2)


def test_a_dump_names_the_classes_of_the_library_and_holds_none_of_its_code():
    stream = lz4.frame.decompress(cl.utils.dumps(make()))
    assert b"QLearning" in stream and b"_make_function" not in stream


def private_names(dumped):
    """The private modules that the result of `dumps` names."""
    strings = (x for _, x, _ in pickletools.genops(lz4.frame.decompress(dumped)))
    modules = {x for x in strings if isinstance(x, str) and re.fullmatch(r"coaxlike\.[\w.]+", x)}
    assert modules
    return modules - {f"coaxlike.{name}" for name in cl.__all__}


def check_parts(stored):
    pi, q, env = stored["pi"], stored["q"], stored["envs"][0]
    batch, s = cl.ops.get_transition_batch(env, 4, random_seed=0), np.float32([1, 0, 0])
    fresh = parts.make()
    for name in "q", "successor":
        assert stored[name](s, np.ones(1)) == pytest.approx(fresh[name](s, np.ones(1)))
    assert [method.__self__ for method in stored["methods"][:5]] == [pi] * 4 + [q]
    assert stored["methods"][0](s) == pi.mode(s)
    for learner in stored["learners"]:
        assert learner.update(batch)[f"{type(learner).__name__}/grads_norm"] > 0
    assert stored["example"].type1.inputs.args.S.shape == (1, 3)
    assert stored["dist"].entropy(stored["dist"].default_priors) > 0
    for each, duplicate in zip(*(x["envs"] + x["gymnasium"] for x in (stored, fresh)), strict=True):
        A = np.zeros((each.num_envs, *each.action_space.shape), int)
        np.testing.assert_allclose(each.step(A).S_next, duplicate.step(A).S_next, atol=1e-6)
    A = stored["noise"](np.zeros((2, 1)))
    assert A.max() <= 0.5 and stored["rewards"](env.step(A)).R.shape == (2,)
    assert stored["worker"].pull_getattr("env.T") == 0
    assert list(map(type, stored["others"])) == list(map(type, fresh["others"]))


def test_every_kind_of_part_opens_trains_on_and_is_stored_again_by_public_paths():
    stored = cl.utils.load(HERE / "parts_1.pkl.lz4", trusted=True)
    # Gymnasium's vector environment holds bytecode of 3.11, which no other Python can store again.
    as_loaded = {} if sys.version_info[:2] == (3, 11) else {"gymnasium": stored.pop("gymnasium")}
    dumped = cl.utils.dumps(stored)
    assert private_names(dumped) == set()
    check_parts(cl.utils.loads(dumped) | as_loaded)


def check_script(stored):
    agent, env = stored["agent"], cl.envs.make("CartPole-v1")
    agent.total.add(2, times=3)
    batch = cl.reward_tracing.TransitionBatch.from_single(
        np.zeros(4), 0, 0, 0.25, True, 1, np.zeros(4)
    )
    assert agent.total.value == 7 and agent.learner.update(batch, True)[1] == 0.5
    assert jax.jit(lambda agent: agent)(agent).learner.q(np.zeros(4))[0] == pytest.approx(0.1, 1e-4)
    stored["buffer"].add(batch)
    stored["buffer"].alpha = 0.5
    assert stored["buffer"].sample(1).Rn == 0.25
    A = np.zeros(1, int)
    assert not stored["tracer"].step(env.observation, A, np.zeros(1), env.step(A))[1]
    assert stored["example_data"](env).type2.output.shape == (1, 2)
    assert stored["unbound"](stored["penalty"].f, np.zeros((3, 4))).shape == (3,)
    assert stored["row_sum"](np.ones(3)) == 3
    assert stored["normalizer"](np.ones(4)).tolist() == [0] * 4 and stored["noise"](0.0).shape == ()


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the file holds bytecode of 3.11")
def test_the_dump_of_a_script_opens_and_trains_on():
    check_script(cl.utils.load(HERE / "script_1.pkl.lz4", trusted=True))


def test_the_dump_of_a_script_names_public_paths_and_holds_none_of_our_code():
    dumped = cl.utils.dumps(runpy.run_path(HERE / "script.py", run_name="unknown")["make"]())
    assert private_names(dumped) == set()
    assert str(Path(cl.__file__).parent).encode() not in lz4.frame.decompress(dumped)
    check_script(cl.utils.loads(dumped))


def test_plain_pickle_names_public_paths_too():
    objects = parts.make()
    del objects["gymnasium"]  # Gymnasium's vector environment holds a local function
    assert private_names(lz4.frame.compress(pickle.dumps((make(), objects)))) == set()


def test_a_stored_run_resumes_and_trains_on(tmp_path):
    folder = shutil.copytree(HERE / "run_1", tmp_path / "run")
    [path] = folder.iterdir()
    stored, agent = cl.checkpoint.read(path), parts.agent()
    with no_warning():
        parts.train(agent, 6, folder)
    jax.tree.map(np.testing.assert_array_equal, agent.pi.params, stored["pi"]["params"])
    assert len(agent.buffer) == 10
    assert parts.train(agent, 8, folder).metrics["step"].tolist() == [7, 8]
    assert len(agent.buffer) == 14 and agent.learner.optimizer_state[0].count == 8


@pytest.mark.slow
def test_a_stored_run_with_each_kind_of_buffer_trains_on_and_refuses_another(tmp_path):
    folder = shutil.copytree(HERE / "run_5062035", tmp_path / "run")
    [path] = folder.glob("step_*")
    for other, named in ({"seed": 1}, "env has another seed"), ({"gamma": 0.25}, "gamma was 0.5"):
        with pytest.raises(ValueError, match=named):
            replaying.train(replaying.agent(**other), 6, folder)
    loaded = cl.checkpoint.load(path, agent := replaying.agent())
    sizes = [len(buffer) for buffer in loaded.buffers + loaded.sequences]
    assert sizes == [6] * 4 + [8] * 4  # the tracer holds a step back
    with no_warning():
        result, evaluation = replaying.train(agent, 6, folder)
    assert [len(buffer) - 4 for buffer in agent.buffers + agent.sequences] == sizes
    assert (agent.learner.optimizer_state[0].count, evaluation.best_step) == (6, 2)
    assert result.metrics["env_steps"].tolist() == [10, 12]
    lines = (folder / "metrics.csv").read_text().splitlines()
    assert [line.partition(",")[0] for line in lines] == ["step", *"123456"]


@pytest.mark.parametrize("public", [cl.Q, cl.envs.Outcome, cl.ops.gae])
def test_a_public_name_loads_from_a_private_module_that_has_moved(public):
    stream = b"\x80\x05" + f"ccoaxlike.moved.away\n{public.__name__}\n.".encode()
    assert cl.utils.loads(lz4.frame.compress(stream), trusted=True) is public
