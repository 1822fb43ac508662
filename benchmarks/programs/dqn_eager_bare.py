"""DQN in a Python loop with no RL library: replay and epsilon in NumPy, and one jitted update."""

import gymnasium
import jax
import numpy as np

from benchmarks.programs import bare, protocol, trees


def setup(steps=500, capacity=50_000, batch_size=64):
    env, rng = gymnasium.make("CartPole-v1"), np.random.default_rng(0)
    greedy, update, state = jax.jit(bare.greedy), jax.jit(bare.update), bare.initial_state()
    S, S_next = np.zeros((2, capacity, 4), np.float32)
    R, discount = np.zeros((2, capacity), np.float32)
    A = np.zeros(capacity, np.int32)
    s, count = env.reset(seed=0)[0], 0

    def step(a):
        nonlocal s, count
        s_next, r, done, truncated, _ = env.step(a)
        i, count = count % capacity, count + 1
        S[i], A[i], R[i], discount[i], S_next[i] = s, a, r, 0 if done else bare.GAMMA, s_next
        s = env.reset()[0] if done or truncated else s_next

    def sample():
        rows = rng.choice(min(count, capacity), batch_size, replace=False)
        return [column.take(rows, axis=0) for column in (S, A, R, discount, S_next)]

    def run():
        nonlocal state
        for _ in range(steps):
            step(int(rng.integers(2) if rng.random() < bare.EPSILON else greedy(state[0], s)))
            new_state, finite = update(state, sample())
            if not finite:
                raise FloatingPointError("a gradient or the loss is not finite")
            state = new_state
        jax.block_until_ready(state)

    for a in rng.integers(2, size=capacity).tolist():
        step(a)
    return protocol.training(
        run,
        steps,
        lambda: trees.adam_steps(state[2]),
        parameters=trees.size(state[0]),
        batch_size=len(sample()[0]),
        capacity=len(S),
        envs=1,
    )


if __name__ == "__main__":
    protocol.main(setup)
