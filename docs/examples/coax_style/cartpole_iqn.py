"""Balance CartPole with an implicit quantile network (Dabney et al. 2018), written as for coax."""

import argparse

import gymnasium
import haiku as hk
import jax
import numpy as np
import optax

import coaxlike as coax

ENV = "CartPole-v1"
NUM_QUANTILES = 8
WIDTH = 64
SCALE = np.array([1.2, 1.0, 0.1, 1.0], np.float32)  # the usual size of each coordinate


def func(S, is_training):
    """For each action, the returns at a few random quantile fractions."""
    fractions = coax.utils.quantiles_uniform(hk.next_rng_key(), len(S), NUM_QUANTILES)
    cosines = coax.utils.quantile_cos_embedding(fractions, n=16)
    state = jax.nn.relu(hk.Linear(WIDTH)(S / SCALE))
    features = state[:, None] * jax.nn.relu(hk.Linear(WIDTH)(cosines))
    values = hk.nets.MLP([WIDTH, 2])(features).swapaxes(1, 2)  # (batch, action, quantile)
    return {"values": values, "quantile_fractions": fractions[:, None].repeat(2, axis=1)}


def greedy_returns(pi, seeds):
    """Play a greedy episode for each seed, and yield its return."""
    env = gymnasium.make(ENV)
    for seed in seeds:
        (s, _), total, done, truncated = env.reset(seed=seed), 0.0, False, False
        while not (done or truncated):
            s, r, done, truncated, _ = env.step(pi.mode(s))
            total += r
        yield total


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="at most: it stops once solved")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    env = gymnasium.make(ENV)
    env.reset(seed=args.seed)
    env = coax.wrappers.TrainMonitor(env, name="iqn")
    q = coax.StochasticQ(func, env, num_bins=NUM_QUANTILES, random_seed=args.seed)
    q_targ, pi = q.copy(), coax.EpsilonGreedy(q)
    learner = coax.td_learning.QLearning(q, q_targ=q_targ, optimizer=optax.adam(2e-3))
    tracer = coax.reward_tracing.NStep(n=8, gamma=0.99)
    buffer = coax.experience_replay.SimpleReplayBuffer(50_000, random_seed=args.seed)
    epsilon = coax.utils.StepwiseLinearFunction((0, 1.0), (3_000, 0.05))

    while args.steps > env.T:
        s, _ = env.reset()
        pi.epsilon = epsilon(env.T)
        for _ in range(env.spec.max_episode_steps):
            a = pi(s)
            s_next, r, done, truncated, _ = env.step(a)
            tracer.add(s, a, r, done)
            while tracer:
                buffer.add(tracer.pop())
            if len(buffer) >= 500 and env.T % 2 == 0:
                env.record_metrics(learner.update(buffer.sample(batch_size=32)))
                q_targ.soft_update(q, tau=0.02)
            if done or truncated:
                break
            s = s_next
        tracer.reset()  # a time limit is no ending, so drop the steps that it left unfinished
        if env.period("check", T_period=400) and all(
            total == env.spec.max_episode_steps for total in greedy_returns(pi, range(1_000, 1_020))
        ):
            break

    score = np.mean(list(greedy_returns(pi, range(2_000, 2_020))))
    print(f"mean return of 20 greedy episodes: {score:.1f}, after {env.T} steps")
    return score


if __name__ == "__main__":
    main()
