"""MAPPO and JaxMARL's simple spread in one compiled loop, with no RL library."""

from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import jaxmarl

from benchmarks.harness import protocol
from benchmarks.peers.ppo_bare import EPOCHS, GAMMA, LAMBDA, MINIBATCHES, descend, optimizer
from benchmarks.workloads import trees

GAME = jaxmarl.make("MPE_simple_spread_v3")
AGENTS, ACTIONS = GAME.num_agents, 5


def mlp(outputs):
    def network(X):
        ids = jnp.broadcast_to(jnp.eye(AGENTS), (*X.shape[:-1], AGENTS))
        rows = jnp.concatenate([X, ids], axis=-1).reshape(-1, X.shape[-1] + AGENTS)
        return hk.nets.MLP([64, 64, outputs])(rows).reshape(*X.shape[:-1], outputs)

    return hk.without_apply_rng(hk.transform(network))


actor, critic = mlp(ACTIONS), mlp(1)


def states(S):
    """For each agent, the observations of all."""
    return S.reshape(*S.shape[:-2], 1, -1).repeat(AGENTS, axis=-2)


def values(params, S):
    return critic.apply(params["v"], states(S))[..., 0]


def stacked(by_name):
    return jnp.stack([by_name[name] for name in GAME.agents])


def reset(key):
    observations, game = GAME.reset(key)
    return stacked(observations), game


def step_game(key, game, a):
    """Step one game, keep its final observation, and start a new one if it has ended."""
    step_key, reset_key = jax.random.split(key)
    actions = dict(zip(GAME.agents, a, strict=True))
    observations, game, rewards, dones, _ = GAME.step_env(step_key, game, actions)
    s_next, ended = stacked(observations), dones["__all__"]
    onward = jax.tree.map(partial(jnp.where, ended), reset(reset_key), (s_next, game))
    return onward, (stacked(rewards), s_next, ended)


def chosen(log_probas, A):
    return (log_probas * jax.nn.one_hot(A, ACTIONS)).sum(axis=-1)


def act(params, envs, draws):
    (S, games), (keys, gumbels) = envs, draws
    log_probas = jax.nn.log_softmax(actor.apply(params["pi"], S))
    A = (log_probas + gumbels).argmax(axis=-1)
    envs, results = jax.vmap(step_game)(keys, games, A)
    return envs, (S, A, chosen(log_probas, A), *results)


def learn(weights, games):
    S, A, logP, G, Adv = games
    Adv = (Adv - Adv.mean()) / (Adv.std() + 1e-8)

    def loss(params):
        log_probas = jax.nn.log_softmax(actor.apply(params["pi"], S))
        ratio = jnp.exp(chosen(log_probas, A) - logP)
        surrogate = jnp.minimum(ratio * Adv, ratio.clip(0.8, 1.2) * Adv)
        entropy = -(jnp.exp(log_probas) * log_probas).sum(axis=-1)
        return jnp.mean(0.25 * (G - values(params, S)) ** 2 - surrogate - 0.01 * entropy)

    return descend(loss, weights), None


def iteration(rollout, _, carry):
    key, weights, envs = carry
    keys, size = jax.random.split(key, 3 + EPOCHS), len(envs[0])
    gumbels = jax.random.gumbel(keys[1], (rollout, size, AGENTS, ACTIONS))
    draws = jax.random.split(keys[2], (rollout, size)), gumbels
    envs, (S, A, logP, R, S_next, ended) = jax.lax.scan(partial(act, weights[0]), envs, draws)
    V, V_next = values(weights[0], S), values(weights[0], S_next)
    Adv = jax.lax.associative_scan(  # a game of spread never terminates
        lambda later, now: (now[0] + now[1] * later[0], now[1] * later[1]),
        (R + GAMMA * V_next - V, GAMMA * LAMBDA * ~ended[..., None]),
        reverse=True,
    )[0]
    orders = jax.vmap(lambda key: jax.random.permutation(key, rollout * size))(keys[3:])
    orders = orders.reshape(EPOCHS * MINIBATCHES, -1)
    games = [x.reshape(-1, *x.shape[2:])[orders] for x in (S, A, logP, V + Adv, Adv)]
    return keys[0], jax.lax.scan(learn, weights, games)[0], envs


def setup(rollouts=8, envs=32, rollout=32):
    @jax.jit
    def first(key):
        key, *keys = jax.random.split(key, 4)
        S, games = jax.vmap(reset)(jax.random.split(keys[0], envs))
        params = {"pi": actor.init(keys[1], S), "v": critic.init(keys[2], states(S))}
        return key, (params, optimizer.init(params)), (S, games)

    carry = first(jax.random.key(0))
    train = jax.jit(
        lambda carry: jax.lax.fori_loop(0, rollouts, partial(iteration, rollout), carry)
    )

    def run():
        nonlocal carry
        carry = jax.block_until_ready(train(carry))

    run()
    return protocol.training(
        run,
        rollouts * rollout * envs,
        lambda: trees.adam_steps(carry[1]),
        parameters=trees.size(carry[1][0]),
        batch_size=envs * rollout // MINIBATCHES,
        envs=envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
