"""DQN or SAC over several environments or seeds, with no RL library. It samples with replacement.

The updates and the environments are those of the bare programs for one environment.
"""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.harness import protocol
from benchmarks.peers import bare
from benchmarks.peers import sac_compiled_bare as sac
from benchmarks.peers.dqn_compiled_bare import cartpole
from benchmarks.workloads import trees


class DQN:
    width, time_limit, initial_state = 11, 500, staticmethod(bare.initial_state)

    @staticmethod
    def start(uniforms):
        return 0.1 * uniforms[:4] - 0.05

    @staticmethod
    def act(state, s, key):
        explores, guess = jax.random.uniform(key, (2,)) < jnp.array([bare.EPSILON, 0.5])
        a = jnp.where(explores, guess, bare.greedy(state[0], s))
        s_next, fallen = cartpole(s, a)
        return jnp.hstack([s, a, 1.0, jnp.where(fallen, 0, bare.GAMMA), s_next]), s_next, fallen

    @staticmethod
    def update(state, X, key):
        new, finite = bare.update(state, (X[:, :4], X[:, 4], X[:, 5], X[:, 6], X[:, 7:]))
        return jax.tree.map(partial(jnp.where, finite), new, state)

    @staticmethod
    def params_and_adam(state):
        return state[0], state[2]


class SAC:
    width, time_limit, initial_state = 8, 200, staticmethod(sac.initial_state)

    @staticmethod
    def start(uniforms):
        return (2 * uniforms[:2] - 1) * jnp.array([jnp.pi, 1])

    @staticmethod
    def act(state, s, key):
        a = sac.draw(state[0][0], sac.observe(s)[None], jax.random.normal(key, (1,)))[0][0]
        s_next, r = sac.pendulum(s, a)
        return jnp.hstack([sac.observe(s), a, r, sac.observe(s_next)]), s_next, False

    @staticmethod
    def update(state, X, key):
        return sac.update(state, X, jax.random.normal(key, (2, len(X))))

    @staticmethod
    def params_and_adam(state):
        return [state[0][0], state[1][0]], state[0]


def setup(algorithm="DQN", steps=500, capacity=50_000, batch_size=64, envs=1, seeds=1, units=64):
    if capacity % envs:
        raise ValueError(f"capacity must be a multiple of envs, got {capacity} and {envs}")
    algo, sac.UNITS = {"DQN": DQN, "SAC": SAC}[algorithm], units

    def starts(key):
        return jax.vmap(algo.start)(jax.random.uniform(key, (envs, 4)))

    def step(learns, t, carry):
        key, state, buffer, S, length = carry
        keys = jax.random.split(key, 4 + envs)
        rows, S, ended = jax.vmap(algo.act, (None, 0, 0))(state, S, keys[4:])
        buffer = jax.lax.dynamic_update_slice(buffer, rows, (t % (capacity // envs) * envs, 0))
        ended |= length + 1 == algo.time_limit
        S, length = jnp.where(ended[:, None], starts(keys[1]), S), jnp.where(ended, 0, length + 1)
        if learns:
            chosen = jax.random.randint(keys[2], (batch_size,), 0, capacity)
            state = algo.update(state, buffer[chosen], keys[3])
        return keys[0], state, buffer, S, length

    def filled(key):
        key, other = jax.random.split(key)
        buffer, length = jnp.zeros((capacity, algo.width)), jnp.zeros(envs, int)
        carry = key, algo.initial_state(), buffer, starts(other), length
        return jax.lax.fori_loop(0, capacity // envs, partial(step, False), carry)

    def train(carry, start):
        return jax.lax.fori_loop(0, steps, lambda i, carry: step(True, start + i, carry), carry)

    keys, t = jax.random.split(jax.random.key(0), seeds), 0
    carry = jax.jit(jax.vmap(filled))(keys) if seeds > 1 else jax.jit(filled)(keys[0])
    compiled = jax.jit(jax.vmap(train, (0, None)) if seeds > 1 else train, donate_argnums=0)

    def run():
        nonlocal carry, t
        carry, t = jax.block_until_ready(compiled(carry, t)), t + steps

    run()
    return protocol.training(
        run,
        steps * envs * seeds,
        lambda: trees.adam_steps(algo.params_and_adam(carry[1])[1]),
        lambda: protocol.Dispatch(compiled, [carry, t], steps),
        parameters=trees.size(algo.params_and_adam(carry[1])[0]) // seeds,
        batch_size=batch_size,
        capacity=capacity,
        envs=envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
