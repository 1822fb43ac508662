"""QMIX (Rashid et al. 2018) on JaxMARL's simple spread. It needs the jaxmarl extra."""

import argparse

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner
from coaxlike.schedules import StepwiseLinearFunction

NUM_ENVS, WARM_UP, BATCH_SIZE = 16, 100, 64
GAMMA, N = 0.9, 3


def make(env, seed, num_steps, learning_rate=2e-3):
    agents = envs.each_agent(env)

    def network(S, is_training):
        Q = hk.nets.MLP([64, 64, agents.action_space.n])(jnp.hstack([S["observation"], S["agent"]]))
        return jnp.where(S["action_mask"], Q, -jnp.inf)

    q = coaxlike.Q(network, agents, random_seed=seed)
    mixer = coaxlike.QMixer(env, random_seed=q.rng)
    targets = {"q_targ": q.copy(), "mixer_targ": mixer.copy()}
    adam = optax.adam(optax.linear_schedule(learning_rate, 0, num_steps))
    optimizer = optax.chain(optax.clip_by_global_norm(10), adam)
    return coaxlike.Agent(
        env=env,
        q=q,
        mixer=mixer,
        **targets,
        pi=coaxlike.EpsilonGreedy(q),
        epsilon=StepwiseLinearFunction((0, 1.0), (num_steps / 4, 0.05)),
        learner=Learner(loss, {"q": q, "mixer": mixer}, optimizer, fixed=targets),
        buffer=SequenceBuffer(100_000, seed).allocate(env),  # a row is a whole game
    )


def loss(nets, games):
    A_next = nets.q.batch(games.S_next).argmax(axis=-1)  # double Q-learning
    Q_next = nets.mixer_targ(nets.q_targ.batch(games.S_next, A_next), games.S_next)
    Q = nets.mixer(nets.q.batch(games.S, games.A), games.S)
    return jnp.mean(0.5 * ops.td_error(ops.td_target(games.Rn, games.In, Q_next), Q) ** 2)


def learn(agent):
    metrics = agent.learner.update(agent.buffer.sample(BATCH_SIZE, n=N, gamma=GAMMA))
    agent.q_targ.soft_update(agent.q, tau=0.01)
    agent.mixer_targ.soft_update(agent.mixer, tau=0.01)
    return metrics


def step(agent, t):
    agent.pi.epsilon = agent.epsilon(t)
    S = agent.env.observation
    A, _ = agent.pi.act(S)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome)
    return agent, (outcome, agent.when(t >= WARM_UP, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="MPE_simple_spread_v3", help="a cooperative game")
    parser.add_argument("--steps", type=int, default=600_000, help="each counts once for a game")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    env = envs.from_jaxmarl(args.env, NUM_ENVS, seed=args.seed)
    num_steps = args.steps // NUM_ENVS
    result = training.run(step, make(env, args.seed, num_steps), num_steps)
    score = training.evaluate(result.agent.pi, env, 256, seed=args.seed + 1_000).mean()
    print(f"an agent's mean return over 256 games: {score:.2f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
