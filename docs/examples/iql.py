"""Implicit Q-learning (Kostrikov et al. 2022) on Pendulum, from a dataset of mixed quality."""

import argparse
from functools import partial

import haiku as hk
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner
from coaxlike.proba_dists import SquashedNormalDist

EPISODES, GAMMA, EXPECTILE, TEMPERATURE, REWARD_SCALE = 200, 0.98, 0.7, 0.03, 0.1


def behaviour(rng, S):
    """The dataset's policy swings up, but acts at random in 50% to 100% of an episode's steps."""
    cos, sin, spin = np.asarray(S).T
    pump = 2 * np.sign(spin * (15 * (1 - cos) - spin**2 / 2))
    torque = np.clip(np.where(cos > 0.85, -10 * sin - 2 * spin, pump), -1.9, 1.9)
    is_random = rng.random(EPISODES) < np.linspace(0.5, 1, EPISODES)
    return np.where(is_random, rng.uniform(-1.9, 1.9, EPISODES), torque)[:, None]


def make(env, buffer, seed, num_steps, clone=False, learning_rate=3e-3, units=64):
    def actor(S, is_training):
        logvar = hk.get_parameter("logvar", (1, 1), init=jnp.zeros)
        return {"mu": hk.nets.MLP([units, units, 1])(S), "logvar": logvar}

    def critic(S, A, is_training):
        return hk.nets.MLP([units, units, 1])(jnp.hstack([S, A])).ravel()

    def value(S, is_training):
        return hk.nets.MLP([units, units, 1])(S).ravel()

    pi = coaxlike.Policy(
        actor, env, proba_dist=SquashedNormalDist(env.action_space), random_seed=seed
    )
    qs = coaxlike.QEnsemble(critic, env, size=2, random_seed=pi.rng)
    v, targets = coaxlike.V(value, env, random_seed=pi.rng), qs.copy()
    adam = optax.adam(optax.cosine_decay_schedule(learning_rate, num_steps))
    if clone:
        learner = Learner(cloning_loss, {"pi": pi}, adam)
    else:
        learner = Learner(iql_loss, {"pi": pi, "qs": qs, "v": v}, adam, fixed={"targets": targets})
    return coaxlike.Agent(pi=pi, qs=qs, targets=targets, learner=learner, buffer=buffer)


def iql_loss(nets, batch):
    S, A = batch.S, batch.A
    Q_targ, V = nets.targets.batch(S, A), nets.v.batch(S)
    G = ops.td_target(REWARD_SCALE * batch.Rn, batch.In, nets.v.batch(batch.S_next))
    logP = nets.pi.log_proba(nets.pi.batch_dist_params(S), A)
    losses = {
        "value": ops.expectile_loss(Q_targ, V, EXPECTILE),
        "critic": 0.5 * jnp.square(G[None] - nets.qs.members(S, A)).sum(axis=0),
        "actor": ops.advantage_weighted_loss(logP, Q_targ - V, TEMPERATURE, max_weight=100),
    }
    return sum(losses.values()).mean(), losses


def cloning_loss(nets, batch):
    return -nets.pi.log_proba(nets.pi.batch_dist_params(batch.S), batch.A).mean()


def step(agent, t):
    metrics = agent.learner.update(agent.buffer.sample(256, gamma=GAMMA))
    agent.targets.soft_update(agent.qs, tau=0.02)
    return agent, metrics


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15_000, help="the number of updates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clone", action="store_true", help="imitate the dataset instead")
    args = parser.parse_args(argv)

    env = envs.make("Pendulum-v1", EPISODES, seed=0)
    buffer = SequenceBuffer(200 * EPISODES, random_seed=0).allocate(env)
    training.record(partial(behaviour, np.random.default_rng(0)), env, buffer, num_steps=200)
    agent = make(env, buffer, args.seed, args.steps, args.clone)
    evaluation = training.Evaluation(lambda agent: training.evaluate(agent.pi, env), every=1_000)
    result = training.run(step, agent, args.steps, evaluation=evaluation)
    score = training.evaluate(result.agent.pi, "Pendulum-v1", seed=args.seed + 1_000).mean()
    dataset_mean = result.agent.buffer.episode_returns().mean()
    print(f"mean return over 100 episodes: {score:.1f}, and in the dataset: {dataset_mean:.1f}")
    return score, result


if __name__ == "__main__":
    training.cache_compilations()
    main()
