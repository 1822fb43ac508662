"""PPO and CartPole-v1 in one compiled loop, with no RL library."""

from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from benchmarks.harness import protocol
from benchmarks.peers.dqn_compiled_bare import cartpole
from benchmarks.workloads import trees

GAMMA, LAMBDA, EPOCHS, MINIBATCHES = 0.99, 0.95, 4, 4


def mlp(outputs):
    def network(S):
        return hk.nets.MLP([64, 64, outputs], activation=jnp.tanh)(S)

    return hk.without_apply_rng(hk.transform(network))


actor, critic = mlp(2), mlp(1)
optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))


def descend(loss_of, weights):
    """One step of Adam, unless the loss or a gradient is not finite."""
    params, state = weights
    loss, grads = jax.value_and_grad(loss_of)(params)
    finite = jnp.isfinite(loss + optax.global_norm(grads))
    updates, state = optimizer.update(grads, state)
    new = optax.apply_updates(params, updates), state
    return jax.tree.map(partial(jnp.where, finite), new, weights)


def chosen(log_probas, A):
    return jnp.where(A == 1, log_probas[:, 1], log_probas[:, 0])


def learn(weights, X):
    S, (A, logP, G, Adv) = X[:, :4], X[:, 4:].T
    Adv = (Adv - Adv.mean()) / (Adv.std() + 1e-8)

    def actor_loss(params):
        log_probas = jax.nn.log_softmax(actor.apply(params, S))
        ratio = jnp.exp(chosen(log_probas, A) - logP)
        entropy = -(jnp.exp(log_probas) * log_probas).sum(axis=1)
        return -(jnp.minimum(ratio * Adv, ratio.clip(0.8, 1.2) * Adv) + 0.01 * entropy).mean()

    def critic_loss(params):
        return optax.l2_loss(critic.apply(params, S)[:, 0], G).mean()

    return (descend(actor_loss, weights[0]), descend(critic_loss, weights[1])), None


def act(params, envs, uniforms):
    S, length = envs
    log_probas = jax.nn.log_softmax(actor.apply(params, S))
    A = uniforms[:, 0] < jnp.exp(log_probas[:, 1])
    S_next, fallen = jax.vmap(cartpole)(S, A)
    ended = fallen | (length + 1 == 500)
    onward = jnp.where(ended[:, None], 0.1 * uniforms[:, 1:] - 0.05, S_next)
    row = S, A, chosen(log_probas, A), S_next, fallen, ended
    return (onward, jnp.where(ended, 0, length + 1)), row


def iteration(rollout, _, carry):
    key, weights, envs = carry
    keys = jax.random.split(key, 2 + EPOCHS)
    uniforms = jax.random.uniform(keys[1], (rollout, len(envs[0]), 5))
    envs, rows = jax.lax.scan(partial(act, weights[0][0]), envs, uniforms)
    S, A, logP, S_next, fallen, ended = rows
    V, V_next = (critic.apply(weights[1][0], X)[..., 0] for X in (S, S_next))
    Adv = jax.lax.associative_scan(
        lambda later, now: (now[0] + now[1] * later[0], now[1] * later[1]),
        (1 + GAMMA * ~fallen * V_next - V, GAMMA * LAMBDA * ~ended),
        reverse=True,
    )[0]
    X = jnp.dstack([S, A, logP, V + Adv, Adv]).reshape(-1, 8)
    orders = jax.vmap(lambda key: jax.random.permutation(key, len(X)))(keys[2:])
    return (
        keys[0],
        jax.lax.scan(learn, weights, X[orders.reshape(EPOCHS * MINIBATCHES, -1)])[0],
        envs,
    )


def setup(rollouts=4, envs=16, rollout=128, seeds=1):
    def first(key):
        key, *keys = jax.random.split(key, 4)
        S = jax.random.uniform(keys[0], (envs, 4), minval=-0.05, maxval=0.05)
        params = actor.init(keys[1], S), critic.init(keys[2], S)
        return key, tuple((x, optimizer.init(x)) for x in params), (S, jnp.zeros(envs, int))

    def train(carry):
        return jax.lax.fori_loop(0, rollouts, partial(iteration, rollout), carry)

    keys = jax.random.split(jax.random.key(0), seeds)
    carry = jax.jit(jax.vmap(first))(keys) if seeds > 1 else jax.jit(first)(keys[0])
    compiled = jax.jit(jax.vmap(train) if seeds > 1 else train)

    def run():
        nonlocal carry
        carry = jax.block_until_ready(compiled(carry))

    run()
    return protocol.training(
        run,
        rollouts * rollout * envs * seeds,
        lambda: trees.adam_steps(carry[1][0]),
        lambda: protocol.Dispatch(compiled, [carry], rollouts),
        parameters=trees.size([params for params, _ in carry[1]]) // seeds,
        batch_size=envs * rollout // MINIBATCHES,
        envs=envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
