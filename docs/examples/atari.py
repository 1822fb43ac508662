"""DQN on Atari frames, with prioritised replay. It needs ale-py and opencv-python-headless."""

import argparse
import resource
import time

import ale_py
import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import ops, training


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="PongNoFrameskip-v4")
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    gymnasium.register_envs(ale_py)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(args.env))
    env = coaxlike.wrappers.TrainMonitor(coaxlike.wrappers.FrameStacking(env, 4))

    def network(S, is_training):
        X = ops.diff_transform(jnp.stack(S, axis=-1) / 255)
        X = jax.nn.relu(hk.Conv2D(16, 8, stride=4, padding="VALID")(X))
        X = jax.nn.relu(hk.Conv2D(32, 4, stride=2, padding="VALID")(X))
        return hk.nets.MLP([256, env.action_space.n])(hk.Flatten()(X))

    q = coaxlike.Q(network, env, random_seed=args.seed)
    q_targ, pi = q.copy(), coaxlike.EpsilonGreedy(q)
    epsilon = coaxlike.schedules.StepwiseLinearFunction((0, 1.0), (args.steps / 10, 0.05))
    learner = coaxlike.td_learning.QLearning(q, None, q_targ, optax.adam(1e-4), raw_td_error=True)
    tracer = coaxlike.reward_tracing.NStep(n=3, gamma=0.99)
    buffer = coaxlike.experience_replay.PrioritizedReplayBuffer(
        100_000, alpha=0.6, beta=0.4, random_seed=args.seed
    )

    start, (s, _) = time.perf_counter(), env.reset(seed=args.seed)
    for t in range(args.steps):
        pi.epsilon = epsilon(t)
        a = pi(s)
        s_next, r, terminated, truncated, _ = env.step(a)
        tracer.add(s, a, r, terminated, truncated=truncated, s_next=s_next)
        while tracer:
            buffer.add(tracer.pop())
        if t >= 2_000 and t % 4 == 0:
            batch = buffer.sample(32)
            metrics, td_error = learner.update(batch, return_td_error=True)
            buffer.update(batch.idx, td_error)
            env.record_metrics(metrics)
        q_targ.periodic_update(q, t, period=4_000)
        s = env.reset()[0] if terminated or truncated else s_next

    speed = args.steps / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB
    print(f"{speed:.0f} steps a second, and at most {peak:.0f} MiB")


if __name__ == "__main__":
    training.cache_compilations()
    main()
