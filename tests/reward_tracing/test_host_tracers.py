import copy
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coaxlike.errors import EpisodeDoneError, InsufficientCacheError, TraceError
from coaxlike.reward_tracing import MonteCarlo, NStep

each_tracer = pytest.mark.parametrize("make", [lambda: NStep(2, 0.5), lambda: MonteCarlo(0.5)])


def play(tracer, rewards, **ending):
    """Observations count from 0, and actions from 10."""
    for t, r in enumerate(rewards[:-1]):
        tracer.add(t, 10 + t, r, False, logp=-t)
    last = len(rewards) - 1
    ending = {"done": False, "s_next": last + 1, **ending}
    tracer.add(last, 10 + last, rewards[-1], logp=-last, **ending)
    return tracer.flush()


@given(
    st.lists(st.floats(-10, 10), min_size=1, max_size=8),
    st.none() | st.integers(1, 5),
    st.floats(0, 1),
    st.booleans(),
)
def test_rows_follow_the_definition(rewards, n, gamma, done):
    tracer = MonteCarlo(gamma) if n is None else NStep(n, gamma)
    batch, T = play(tracer, rewards, done=done, truncated=True), len(rewards)
    assert batch.S.tolist() == sorted(range(T), reverse=n is None)
    for row in batch.to_singles():
        t = row.S.item()
        end = min(t + (n or T), T)
        terminal = done and end == T
        Rn = sum(gamma**k * r for k, r in enumerate(rewards[t:end]))
        assert row.Rn.item() == pytest.approx(Rn, abs=1e-9)
        assert row.In.item() == pytest.approx(0 if terminal else gamma ** (end - t))
        assert row.S_next == (t if terminal else end)
        assert row.A_next == 10 + (t if end == T else end)
        assert row.logP_next == (-t if terminal else -np.inf if end == T else -end)
    assert not tracer and len(tracer) == 0


@pytest.mark.parametrize(
    ("done", "truncated", "one_step", "n_step"),
    [(False, True, 10, 4), (True, False, 1, 2), (True, True, 1, 2)],
)
def test_targets_at_each_kind_of_ending(done, truncated, one_step, n_step):
    batch = play(NStep(1, 0.9), [1], done=done, truncated=truncated)
    assert batch.Rn[0] + batch.In[0] * 10 == one_step
    batch = play(NStep(3, 0.5), [1, 2], done=done, truncated=truncated)
    assert batch.Rn[0] + batch.In[0] * 8 == n_step


@each_tracer
def test_an_action_at_the_final_observation_is_kept(make):
    batch = play(make(), [1, 1], truncated=True, a_next=7, logp_next=0.25)
    assert (batch.A_next.tolist(), batch.logP_next.tolist()) == ([7, 7], [0.25, 0.25])


@each_tracer
@pytest.mark.parametrize("size", [1, 1000])
def test_an_environment_may_reuse_its_array(make, size):
    tracer, s = make(), np.zeros(size)
    tracer.add(s, 0, 1.0, False)
    s += 1
    tracer.add(s, 0, 1.0, False, truncated=True, s_next=s)
    s += 5
    batch = tracer.flush()
    assert sorted(batch.S[:, 0]) == [0, 1] and batch.S_next[:, 0].tolist() == [1, 1]


def test_changing_a_popped_row_does_not_reach_the_next():
    tracer = NStep(1, 0.5)
    tracer.add(np.zeros(1), 0, 1.0, False)
    tracer.add(np.ones(1), 0, 1.0, True)
    tracer.pop().S_next[...] = 9
    assert tracer.pop().S.item() == 1


@each_tracer
def test_vector_rewards_weights_and_positive_log_densities(make):
    tracer = make()
    tracer.add([0, 1.0], 0, np.array([1, 2]), np.True_, logp=np.float32(2.0), w=0)
    row = tracer.pop()
    assert (row.Rn.tolist(), row.logP.item(), row.W.item()) == ([[1, 2]], 2, 0)
    assert [leaf.tolist() for leaf in row.S] == [[0], [1.0]]


def test_extra_info_holds_the_steps_spanned():
    info = play(NStep(2, 0.5, record_extra_info=True), [1, 2, 3], done=True).extra_info
    by_row = {key: np.transpose(steps).tolist() for key, steps in info.items()}
    assert set(info) == {"states", "actions", "rewards", "dones", "log_props", "weights"}
    assert by_row["states"] == [[0, 1, 2], [1, 2, 2], [2, 2, 2]]
    assert by_row["dones"] == [[False, False, True], [False, True, True], [True, True, True]]


@each_tracer
def test_misuse_is_refused_and_loses_nothing(make):
    tracer = make()
    tracer.add(0, 0, 1.0, False)
    with pytest.raises(InsufficientCacheError):
        tracer.pop()
    with pytest.raises(TypeError, match="needs s_next"):
        tracer.add(1, 0, 1.0, False, truncated=True)
    with pytest.raises(ValueError, match="s_next must have the shape"):
        tracer.add(1, 0, 1.0, False, truncated=True, s_next=np.zeros(2))
    with pytest.raises(TypeError, match="done must be a bool"):
        tracer.add(1, 0, False, -1.0)
    tracer.add(1, 0, 1.0, True)
    with pytest.raises(EpisodeDoneError):
        tracer.add(2, 0, 1.0, False)
    assert sorted(tracer.flush().Rn) == [1, 1.5]
    tracer.add(0, 0, 1.0, True)
    tracer.reset()
    assert len(tracer) == 0


@pytest.mark.parametrize(("n", "gamma"), [(0, 0.9), (1.5, 0.9), (1, 1.5), (1, np.nan)])
def test_bad_arguments_fail_at_construction(n, gamma):
    with pytest.raises((TypeError, ValueError), match="must be"):
        NStep(n, gamma)


@pytest.mark.parametrize("call", [bool, NStep.pop, lambda tracer: tracer.add(0, 0, 1.0, False)])
def test_host_calls_under_a_trace_name_the_replacement(call):
    tracer = NStep(1, 0.9)
    with pytest.raises(TraceError, match=r"tracer\.step"):
        jax.eval_shape(lambda: call(tracer))


@each_tracer
def test_a_cut_joins_no_two_episodes(make):
    tracer = make()
    for s in range(3):
        tracer.add(s, 0, 1.0, False)
    tracer._cut_episodes()
    tracer.add(100, 0, 100.0, True)
    batch = tracer.flush()
    rows = zip(batch.S, batch.Rn, batch.In, batch.S_next, strict=True)
    assert sorted(rows) == [(0, 1.5, 0.25, 2), (1, 1, 0.5, 2), (100, 100, 0, 100)]


@each_tracer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_in_mid_episode_goes_on_alike(make, clone):
    tracer = make()
    for s in range(4):
        tracer.add(np.full(300, s), 0, s, False, truncated=s == 3, s_next=np.full(300, 4))
    tracer.pop()
    assert clone(tracer).flush() == tracer.flush()
