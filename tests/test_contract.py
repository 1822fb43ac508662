"""The contract of every component that holds arrays. A new component adds a case to CASES."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike import envs, normalizers, regularizers, td_learning
from coaxlike import policy_objectives as objectives
from coaxlike.core import Component
from coaxlike.experience_replay import (
    Hindsight,
    PrioritizedReplayBuffer,
    SequenceBuffer,
    SimpleReplayBuffer,
)
from coaxlike.model_updaters import ModelUpdater
from coaxlike.objects import find_instances
from coaxlike.reward_tracing import NStep
from tests.counting import count_compilations, count_dispatches
from tests.envs.teams import games

DISCRETE, BOX = envs.make("MountainCar-v0", 4, seed=0), envs.make("Pendulum-v1", 4, seed=0)
BATCH, BOX_BATCH = (cl.ops.get_transition_batch(env, 4, random_seed=0) for env in (DISCRETE, BOX))
BATCH.In = BOX_BATCH.In = np.array([0.9, 0.9, 0.0, 0.9])
STEPS = cl.reward_tracing.TransitionBatch(
    *BATCH[:-1], {"states": (BATCH.S, BATCH.S_next), "dones": (BATCH.In == 0, BATCH.In == 0)}
)
SGD = optax.sgd(0.1, momentum=0.5)


def per_action(S, is_training):
    X = hk.BatchNorm(True, True, 0.9)(hk.Linear(3)(S), is_training)
    return hk.dropout(hk.next_rng_key(), 0.25, X) if is_training else X


def make_q(seed):
    return cl.Q(per_action, DISCRETE, random_seed=seed)


def make_v(seed):
    return cl.V(lambda S, is_training: hk.Linear(1)(S).ravel(), DISCRETE, random_seed=seed)


def make_pi(seed):
    return cl.Policy(lambda S, is_training: {"logits": hk.Linear(3)(S)}, DISCRETE, random_seed=seed)


def normal(X, size):
    return {"mu": hk.Linear(size)(X), "logvar": hk.Linear(size)(X) / 4}


def bins(S, A, is_training):
    return {"logits": hk.Linear(5)(jnp.hstack([S, A]))}


def actor_and_critics(seed):
    def critic(S, A, is_training):
        return hk.Linear(1)(jnp.hstack([S, A])).ravel()

    dist = cl.proba_dists.SquashedNormalDist(BOX.action_space)
    pi = cl.Policy(lambda S, is_training: normal(S, 1), BOX, proba_dist=dist, random_seed=seed)
    return pi, [cl.Q(critic, BOX, random_seed=seed + i) for i in (1, 2)]


def td3(seed):
    pi, qs = actor_and_critics(seed)
    noise, targets = cl.noise.GaussianNoise(BOX, random_seed=seed), [q.copy() for q in qs]
    return td_learning.ClippedDoubleQLearning(qs[0], [pi], targets, SGD, target_noise=noise)


def sac(seed):
    pi, qs = actor_and_critics(seed)
    return td_learning.SoftClippedDoubleQLearning(qs[0], [pi], qs, SGD, temperature=0.2)


def with_policy(learner):
    def make(seed):
        q = make_q(seed)
        return learner(q, cl.EpsilonGreedy(q), q.copy(), SGD)

    return make


def regularized(make_regularizer):
    def make(seed):
        regularizer = make_regularizer(make_pi(seed))
        return td_learning.SimpleTD(make_v(seed), optimizer=SGD, policy_regularizer=regularizer)

    return make


def successor_q(seed):
    p = cl.TransitionModel(lambda S, A, is_training: hk.Linear(2)(A), DISCRETE, random_seed=seed)
    r = cl.RewardFunction(per_action, DISCRETE, random_seed=seed)
    return cl.SuccessorStateQ(make_v(seed), p, r)


def model_updater(seed):
    model = cl.StochasticTransitionModel(
        lambda S, A, is_training: normal(A, 2), DISCRETE, random_seed=seed
    )
    return ModelUpdater(model, SGD, regularizer=regularizers.EntropyRegularizer(model))


def own_loss(nets, batch):
    (dist_params, V), (_, V_next) = nets.model(batch.S), nets.target(batch.S_next)
    errors = cl.ops.td_error(cl.ops.td_target(batch.Rn, nets.gamma * batch.In, V_next), V)
    return (errors**2 - nets.pi.log_proba(dist_params, batch.A)).mean(), {"V": V}, errors


def shared_torso(seed):
    def func(S, is_training):
        X = per_action(S, is_training)
        return {"logits": X}, X.sum(axis=1)

    model = cl.Network(func, BATCH.S, random_seed=seed)
    fixed = {
        "target": model.copy(),
        "pi": cl.NetworkPolicy(model, DISCRETE, output=0),
        "gamma": 1.0,
    }
    return cl.learners.Learner(own_loss, {"model": model}, optax.sgd(0.01), fixed=fixed)


def multiplier(seed):
    def loss(nets, batch):
        return nets.it.value * (nets.limit - nets.v.batch(batch.S).mean())

    fixed = {"v": make_v(seed), "limit": 1.0}
    return cl.learners.Learner(loss, {"it": cl.Parameter(2, positive=True)}, SGD, fixed=fixed)


def redq(seed):
    qs = cl.QEnsemble(per_action, DISCRETE, 3, random_seed=seed)
    return td_learning.QLearning(qs, None, qs.copy(reduction=cl.reductions.Minimum(2)), SGD)


def tqc(seed):
    def func(S, A, is_training):
        fractions = cl.ops.quantiles(len(S), 5)
        return {"values": bins(S, A, False)["logits"], "quantile_fractions": fractions}

    pi, reduction = actor_and_critics(seed)[0], cl.reductions.TruncatedQuantiles(1)
    qs = cl.StochasticQEnsemble(func, BOX, 2, num_bins=5, reduction=reduction, random_seed=seed)
    return objectives.SoftPG(
        pi, qs, SGD, temperature=regularizers.Temperature(pi), train_temperature=True
    )


def with_memory(seed):
    def cell(output):
        def func(S, carry, is_training):
            carry = jnp.tanh(hk.Linear(3)(jnp.hstack([S, carry])))
            return output(carry), carry

        return func, DISCRETE, lambda n: jnp.zeros((n, 3))

    q = cl.RecurrentQ(*cell(lambda X: X), random_seed=seed)
    v = cl.RecurrentV(*cell(lambda X: X[:, 0]), random_seed=seed)
    pi = cl.RecurrentPolicy(*cell(lambda X: {"logits": X}), random_seed=seed)
    return cl.Agent(pi=pi, greedy=cl.EpsilonGreedy(q), v=v)


def controller(seed):
    def plan(nets, key, S, carry, greedy):
        scores = carry + nets.q.batch(S) + nets.sigma * jax.random.normal(key, carry.shape)
        return scores.argmax(axis=1), scores / 2, {"scores": scores}

    networks = {"q": make_q(seed), "sigma": 1.0}
    return cl.Controller(plan, networks, DISCRETE, initial_carry=lambda n: jnp.zeros((n, 3)))


def rules_search(seed):
    def predict(nets, S):
        return (Q := nets.q.batch(S["observation"])), Q.max(axis=1)

    env = envs.with_state(envs.with_openings(envs.make("MountainCar-v0", 4, seed=seed), 2))
    pi = cl.search.RulesSearch(predict, {"q": make_q(seed)}, env, num_simulations=3, gamma=0.9)
    return cl.Agent(env=env, pi=pi)


def model_search(seed):
    functions = (
        lambda nets, S: S,
        lambda nets, key, S, A: (S + A[:, None], S[:, 0]),
        lambda nets, S: (Q := nets.q.batch(S), Q.max(axis=1)),
    )
    options = {"num_simulations": 3, "gamma": 0.9, "method": cl.search.PUCT()}
    return cl.search.ModelSearch(*functions, {"q": make_q(seed)}, DISCRETE, **options)


def remember(parts):
    starts = BATCH.In == 0
    unrolled = parts.v.unroll(BATCH.S[None], starts[None], parts.v.carry, S_next=BATCH.S_next[None])
    parts.v.carry = unrolled.carry
    return parts.pi.act(BATCH.S, starts), parts.greedy.act(BATCH.S, starts), unrolled.next_output


def with_layers(seed):
    def core():
        return cl.layers.GTrXL(4, 2, num_heads=2)

    def func(S, carry, is_training):
        X, carry = core()(cl.layers.BatchRenorm(warm_up=1)(S, is_training), carry)
        X = cl.layers.NoisyLinear(3)(cl.layers.SimbaBlock(expansion=1)(X))
        return ({"logits": X}, X.sum(axis=1)), carry

    def loss(nets, batch):
        dist_params, V = nets.pi.unroll(batch.S[None], batch.In[None] == 0, nets.pi.carry).output
        return (V**2 - nets.pi.log_proba(dist_params, batch.A[None])).mean()

    initial = lambda n: core().initial_state(n)  # noqa: E731
    pi = cl.RecurrentPolicy(func, DISCRETE, initial, output=0, random_seed=seed)
    return cl.Agent(pi=pi, learner=cl.learners.Learner(loss, {"pi": pi}, optax.sgd(0.001)))


def act_and_learn(parts):
    return parts.pi.act(BATCH.S, BATCH.In == 0), parts.learner.update(BATCH)


def add_and_sample(buffer):
    buffer.add(BATCH)
    return buffer.sample(3)


def prioritize(buffer):
    batch = add_and_sample(buffer)
    buffer.update(batch.idx, batch.Rn)
    return buffer.sample(8)


def with_env(make_part):
    def make(seed):
        env = envs.make("Pendulum-v1", 4, seed=seed, max_episode_steps=2)
        return cl.Agent(env=env, it=make_part(env))

    return make


def trace(parts):
    S, A = parts.env.observation, BOX_BATCH.A
    return parts.it.step(S, A, BOX_BATCH.logP, parts.env.step(A))


def replay_sequences(parts):
    S, A = parts.env.observation, BOX_BATCH.A
    parts.it.add(S, A, parts.env.step(A), extras=BOX_BATCH.Rn)
    steps = parts.it.sample_sequences(8, 1)
    parts.it.update(steps.idx, steps.idx)
    return steps


def scale_by_percentiles(parts):
    parts.it.update(R := parts.env.step(BOX_BATCH.A).R)
    return parts.it.normalize(R)


def with_goals(seed):
    env = envs.make("BitFlipping-v0", 4, seed=seed, num_bits=3, max_episode_steps=1)
    hindsight = Hindsight(env.dynamics.compute_reward, env.dynamics.compute_terminated)
    return cl.Agent(env=env, buffer=SequenceBuffer(16, seed).allocate(env), it=hindsight)


def replay_goals(parts):
    parts.buffer.add(parts.env.observation, BATCH.A, parts.env.step(BATCH.A))
    return parts.buffer.sample(8, hindsight=parts.it)


TEAM = envs.make(games.Relay(), 2, seed=0)


def team(seed):
    agents = envs.each_agent(TEAM)
    q = cl.Q(games.values, agents, random_seed=seed)
    memory = cl.RecurrentQ(games.counting_values, agents, games.counts, random_seed=seed)
    return cl.Team([cl.EpsilonGreedy(q), cl.EpsilonGreedy(memory)])


class Case(NamedTuple):
    make: Callable  # from a seed to a component
    use: Callable  # one round of its work
    number: str | None = None  # the path to a number that shapes the result
    dispatches: int = 1


def update(batch=BATCH):
    return lambda learner: learner.update(batch)


def ascend(learner):
    return learner.update(BATCH, BATCH.Rn)


def act(pi):
    return pi.act(BATCH.S)


def soft_update(pair):
    pair.a.soft_update(pair.b, 0.25)


CASES = {
    "soft_update": Case(lambda s: cl.Agent(a=make_q(s), b=make_q(s + 1)), soft_update),
    "Policy": Case(make_pi, act),
    "EpsilonGreedy": Case(lambda s: cl.EpsilonGreedy(make_q(s)), act, "epsilon"),
    "BoltzmannPolicy": Case(lambda s: cl.BoltzmannPolicy(make_q(s), 1), act, "temperature"),
    "RandomPolicy": Case(lambda s: cl.RandomPolicy(BOX, s), act),
    "Controller": Case(controller, lambda pi: pi.act(BATCH.S, BATCH.In == 0), "networks.sigma"),
    "RulesSearch": Case(
        rules_search, lambda x: x.pi.act(x.env.observation), "pi.method.value_scale"
    ),
    "ModelSearch": Case(model_search, act, "gamma"),
    "SuccessorStateQ": Case(successor_q, lambda q: q.batch(BATCH.S), "gamma"),
    "StochasticV": Case(
        lambda s: cl.StochasticV(
            lambda S, is_training: bins(S, S, False), DISCRETE, (0, 1), 5, random_seed=s
        ),
        lambda v: v.batch(BATCH.S, True),
    ),
    "SimpleTD": Case(
        regularized(regularizers.KLDivRegularizer), update(), "policy_regularizer.beta"
    ),
    "NStepEntropyRegularizer": Case(
        regularized(lambda pi: regularizers.NStepEntropyRegularizer(pi, [0, 1], 0.1)),
        update(STEPS),
        "policy_regularizer.gamma",
    ),
    "Sarsa": Case(lambda s: td_learning.Sarsa(make_q(s), optimizer=SGD), update()),
    "ExpectedSarsa": Case(with_policy(td_learning.ExpectedSarsa), update(), "pi_targ.epsilon"),
    "QLearning": Case(lambda s: td_learning.QLearning(make_q(s), optimizer=SGD), update()),
    "DoubleQLearning": Case(
        lambda s: td_learning.DoubleQLearning(
            cl.StochasticQ(bins, DISCRETE, (-2, 2), 5, random_seed=s), optimizer=SGD
        ),
        update(),
    ),
    "SoftQLearning": Case(
        lambda s: td_learning.SoftQLearning(make_q(s), optimizer=SGD), update(), "temperature"
    ),
    "ClippedDoubleQLearning": Case(td3, update(BOX_BATCH), "target_noise.sigma"),
    "SoftClippedDoubleQLearning": Case(sac, update(BOX_BATCH), "temperature"),
    "Learner": Case(shared_torso, update(), "fixed.gamma"),
    "Parameter": Case(multiplier, update(), "fixed.limit"),
    "QEnsemble": Case(redq, update()),
    "StochasticQEnsemble": Case(tqc, update(BOX_BATCH), "temperature.target_entropy"),
    "Recurrent": Case(with_memory, remember, "greedy.epsilon", dispatches=3),
    "layers": Case(with_layers, act_and_learn, dispatches=2),
    "VanillaPG": Case(lambda s: objectives.VanillaPG(make_pi(s), SGD), ascend),
    "PPOClip": Case(lambda s: objectives.PPOClip(make_pi(s), SGD, epsilon=0), ascend, "epsilon"),
    "DeterministicPG": Case(lambda s: objectives.DeterministicPG(make_pi(s), make_q(s)), ascend),
    "SoftPG": Case(
        lambda s: objectives.SoftPG(*actor_and_critics(s), SGD, temperature=0.2),
        update(BOX_BATCH),
        "temperature",
    ),
    "Temperature": Case(lambda s: regularizers.Temperature(make_pi(s)), update(), "target_entropy"),
    "ModelUpdater": Case(model_updater, update(), "regularizer.beta"),
    "StochasticRewardFunction": Case(
        lambda s: ModelUpdater(
            cl.StochasticRewardFunction(bins, DISCRETE, (-2, 2), 5, random_seed=s), SGD
        ),
        update(),
    ),
    "GaussianNoise": Case(
        lambda s: cl.noise.GaussianNoise(BOX, random_seed=s), lambda n: n(BOX_BATCH.A), "sigma"
    ),
    "OrnsteinUhlenbeckNoise": Case(
        lambda s: cl.utils.OrnsteinUhlenbeckNoise(random_seed=s).allocate(BOX),
        lambda noise: noise(BOX_BATCH.A),
        "theta",
    ),
    "SimpleReplayBuffer": Case(
        lambda s: SimpleReplayBuffer(10, s).allocate(DISCRETE), add_and_sample, dispatches=2
    ),
    "PrioritizedReplayBuffer": Case(
        lambda s: PrioritizedReplayBuffer(10, random_seed=s).allocate(DISCRETE),
        prioritize,
        "beta",
        dispatches=4,
    ),
    "NStep": Case(with_env(lambda env: NStep(2, 0.9).allocate(env)), trace, "it.gamma", 2),
    "ObservationNormalizer": Case(
        with_env(normalizers.ObservationNormalizer),
        lambda parts: parts.it(parts.env.step(BOX_BATCH.A).S_next),
        dispatches=2,
    ),
    "RewardNormalizer": Case(
        with_env(lambda env: normalizers.RewardNormalizer(env, 0.9)),
        lambda parts: parts.it(parts.env.step(BOX_BATCH.A)),
        "it.gamma",
        dispatches=2,
    ),
    "PercentileNormalizer": Case(
        with_env(lambda env: normalizers.PercentileNormalizer(min_scale=0.01)),
        scale_by_percentiles,
        "it.decay",
        dispatches=3,
    ),
    "SequenceBuffer": Case(
        with_env(lambda env: SequenceBuffer(8, 0, alpha=0.6).allocate(env, extras=BOX_BATCH.Rn)),
        replay_sequences,
        "it.beta",
        dispatches=4,
    ),
    "Hindsight": Case(with_goals, replay_goals, "it.probability", dispatches=3),
    "RewardNormalizer with streams": Case(
        with_env(lambda env: normalizers.RewardNormalizer(env, (0.9, 0.5), episodic=(True, False))),
        lambda parts: parts.it(
            parts.env.step(BOX_BATCH.A)._replace(R=np.arange(8.0).reshape(4, 2))
        ),
        dispatches=2,
    ),
    "Team": Case(team, lambda pi: pi.act(TEAM.observation, np.array([True, False])), "epsilon"),
    "QMixer": Case(
        lambda s: cl.QMixer(TEAM, units=2, hyper_units=2, random_seed=s),
        lambda mixer: mixer(BATCH.S[:2], TEAM.observation),
    ),
    "transform": Case(
        lambda s: envs.transform(
            envs.make("Pendulum-v1", 4, seed=s, max_episode_steps=2),
            observation=lambda S: {"angle": S[:, :2], "state": S},
            reward=lambda S, A, outcome, info: outcome.R + S[:, 0],
        ),
        lambda env: env.step(BOX_BATCH.A),
    ),
    "stack_frames": Case(
        lambda s: envs.stack_frames(envs.make("Pendulum-v1", 4, seed=s, max_episode_steps=2), 3),
        lambda env: env.step(BOX_BATCH.A),
    ),
}


def assert_close(first, second):
    chex.assert_trees_all_close(*map(jax.tree.leaves, (first, second)), rtol=2e-4, atol=2e-5)


def differ(first, second):
    pairs = zip(*map(jax.tree.leaves, (first, second)), strict=True)
    return not all(np.array_equal(*pair) for pair in pairs)


def assign(part, path, value):
    *parents, name = path.split(".")
    for parent in parents:
        part = getattr(part, parent)
    setattr(part, name, value)


SLOW = "layers", "ModelSearch", "QMixer", "RulesSearch"


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x in SLOW else x for x in CASES]
)
def test_contract(name):
    case = CASES[name]

    def make(seed):
        part = case.make(seed)
        return cl.Agent(part=part, alias=[part])

    def train(seed):
        return jax.lax.scan(lambda agent, _: (agent, case.use(agent.part)), make(seed), length=3)

    # A member of a vmapped scan equals the Python loop.
    agent = make(7)
    outputs = [case.use(agent.part) for _ in range(3)]
    members = jax.jit(jax.vmap(train))(jnp.array([3, 7]))
    other, (scanned, scanned_outputs) = (jax.tree.map(lambda x, i=i: x[i], members) for i in (0, 1))
    assert scanned.alias[0] is scanned.part
    assert_close(scanned, agent)
    assert_close(scanned_outputs, jax.tree.map(lambda *steps: np.stack(steps), *outputs))
    assert differ(other, (scanned, scanned_outputs))

    # Pickling keeps the sharing and the state.
    duplicate = cl.utils.loads(cl.utils.dumps(agent))
    assert duplicate.alias[0] is duplicate.part
    assert len(find_instances(duplicate, Component)) == len(find_instances(agent, Component))
    assert not differ(duplicate, agent)

    # A new number is heeded, and compiles nothing.
    changed = jax.tree.map(lambda x: x, agent)
    expected = [case.use(agent.part) for _ in range(3)]
    if case.number is None:
        assert not differ([case.use(changed.part) for _ in range(3)], expected)
    else:
        with count_compilations() as compilations:
            assign(changed.part, case.number, np.float64(0.5))
            outputs = [case.use(changed.part) for _ in range(3)]
        assert compilations() == 0
        assert differ(outputs, expected)

    with count_dispatches() as dispatches:
        case.use(agent.part)
    assert dispatches() == case.dispatches


def has_fields(cls):
    return any(isinstance(getattr(cls, name, None), cl.core.State) for name in dir(cls))


def test_every_public_component_has_a_case():
    modules = [cl, *(x for x in map(cl.__dict__.get, cl.__all__) if hasattr(x, "__all__"))]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {
        x for x in public if isinstance(x, type) and issubclass(x, Component) and has_fields(x)
    }
    covered = {
        base
        for case in CASES.values()
        for part in jax.tree.structure(
            jax.eval_shape(lambda c=case: cl.Agent(it=c.make(0)))
        ).node_data()[1]
        for base in part[0].cls.__mro__
    }
    assert classes - covered == {cl.reward_tracing.MonteCarlo}  # it runs only on the host
