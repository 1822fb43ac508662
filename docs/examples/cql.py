"""Conservative Q-learning (Kumar et al. 2020) on Pendulum, from a dataset of mixed quality."""

import argparse
from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner
from coaxlike.policy_objectives import SoftPG
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.regularizers import Temperature

EPISODES, GAMMA, REWARD_SCALE, MAX_TORQUE = 200, 0.98, 0.1, 2.0
ALPHA, NUM_DRAWS = 1.0, 4  # the penalty's weight, and its draws from each of two distributions


def behaviour(rng, S):
    """The dataset's policy swings up, but acts at random in 50% to 100% of an episode's steps."""
    cos, sin, spin = np.asarray(S).T
    pump = 2 * np.sign(spin * (15 * (1 - cos) - spin**2 / 2))
    torque = np.clip(np.where(cos > 0.85, -10 * sin - 2 * spin, pump), -1.9, 1.9)
    is_random = rng.random(EPISODES) < np.linspace(0.5, 1, EPISODES)
    return np.where(is_random, rng.uniform(-1.9, 1.9, EPISODES), torque)[:, None]


def make(env, buffer, seed, num_steps, learning_rate=3e-3, units=64):
    def actor(S, is_training):
        mu, logvar = jnp.split(hk.nets.MLP([units, units, 2])(S), 2, axis=1)
        return {"mu": mu, "logvar": logvar}

    def critic(S, A, is_training):
        return hk.nets.MLP([units, units, 1])(jnp.hstack([S, A])).ravel()

    dist = SquashedNormalDist(env.action_space, clip_logvar=(-20, 4))
    pi = coaxlike.Policy(actor, env, proba_dist=dist, random_seed=seed)
    qs = coaxlike.QEnsemble(critic, env, size=2, random_seed=pi.rng)  # its value is the minimum
    targets = qs.copy()
    adam = optax.adam(optax.cosine_decay_schedule(learning_rate, num_steps))
    temperature = Temperature(pi, initial=0.1, optimizer=adam)
    return coaxlike.Agent(
        pi=pi,
        qs=qs,
        targets=targets,
        actor=SoftPG(pi, qs, adam, temperature=temperature, train_temperature=True),
        critic=Learner(critic_loss, {"qs": qs}, adam, fixed={"pi": pi, "targets": targets}),
        buffer=buffer,
    )


def critic_loss(nets, batch):
    A_next, _ = nets.pi.act(batch.S_next)
    G = ops.td_target(REWARD_SCALE * batch.Rn, batch.In, nets.targets.batch(batch.S_next, A_next))
    Q_data = nets.qs.members(batch.S, batch.A)  # (members, states)

    A, logP = nets.pi.sample(batch.S, NUM_DRAWS)
    A_uniform = jax.random.uniform(nets.pi.rng, A.shape, minval=-MAX_TORQUE, maxval=MAX_TORQUE)
    logP = jnp.concatenate([logP, jnp.full_like(logP, -np.log(2 * MAX_TORQUE))])
    Q = nets.qs.members(batch.S, jnp.concatenate([A, A_uniform]))  # (members, draws, states)
    penalty = jax.vmap(partial(ops.conservative_penalty, logP=logP, axis=0))(Q, Q_data)

    losses = 0.5 * jnp.square(G[None] - Q_data) + ALPHA * penalty
    return losses.mean(axis=1).sum(), {"value": Q_data, "penalty": penalty}


def step(agent, t):
    batch = agent.buffer.sample(128, gamma=GAMMA)
    metrics = agent.critic.update(batch) | agent.actor.update(batch)
    agent.targets.soft_update(agent.qs, tau=0.02)
    return agent, metrics


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000, help="the number of updates")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    env = envs.make("Pendulum-v1", EPISODES, seed=0)
    buffer = SequenceBuffer(200 * EPISODES, random_seed=0).allocate(env)
    training.record(partial(behaviour, np.random.default_rng(0)), env, buffer, num_steps=200)
    agent = make(env, buffer, args.seed, args.steps)
    evaluation = training.Evaluation(lambda agent: training.evaluate(agent.pi, env), every=250)
    result = training.run(step, agent, args.steps, evaluation=evaluation)
    score = training.evaluate(result.agent.pi, "Pendulum-v1", seed=args.seed + 1_000).mean()
    dataset_mean = result.agent.buffer.episode_returns().mean()
    print(f"mean return over 100 episodes: {score:.1f}, and in the dataset: {dataset_mean:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
