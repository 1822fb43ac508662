"""Balance CartPole by looking one step ahead through a learned model, written as for coax."""

import argparse

import gymnasium
import haiku as hk
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike as coax

ENV = "CartPole-v1"
GAMMA = 0.98
MODEL_STEPS = 3_000  # the model is simple, and is learned long before the values are
SCALE = np.array([1.2, 1.0, 0.1, 1.0], np.float32)  # the usual size of each coordinate


def preprocess(rng, S):
    return jnp.reshape(S, (-1, 4)) / SCALE


def postprocess(rng, X):
    return X[0] * SCALE


def func_p(S, A, is_training):
    """Near the upright position, the change in one step is close to linear."""
    return S + hk.Linear(4, w_init=jnp.zeros)(jnp.hstack([S, A]))


def func_r(S, A, is_training):
    return jnp.ones(len(S))


def func_v(S, is_training):
    return hk.nets.MLP([64, 64, 1], activation=jnp.tanh)(S).ravel() / (1 - GAMMA)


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
    env = coax.wrappers.TrainMonitor(env, name="model")
    p = coax.TransitionModel(func_p, env, preprocess, postprocess, random_seed=args.seed)
    r = coax.RewardFunction(func_r, env, preprocess, random_seed=args.seed)
    v = coax.V(func_v, env, preprocess, random_seed=args.seed)
    v_targ, pi = v.copy(), coax.EpsilonGreedy(coax.SuccessorStateQ(v, p, r, GAMMA), epsilon=0.2)
    p_updater = coax.model_updaters.ModelUpdater(p, optax.adam(1e-3))
    v_updater = coax.td_learning.SimpleTD(v, v_targ, optax.adam(2e-3), coax.value_losses.mse)
    tracer = coax.reward_tracing.NStep(n=8, gamma=GAMMA)
    buffer = coax.experience_replay.SimpleReplayBuffer(20_000, random_seed=args.seed)

    while args.steps > env.T:
        s, _ = env.reset()
        for _ in range(env.spec.max_episode_steps):
            a = pi(s)
            s_next, reward, done, truncated, _ = env.step(a)
            tracer.add(s, a, reward, done)
            while tracer:
                buffer.add(tracer.pop())
            if env.T < MODEL_STEPS:
                step = coax.reward_tracing.TransitionBatch.from_single(
                    s, a, 0.0, reward, False, GAMMA, s_next
                )
                env.record_metrics(p_updater.update(step))
            if len(buffer) >= 200 and env.T % 2 == 0:
                env.record_metrics(v_updater.update(buffer.sample(batch_size=64)))
                v_targ.soft_update(v, tau=0.05)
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
