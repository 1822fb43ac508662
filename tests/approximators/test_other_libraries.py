"""Networks in Flax Linen, Flax NNX and Equinox, and plain pairs of functions."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import coaxlike as cl
from coaxlike.learners import Learner
from tests.counting import count_compilations
from tests.small import run, tick

nn, nnx, eqx = map(pytest.importorskip, ["flax.linen", "flax.nnx", "equinox"])

ENV = SimpleNamespace(observation_space=Box(-9, 9, (3,)), action_space=Discrete(2))
S = np.random.default_rng(0).normal(1, 1, (8, 3)).astype(np.float32)
BATCH = cl.ops.get_transition_batch(ENV, 8, random_seed=0)
BATCH.S = S

# The same network four times: batch normalisation with a momentum of 1/2, a linear layer, dropout.


class LinenNet(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5, use_bias=False, use_scale=False)(x)
        return nn.Dropout(self.rate, deterministic=not train)(nn.Dense(2, use_bias=False)(x))


class NnxNet(nnx.Module):
    def __init__(self, rngs, rate=0.5):
        self.norm = nnx.BatchNorm(3, momentum=0.5, use_bias=False, use_scale=False, rngs=rngs)
        self.linear = nnx.Linear(3, 2, use_bias=False, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.linear(self.norm(x)))


class EqxNet(eqx.Module):
    norm: eqx.nn.BatchNorm
    linear: eqx.nn.Linear
    dropout: eqx.nn.Dropout

    def __init__(self, key, rate=0.5):
        self.norm = eqx.nn.BatchNorm(3, "batch", channelwise_affine=False, momentum=0.5, mode="ema")
        self.linear = eqx.nn.Linear(3, 2, use_bias=False, key=key)
        self.dropout = eqx.nn.Dropout(rate)

    def __call__(self, x, state, *, key):
        x, state = self.norm(x, state)
        return self.dropout(self.linear(x), key=key), state


def plain_pair(rate=0.5):
    def init(key, x):
        return {"w": jax.random.normal(key, (x.shape[1], 2))}, {"mean": jnp.zeros(3)}

    def apply(params, state, key, x, training):
        if not training:
            return (x - state["mean"]) @ params["w"], state
        y = hk.dropout(key, rate, (x - x.mean(axis=0)) @ params["w"])
        return y, {"mean": (state["mean"] + x.mean(axis=0)) / 2}

    return init, apply


# For each library: the network for a rate of dropout, its matrix, and its running mean.
LIBRARIES = {
    "linen": (
        LinenNet,
        lambda f: f.params["Dense_0"]["kernel"],
        lambda f: f.function_state["batch_stats"]["BatchNorm_0"]["mean"],
    ),
    "nnx": (
        lambda rate: partial(NnxNet, rate=rate),
        lambda f: f.params["linear"]["kernel"],
        lambda f: f.function_state["norm"]["mean"],
    ),
    "equinox": (
        lambda rate: partial(EqxNet, rate=rate),
        lambda f: f.params["linear"]["weight"].mT,
        lambda f: f.function_state["norm"]["ema_state_index"][0],
    ),
    "pair": (plain_pair, lambda f: f.params["w"], lambda f: f.function_state["mean"]),
}
BUILT = {"nnx": lambda key: NnxNet(nnx.Rngs(key)), "equinox": EqxNet}
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


@pytest.fixture(params=LIBRARIES)
def library(request):
    make, matrix, mean = LIBRARIES[request.param]
    # Equinox takes the first batch's mean whole, and the others move half way to it.
    share = 1 if request.param == "equinox" else 0.5
    return SimpleNamespace(
        name=request.param, make=make, func=make(0.5), matrix=matrix, mean=mean, share=share
    )


@pytest.fixture(params=BUILT)
def build(request):
    return BUILT[request.param]


def two_passes(nets, S):
    first, second = nets.q.batch(S), nets.q.batch(S)
    return jnp.mean(first), {}, (first, second, nets.target.batch(S))


def test_dropout_and_statistics_belong_to_a_training_loss(library):
    q = cl.Q(library.func, ENV, random_seed=0)
    first = q.batch(S)
    close(first, S @ library.matrix(q))  # with a mean of 0, a variance of 1, and no dropout
    close(library.mean(q), 0)

    learner = Learner(two_passes, {"q": q}, optax.sgd(0.0), fixed={"target": (target := q.copy())})
    same_rows = np.ones((64, 1), np.float32) * S[:, None]
    passes = [x for _ in range(2) for x in learner.update(same_rows.reshape(-1, 3))[1]]
    masks = np.array([passes[i] == 0 for i in (0, 1, 3, 4)])
    assert len(np.unique(masks, axis=0)) == 4
    assert 0.4 < masks.mean() < 0.6 and 0 < masks[0, :64, 0].sum() < 64  # each row has its own
    close(passes[5][::64], first)
    close(library.mean(q), (1 - (1 - library.share) ** 4) * S.mean(axis=0))
    close(library.mean(target), 0)

    target.soft_update(q, 0.25)
    close(library.mean(target), library.mean(q) / 4)
    with count_compilations() as compilations:
        learner.update(same_rows.reshape(-1, 3))
    assert compilations() == 0


def test_an_ensemble_has_members_of_its_own_and_is_stored(library, tmp_path):
    qs = cl.QEnsemble(library.func, ENV, 3, random_seed=0)
    close(qs.members(S), S @ (before := library.matrix(qs)))
    assert len(np.unique(before, axis=0)) == 3
    agent = cl.Agent(qs=qs, learner=cl.td_learning.QLearning(qs, optimizer=optax.adam(0.1)))
    agent.learner.update(BATCH)
    assert (library.matrix(qs) != before).any(axis=(1, 2)).all()
    close(library.mean(qs), np.tile(library.share * S.mean(axis=0), (3, 1)))

    cl.checkpoint.save(path := tmp_path / "qs.safetensors", qs)
    loaded = cl.checkpoint.load(path, cl.QEnsemble(library.make(0.5), ENV, 3, random_seed=1))
    for other in loaded, cl.utils.loads(cl.utils.dumps(agent)).qs:
        close(other.members(S), qs.members(S))
    chex.assert_trees_all_equal(cl.checkpoint.read(path, "params"), qs.params)


@pytest.mark.slow
def test_a_member_of_a_sweep_equals_the_eager_run(library):
    def make(seed):
        q = cl.Q(library.func, ENV, random_seed=seed)
        return cl.Agent(q=q, learner=cl.td_learning.QLearning(q, optimizer=optax.sgd(0.1)))

    def train(agent):
        return jax.lax.scan(lambda a, _: (a, a.learner.update(BATCH)), agent, length=2)[0]

    swept, agent = jax.jit(jax.vmap(train))(jax.vmap(make)(jnp.arange(2))), make(1)
    for _ in range(2):
        agent.learner.update(BATCH)
    close(library.matrix(swept.q)[1], library.matrix(agent.q))
    assert (library.matrix(swept.q)[0] != library.matrix(agent.q)).all()


@pytest.mark.slow
def test_devices_share_their_statistics(library):
    f = cl.Network(library.func, S, random_seed=0)
    learner = Learner(lambda nets, S: jnp.mean(nets.f(S) ** 2), {"f": f}, axis_name="d")
    mesh = Mesh(np.array(jax.devices("cpu")), ("d",))
    step = jax.shard_map(
        lambda a, S: (a, a.it.update(S)),
        mesh=mesh,
        in_specs=(P(), P("d")),
        out_specs=P(),
        check_vma=library.name != "equinox",  # with the check, JAX has no pmean over a vmap
    )
    agent, _ = jax.jit(step)(cl.Agent(f=f, it=learner), S)
    close(library.mean(agent.f), library.share * S.mean(axis=0))


def test_a_folder_knows_its_network(library, tmp_path):
    def job(rate, end):
        agent = cl.Agent(q=cl.Q(library.make(rate), ENV, random_seed=0), ticks=0)
        return run(tick, agent, end, checkpoint_dir=tmp_path, compiled=False)

    job(0.5, 1), job(0.5, 2)
    with pytest.raises(ValueError, match=r"q\.func\S* was 0.5, and is now 0.25"):
        job(0.25, 3)


@pytest.mark.slow
def test_a_policy_is_exported(library, tmp_path):
    pi = cl.EpsilonGreedy(q := cl.Q(library.func, ENV, random_seed=0))
    cl.training.export_policy(pi, tmp_path / "pi")
    exported = jax.export.deserialize(bytearray((tmp_path / "pi").read_bytes()))
    np.testing.assert_array_equal(exported.call(S), np.argmax(S @ library.matrix(q), axis=1))


def test_a_built_module_gives_its_weights_and_is_left_alone(build):
    module = build(jax.random.key(0))
    structure, leaves = jax.tree.structure(module), jax.tree.leaves(module)
    matrix = module.linear.weight.T if build is EqxNet else module.linear.kernel[...]
    q = cl.Q(module, ENV, random_seed=0)
    close(q.batch(S), S @ matrix)
    cl.td_learning.QLearning(q).update(BATCH)
    assert jax.tree.structure(module) == structure
    assert all(x is y for x, y in zip(jax.tree.leaves(module), leaves, strict=True))
    close(cl.utils.loads(cl.utils.dumps(q)).batch(S), q.batch(S))


def test_a_built_module_is_never_duplicated_unasked(build):
    module, seeds = build(jax.random.key(0)), jnp.arange(2)

    def agent(func, seed):
        return cl.Agent(q=cl.Q(func, ENV, random_seed=seed))

    with pytest.raises(ValueError, match=r"every member of the ensemble .* function that builds"):
        cl.QEnsemble(module, ENV, 2)
    with pytest.raises(ValueError, match="every seed of the sweep"):
        jax.vmap(partial(agent, module))(seeds)
    with pytest.raises(ValueError, match="every seed of the sweep"):
        jax.jit(jax.vmap(lambda seed: agent(build(jax.random.key(0)), seed)))(seeds)
    learner = cl.td_learning.QLearning(q := agent(module, 0).q)
    params = q.params
    with pytest.raises(ValueError, match="no new weights to start again from"):
        cl.plasticity.reset(learner)
    chex.assert_trees_all_equal(q.params, params)


def test_a_learner_refuses_critics_that_are_equal_by_accident(build):
    def twins(*funcs):
        qs = [cl.Q(func, ENV, random_seed=seed) for seed, func in enumerate(funcs)]
        cl.td_learning.ClippedDoubleQLearning(qs[0], q_targ_list=[q.copy() for q in qs])
        return qs

    module, same, other = (build(jax.random.key(seed)) for seed in (0, 0, 1))
    for second in module, same:
        with pytest.raises(ValueError, match=r"q and q_targ_list\[1\] have the same weights"):
            twins(module, second)
    twins(module, other)
    chex.assert_trees_all_equal(*(q.params for q in twins(module, lambda key: module)))


@pytest.mark.slow
def test_a_reset_draws_new_weights_and_restarts_the_statistics(library):
    q = cl.Q(library.func, ENV, random_seed=0)
    learner, first = cl.td_learning.QLearning(q, q_targ=q.copy()), library.matrix(q)
    learner.update(BATCH)
    cl.plasticity.reset(learner)
    assert abs(library.matrix(q) - first).max() > 0.1
    close(library.mean(q), 0)
    close(learner.q_targ.batch(S), S @ library.matrix(q))


MLPS = {
    "linen": nn.Sequential([nn.Dense(4), nn.relu, nn.Dense(2)]),
    "nnx": lambda rngs: nnx.Sequential(
        nnx.Linear(3, 4, rngs=rngs), nnx.relu, nnx.Linear(4, 2, rngs=rngs)
    ),
    "equinox": lambda key: eqx.nn.MLP(3, 2, 4, 1, key=key),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MLPS)
def test_a_silent_unit_is_recycled(name):
    q = cl.Q(MLPS[name], ENV, random_seed=0)
    bias = jnp.array([9, 9, -1e3, 9])
    q.params = jax.tree.map(lambda x: bias if x.shape == (4,) else x, q.params)
    values = q.batch(S)
    [mask] = cl.plasticity.recycle(cl.td_learning.QLearning(q), q, S).values()
    assert mask.tolist() == [False, False, True, False]
    close(q.batch(S), values)
    assert min(x.min() for x in jax.tree.leaves(q.params)) > -9


@pytest.mark.slow
def test_a_module_that_is_built_in_a_sweep_leaves_no_tracer(build):
    def make(seed):
        return cl.Agent(q=cl.Q(build(jax.random.key(seed)), ENV, random_seed=seed))

    agents = cl.utils.loads(cl.utils.dumps(jax.vmap(make)(jnp.arange(2))))
    Q = jax.vmap(lambda agent: agent.q.batch(S))(agents)
    close(Q[1], make(1).q.batch(S))
    assert (Q[0] != Q[1]).all()


class LinenMemory(nn.Module):
    @nn.compact
    def __call__(self, x, hidden):
        hidden, x = nn.GRUCell(2)(hidden, x)
        return x, hidden


class NnxMemory(nnx.Module):
    def __init__(self, rngs):
        self.cell = nnx.GRUCell(3, 2, rngs=rngs)

    def __call__(self, x, carry):
        return self.cell(carry, x)[::-1]


class EqxMemory(eqx.Module):
    cell: eqx.nn.GRUCell

    def __init__(self, key):
        self.cell = eqx.nn.GRUCell(3, 2, key=key)

    def __call__(self, x, state):  # this is the carry, since no layer is stateful
        return (self.cell(x, state),) * 2


@pytest.mark.parametrize("func", [LinenMemory(), NnxMemory, EqxMemory], ids=["linen", "nnx", "eqx"])
def test_replay_gives_what_acting_gave(func):
    q = cl.RecurrentQ(func, ENV, lambda n: jnp.zeros((n, 2)), random_seed=0)
    X, starts = np.stack([S[:1]] * 3), np.array([[True], [False], [True]])
    acted = np.stack([q.step(x, start) for x, start in zip(X, starts, strict=True)])
    close(q.unroll(X, starts).output, acted)
    assert (acted[0] == acted[2]).all() and (acted[0] != acted[1]).all()


class EqxCritic(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, key):
        self.mlp = eqx.nn.MLP(5, "scalar", 4, 1, key=key)

    def __call__(self, state, action):
        return self.mlp(jnp.concatenate([state, action]))


def test_the_number_of_inputs_gives_the_type():
    module = EqxCritic(jax.random.key(0))
    q = cl.utils.loads(cl.utils.dumps(cl.Q(module, ENV)))
    assert q.modeltype == 1
    close(q(S[0]), [module(S[0], action) for action in jnp.eye(2)])
    assert cl.Q(nn.Sequential([nn.Dense(2)]), ENV).modeltype == 2
    with pytest.raises(TypeError, match=r"func\(S, carry, is_training\), got func\(carry"):
        cl.RecurrentV(nn.GRUCell(3), ENV, lambda n: jnp.zeros((n, 3)))


def test_an_equinox_module_gets_one_row_whatever_the_leading_axes():
    module = eqx.nn.Linear(3, 2, key=jax.random.key(0))
    f, X = cl.Network(module, S), S[:6].reshape(2, 3, 3)  # a product over the wrong axis would fit
    close(f(X), X @ module.weight.T + module.bias)
    with pytest.raises(ValueError, match="one row at a time"):
        f(S[0])


def test_equinox_state_can_come_beside_its_module():
    module, state = eqx.nn.make_with_state(EqxNet)(jax.random.key(0))
    call = jax.vmap(partial(module, key=jax.random.key(1)), (0, None), (0, None), "batch")
    f = cl.Network((module, call(S, state)[1]), S)
    close(f(S), (S - S.mean(axis=0)) / S.std(axis=0) @ module.linear.weight.T)
    with pytest.raises(TypeError, match=r"Give the pair \(module, state\)"):
        cl.Network(module, S)


class NnxNoisy(nnx.Module):
    def __init__(self, rngs):
        self.rngs, self.scale = rngs, nnx.Param(1.0)
        self.offset = jnp.ones(3)

    def __call__(self, x):
        return self.scale[...] * self.rngs.normal(x.shape) + self.offset


class LinenNoisy(nn.Module):
    def __call__(self, x):
        return jax.random.normal(self.make_rng("noise"), x.shape)


@pytest.mark.parametrize("func", [NnxNoisy, LinenNoisy()], ids=["nnx", "linen"])
def test_noise_is_new_in_each_call_and_only_parameters_are_weights(func):
    f = cl.Network(func, S, random_seed=0)
    assert (f(S) != f(S)).all()
    assert list(f.params) == ["scale"] * (func is NnxNoisy)


def test_a_sequence_of_nnx_layers_follows_the_mode():
    def build(rngs):
        return nnx.Sequential(nnx.Linear(3, 9, rngs=rngs), nnx.sigmoid, nnx.Dropout(0.5))

    f = cl.Network(build, S, random_seed=0)
    assert (f(S) > 0).all() and (f(S, is_training=True) == 0).any()
    nnx.update(module := build(nnx.Rngs(0)), f.params)
    module.eval()
    close(module(S), f(S))


def test_a_linen_module_can_have_its_mode_as_a_field():
    class Net(nn.Module):
        train: bool = True

        def __call__(self, x):
            return x * self.train

    f = cl.Network(Net(), S)
    close([f(S), f(S, is_training=True)], [0 * S, S])


def test_the_mode_reaches_a_linen_module_under_its_own_vmap():
    class Net(nn.Module):
        def __call__(self, x, train=True):
            return x * train

    f = cl.Network(nn.vmap(Net, in_axes=None, axis_size=2)(), S)
    close([f(S), f(S, is_training=True)], [[0 * S] * 2, [S] * 2])


@pytest.mark.slow
def test_pairs_of_other_forms():
    def func(S, is_training=True):
        return hk.Linear(2)(S) * (1 + is_training)

    close(*(cl.Q(f, ENV, random_seed=0).batch(S) for f in (func, hk.transform(func))))
    module = LinenNet()
    assert list(cl.Q((module.init, module.apply), ENV).function_state) == ["batch_stats"]

    q = cl.Q((lambda key: jnp.ones(3), lambda w, state, action: state @ w * action[:, 1]), ENV)
    close(q.batch(S), S.sum(axis=1)[:, None] * np.arange(2))
    cl.td_learning.QLearning(q).update(BATCH)
    assert (q.params != 1).all()


def test_a_haiku_function_of_a_key_is_no_constructor():
    def func(key):
        return hk.get_parameter("w", (), init=jnp.ones) * jax.random.normal(key)

    key = jax.random.PRNGKey(3)
    close(cl.Network(func, key)(key), jax.random.normal(key))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: LinenNet, "the class LinenNet: give an instance"),
        (lambda: nnx.Linear, r"lambda rngs: Linear\(\.\.\., rngs=rngs\)"),
        (lambda: eqx.nn.Linear, r"lambda key: Linear\(\.\.\., key=key\)"),
        (lambda: lambda k: EqxNet(k), "name its argument rngs or key"),
        (lambda: lambda key: EqxNet(key, size=3), "called as the constructor"),
        (lambda: lambda key: eqx.nn.Linear(4, 2, key=key), "one row of a batch"),
        (lambda: nn.Dense(2).bind({}), "bound to variables"),
        (lambda: (lambda key: 1.0, plain_pair()[1]), r"init must return \(params, state\)"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(TypeError, match=message):
        cl.Q(make(), ENV)


@pytest.mark.slow
def test_a_dump_holds_modules_that_no_other_process_could_import(tmp_path):
    class Linen(nn.Module):
        @nn.compact
        def __call__(self, x):
            return 2 * x

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.w = nnx.Param(3.0)

        def __call__(self, x):
            return self.w[...] * x

    class Eqx(eqx.Module):
        w: jax.Array
        power: int = eqx.field(static=True, default=2)

        def __call__(self, x):
            return self.w**self.power * x

    funcs = Linen(), Nnx, lambda key: Eqx(jnp.array(2.0))
    cl.utils.dump([cl.Network(func, S) for func in funcs], tmp_path / "dump")
    program = """
import sys, coaxlike, numpy as np
assert [f(np.ones((1, 3)))[0, 0] for f in coaxlike.utils.load(sys.argv[1])] == [2, 3, 4]
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "dump"], check=True)


@pytest.mark.slow
def test_haiku_needs_no_other_library():
    program = """
import sys
sys.modules["flax"] = sys.modules["equinox"] = None  # importing either now fails
import coaxlike, haiku as hk, numpy as np
coaxlike.Network(lambda x: hk.Linear(1)(x), np.ones((1, 1)))(np.ones((1, 1)))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
