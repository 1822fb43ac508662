"""Components, compiled methods and the Agent, with parts that know no RL."""

import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from coaxlike import Agent
from coaxlike._base.checks import require
from coaxlike._rows.storage import Storage
from coaxlike.core import Component, Number, State, compiled
from coaxlike.core.methods import donating
from coaxlike.core.packing import Weights
from coaxlike.errors import TraceError
from tests.counting import count_compilations, count_dispatches


class Sum(Component):
    total = State()
    rate = Number(0, 10)

    def __init__(self, rate=1.0, shape=abs):
        self.total, self.rate, self.shape = jnp.zeros(()), rate, shape

    @compiled
    def add(self, x):
        require(x < 100, ValueError, "x is too large: {got}", x)
        self.total = self.total + self.rate * self.shape(x)
        return self.total

    @compiled
    def read(self):
        return self.total


class Both(Component):
    def __init__(self, parts):
        self.parts = parts

    @compiled
    def add(self, x):
        for part in jax.tree.leaves(self.parts):
            part.add(x)


def shared_agent(rate=1.0):
    inner = Sum(rate)
    return Agent(inner=inner, outer=Both({"list": [inner, Sum(2.0)]}))


def step(agent, x):
    agent.outer.add(x)
    return agent, agent.inner.total


def test_sharing_survives_every_transform():
    def one(agent):
        return step(agent, 3.0)[0]

    mesh = Mesh(np.array(jax.devices("cpu")[:1]), ("d",))
    sharded = jax.shard_map(one, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec())
    results = [
        jax.jit(one)(shared_agent()),
        jax.lax.scan(step, shared_agent(), jnp.array([1.0, 2.0]))[0],
        jax.lax.cond(True, one, lambda agent: agent, shared_agent()),
        jax.vmap(lambda rate: one(shared_agent(rate)))(jnp.ones(1)),
        sharded(shared_agent()),
        pickle.loads(pickle.dumps(one(shared_agent()))),
        copy.deepcopy(one(shared_agent())),
    ]
    for agent in results:
        assert agent.outer.parts["list"][0] is agent.inner
        assert agent.inner.total == 3 and agent.outer.parts["list"][1].total == 6


def test_a_transform_leaves_the_agent_it_was_given_alone():
    agent = shared_agent()
    after, _ = jax.jit(step)(agent, 3.0)
    assert (agent.inner.total, after.inner.total) == (0, 3)


def test_leaves_have_readable_paths():
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(shared_agent())]
    other = ".outer.parts['list'][1]"
    assert paths == [".inner.rate", ".inner.total", f"{other}.rate", f"{other}.total"]


def test_an_eager_call_is_one_dispatch():
    agent = shared_agent()
    agent.outer.add(1.0)
    with count_dispatches() as count:
        agent.outer.add(1.0)
    assert count() == 1


def test_numbers_of_any_type_compile_nothing():
    part = Sum()
    part.add(1.0)
    rates = [1, np.float64(2), np.int8(3), jnp.float32(0.5), np.array(0.25)]
    with count_compilations() as count:
        for part.rate in rates:
            part.add(1.0)
    assert count() == 0 and part.total == 7.75


@pytest.mark.parametrize(
    ("bad", "error"),
    [(-1, ValueError), (np.nan, ValueError), ("1", TypeError), ([1, 2], TypeError)],
)
def test_a_bad_number_is_refused(bad, error):
    part = Sum(3)
    with pytest.raises(error, match=r"Sum\.rate"):
        part.rate = bad
    assert part.rate == 3


def test_a_new_static_value_takes_effect():
    part = Sum()
    part.add(3.0)
    part.shape = jnp.square
    assert part.add(3.0) == 12


def test_a_child_added_to_a_list_in_place_takes_effect():
    both = Both([])
    both.add(1.0)
    for _ in range(2):
        both.parts.append(Sum())
        both.add(1.0)
    assert [part.total for part in both.parts] == [2, 1]


def test_the_compile_cache_keeps_no_agent_alive():
    agent = shared_agent()
    agent.outer.add(1.0)
    agent.repeat(lambda agent: agent.inner.add(1.0), 2)
    alive = [weakref.ref(x) for x in (agent, agent.inner, agent.inner.total)]
    del agent
    gc.collect()
    assert [ref() for ref in alive] == [None] * 3


def test_a_failed_check_changes_nothing():
    agent = shared_agent()
    with pytest.raises(ValueError, match="too large: 200"):
        agent.outer.add(200.0)
    with pytest.raises(ValueError, match="too large: 200"):
        agent.for_each(lambda agent, x: agent.outer.add(x), np.array([1.0, 200.0, 1.0]))
    assert agent.inner.total == 0


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_changing_a_closed_over_component_is_refused(transform):
    part = Sum()
    with pytest.raises(TraceError, match=r"Sum\.total.*coaxlike\.Agent"):
        transform(part.add)(jnp.ones(()))
    assert part.total == 0
    transform(lambda x: x * part.read())(jnp.ones(()))  # reading is fine


def test_changing_a_component_under_a_nested_transform_is_refused():
    with pytest.raises(TraceError, match="batched method"):
        jax.jit(lambda agent: jax.vmap(agent.inner.add)(jnp.ones(2)))(shared_agent())


def test_a_component_that_leaked_from_a_transform_is_refused():
    leaked = []
    jax.jit(lambda: leaked.append(Sum()))()
    with pytest.raises(TraceError, match="has ended"):
        leaked[0].rate = 2


def test_a_tracer_in_a_static_attribute_is_refused():
    with pytest.raises(TraceError, match=r"Sum\.shape.*State"):
        jax.jit(lambda x: Agent(part=Sum(shape=x)))(1.0)


def test_when_runs_or_skips_in_both_modes():
    def maybe(agent, t):
        inner = agent.inner
        outcome = agent.when(t % 2 == 1, lambda agent: agent.inner.add(t * 1.0))
        assert agent.inner is inner
        return agent, outcome

    eager = shared_agent()
    outcomes = [tuple(maybe(eager, t)[1]) for t in range(4)]
    assert outcomes == [(None, False), (1, True), (None, False), (4, True)]
    scanned, outcome = jax.lax.scan(maybe, shared_agent(), jnp.arange(4))
    assert outcome.value.tolist() == [0, 1, 0, 4] and outcome.ran.tolist() == [0, 1, 0, 1]
    assert scanned.inner.total == eager.inner.total == 4


def test_when_refuses_a_static_change():
    def swap(agent):
        agent.inner.shape = jnp.square

    with pytest.raises(TraceError, match=r"Sum\.shape.*Agent\.when"):
        jax.jit(lambda agent, go: agent.when(go, swap))(shared_agent(), True)


def test_a_check_inside_when_fires_in_an_eager_loop_only_if_the_branch_ran():
    def add_if_odd(agent, x):
        agent.when(x % 2 == 1, lambda agent: agent.inner.add(x))

    agent = shared_agent()
    agent.for_each(add_if_odd, np.array([1.0, 200.0]))
    with pytest.raises(ValueError, match="201"):
        agent.for_each(add_if_odd, np.array([1.0, 201.0]))
    assert agent.inner.total == 1


def test_repeat_is_one_dispatch_even_of_a_fresh_lambda():
    agent = shared_agent()

    def three_times(x):
        return agent.repeat(lambda agent: agent.inner.add(x), 3)

    assert three_times(1.0).tolist() == [1, 2, 3]
    with count_compilations() as compilations, count_dispatches() as dispatches:
        three_times(1.0)
    assert (compilations(), dispatches()) == (0, 1)
    assert three_times(2.0).tolist() == [8, 10, 12]


def test_the_program_of_repeat_does_not_grow_with_its_length():
    def size(times):
        def run(agent):
            return agent.repeat(lambda agent: agent.inner.add(1.0), times)

        return len(str(jax.make_jaxpr(run)(shared_agent())).splitlines())

    assert size(10) == size(1001) and size(16) == size(1000)  # the last two are unrolled by 8


def test_parts_that_are_arrays_are_traced_and_others_are_static():
    agent = Agent(count=np.int32(1), pair=(1.0, np.ones(2)), name="run", act=jnp.tanh)
    assert len(jax.tree.leaves(agent)) == 3
    assert jax.jit(lambda agent: agent)(agent).name == "run"
    with pytest.raises(TypeError, match="mixes arrays"):
        agent.bad = [np.ones(2), "text"]
    with pytest.raises(ValueError, match="when"):
        Agent(when=1)
    with pytest.raises(AttributeError, match="act, count, name, pair"):
        _ = agent.missing


class Log(Component):
    rows = Storage()

    def __init__(self):
        self.rows = jnp.zeros(4)

    @donating
    def write(self, i):
        self.rows = self.rows.at[i].set(1)


def test_a_snapshot_survives_a_donating_write():
    agent = Agent(log=Log())
    agent.log.write(0)
    snapshot = jax.tree.map(lambda x: x, agent)
    agent.log.write(1)
    agent.log.write(2)
    snapshot.log.write(3)
    assert snapshot.log.rows.tolist() == [1, 0, 0, 1] and agent.log.rows.tolist() == [1, 1, 1, 0]


class Net(Component):
    params = Weights()

    def __init__(self):
        self.params = {"a": {"w": jnp.ones((2, 3))}, "n": jnp.int32(1), "big": jnp.ones(10_000)}

    @compiled
    def double(self):
        self.params = jax.tree.map(lambda x: 2 * x, self.params)


def test_packed_weights_read_as_the_tree_that_they_are():
    net = Net()
    net.double()
    held = net.params
    assert net.params is held
    net.double()
    assert held["a"]["w"].tolist() == [[2] * 3] * 2 and held["n"].dtype == jnp.int32
    assert [x.max() for x in jax.tree.leaves(net.params)] == [4, 4, 4]


def test_an_edit_of_packed_weights_in_place_takes_effect():
    net = Net()
    net.double()
    net.params["a"]["w"] = jnp.full((2, 3), 5.0)
    net.double()
    assert net.params["a"]["w"][0, 0] == 10


def test_weights_of_another_form_are_refused():
    net = Net()
    net.double()
    with pytest.raises(TypeError, match="structure"):
        net.params = {}
    with pytest.raises(TypeError, match=r"\['big'\] must have shape \(10000,\), got \(3,\)"):
        net.params = {**net.params, "big": np.ones(3)}
