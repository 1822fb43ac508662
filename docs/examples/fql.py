"""Flow Q-learning (Park et al. 2025) on Pendulum, from a dataset of mixed quality."""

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
from coaxlike.reductions import Mean

EPISODES, GAMMA, REWARD_SCALE, MAX_TORQUE = 200, 0.98, 0.1, 2.0
ALPHA, FLOW_STEPS = 0.01, 10  # alpha holds the policy near the flow, and so near the dataset


def behaviour(rng, S):
    """The dataset's policy swings up, but acts at random in 50% to 100% of an episode's steps."""
    cos, sin, spin = np.asarray(S).T
    pump = 2 * np.sign(spin * (15 * (1 - cos) - spin**2 / 2))
    torque = np.clip(np.where(cos > 0.85, -10 * sin - 2 * spin, pump), -1.9, 1.9)
    is_random = rng.random(EPISODES) < np.linspace(0.5, 1, EPISODES)
    return np.where(is_random, rng.uniform(-1.9, 1.9, EPISODES), torque)[:, None]


def make(env, buffer, seed, num_steps, learning_rate=3e-3, units=64):
    def mlp(*inputs):
        return hk.nets.MLP([units, units, 1])(jnp.hstack(inputs))

    def critic(S, A, is_training):
        return mlp(S, A).ravel()

    qs = coaxlike.QEnsemble(critic, env, size=2, reduction=Mean(), random_seed=seed)
    S, column = env.observation, jnp.zeros((env.num_envs, 1))
    flow = coaxlike.Network(mlp, S, column, column, random_seed=qs.rng)  # of a point and a time
    one_step = coaxlike.Network(mlp, S, column, random_seed=qs.rng)  # of noise
    pi, targets = coaxlike.Controller(act, {"one_step": one_step}, env), qs.copy()
    adam = optax.adam(optax.cosine_decay_schedule(learning_rate, num_steps))
    networks = {"qs": qs, "flow": flow, "one_step": one_step}
    learner = Learner(fql_loss, networks, adam, fixed={"pi": pi, "critic": qs, "targets": targets})
    return coaxlike.Agent(pi=pi, qs=qs, targets=targets, learner=learner, buffer=buffer)


def clip(A):
    return jnp.clip(A, -MAX_TORQUE, MAX_TORQUE)


def act(nets, key, S, carry, greedy):
    """The policy has no mode to take, so it draws in evaluation too."""
    return clip(nets.one_step(S, jax.random.normal(key, (len(S), 1)))), carry, {}


def fql_loss(nets, batch):
    S, velocity = batch.S, partial(nets.flow, batch.S)
    A_next, _ = nets.pi.act(batch.S_next)
    G = ops.td_target(REWARD_SCALE * batch.Rn, batch.In, nets.targets.batch(batch.S_next, A_next))
    noise = jax.random.normal(nets.one_step.rng, batch.A.shape)
    A, A_flow = nets.one_step(S, noise), clip(ops.flow_sample(velocity, noise, FLOW_STEPS))
    losses = {
        "critic": jnp.square(G[None] - nets.qs.members(S, batch.A)).mean(axis=0),
        "flow": ops.flow_matching_loss(nets.flow.rng, velocity, batch.A),
        "distillation": ALPHA * jnp.square(A - jax.lax.stop_gradient(A_flow)).mean(axis=1),
        "actor": -nets.critic.batch(S, clip(A)),  # the fixed critic passes the gradient on to A
    }
    return sum(losses.values()).mean(), losses


def step(agent, t):
    metrics = agent.learner.update(agent.buffer.sample(256, gamma=GAMMA))
    agent.targets.soft_update(agent.qs, tau=0.02)
    return agent, metrics


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000, help="the number of updates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--export", metavar="PATH", help="write the trained policy to this file")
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
    if args.export:
        training.export_policy(result.agent.pi, args.export, keyed=True)
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
