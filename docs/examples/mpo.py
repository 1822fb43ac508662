"""Maximum a posteriori policy optimisation (Abdolmaleki et al. 2018), with an Equinox critic."""

import argparse
from functools import partial

import equinox as eqx
import haiku as hk
import jax
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SimpleReplayBuffer
from coaxlike.learners import Learner
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.reward_tracing import NStep

WARM_UP, TARGET_PERIOD, NUM_DRAWS, REWARD_SCALE = 500, 20, 10, 0.1
EPSILON, EPSILON_MEAN, EPSILON_VARIANCE = 0.1, 1e-2, 1e-4  # the limits on the KL divergences


class Critic(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, inputs, units, key):
        self.mlp = eqx.nn.MLP(inputs, "scalar", units, depth=2, key=key)

    def __call__(self, s, a):  # an Equinox module sees one row
        return self.mlp(jnp.concatenate([s, a]))


def make(env, seed, gamma=0.98, units=64):
    [obs_size], [action_size] = env.observation_space.shape, env.action_space.shape

    def actor(S, is_training):
        mu, logvar = jnp.split(hk.nets.MLP([units, units, 2 * action_size])(S), 2, axis=1)
        return {"mu": mu, "logvar": logvar}

    dist = SquashedNormalDist(env.action_space)
    pi = coaxlike.Policy(actor, env, proba_dist=dist, random_seed=seed)
    q = coaxlike.Q(partial(Critic, obs_size + action_size, units), env, random_seed=pi.rng)
    pi_targ, q_targ = pi.copy(), q.copy()
    duals = {
        "temperature": coaxlike.Parameter(1.0, positive=True),
        "alpha_mean": coaxlike.Parameter(jnp.ones(action_size), positive=True),
        "alpha_variance": coaxlike.Parameter(jnp.full(action_size, 10.0), positive=True),
    }
    rates = {"pi": 1e-3, "q": 2e-3} | dict.fromkeys(duals, 1e-2)
    optimizer = optax.multi_transform(jax.tree.map(optax.adam, rates), {x: x for x in rates})
    targets = {"pi_targ": pi_targ, "q_targ": q_targ}
    return coaxlike.Agent(
        env=env,
        pi=pi,
        q=q,
        pi_targ=pi_targ,
        q_targ=q_targ,
        learner=Learner(mpo_loss, {"pi": pi, "q": q} | duals, optimizer, fixed=targets),
        tracer=NStep(n=1, gamma=gamma).allocate(env),
        buffer=SimpleReplayBuffer(100_000, random_seed=seed).allocate(env),
    )


def mpo_loss(nets, batch):
    # The policy is improved at the next states, so the critic's target shares these draws.
    S = batch.S_next
    A, _ = nets.pi_targ.sample(S, NUM_DRAWS)
    Q = nets.q_targ.batch(S, A)
    G = ops.td_target(REWARD_SCALE * batch.Rn, batch.In, Q.mean(axis=0))
    loss = 0.5 * jnp.square(G - nets.q.batch(batch.S, batch.A))

    # The E-step weighs each state's draws by their values.
    weights, temperature_loss = ops.mpo_weights(Q, nets.temperature.value, EPSILON, axis=0)

    # The M-step fits the mean and the variance to them apart, each in its own trust region.
    old, new = nets.pi_targ.batch_dist_params(S), nets.pi.batch_dist_params(S)
    logP = sum(nets.pi.log_proba(old | {name: new[name]}, A) for name in ("mu", "logvar"))
    KL_mean, KL_variance = ops.decoupled_kl(old, new)
    loss += temperature_loss + ops.policy_gradient_loss(logP, weights).sum(axis=0)
    loss += ops.constraint_loss(KL_mean, nets.alpha_mean.value, EPSILON_MEAN)
    loss += ops.constraint_loss(KL_variance, nets.alpha_variance.value, EPSILON_VARIANCE)
    return loss.mean(), {"value": Q, "kl_mean": KL_mean, "kl_variance": KL_variance}


def learn(agent):
    return agent.learner.update(agent.buffer.sample(128, replace=True))


def copy_to_targets(agent):
    agent.pi_targ.soft_update(agent.pi, tau=1)
    agent.q_targ.soft_update(agent.q, tau=1)


def step(agent, t):
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    outcome = agent.env.step(A)
    batch, valid = agent.tracer.step(S, A, logP, outcome)
    agent.buffer.add(batch, where=valid)
    agent.when(t % TARGET_PERIOD == 0, copy_to_targets)
    return agent, (outcome, agent.when(t >= WARM_UP, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--steps", type=int, default=8_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    env = source(args.env, num_envs=1, seed=args.seed)
    result = training.run(step, make(env, args.seed), args.steps)
    score = training.evaluate(result.agent.pi, args.env, seed=args.seed + 1_000).mean()
    print(f"mean return over 100 episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
