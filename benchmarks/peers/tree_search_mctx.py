"""Self-play on Pgx's Connect Four, with mctx and Pgx called directly."""

import haiku as hk
import jax
import jax.numpy as jnp
import mctx
import pgx

from benchmarks.harness import protocol
from benchmarks.workloads import searching, trees


def setup(moves=40, envs=128, simulations=32):
    game, network = pgx.make("connect_four"), hk.without_apply_rng(hk.transform(searching.network))

    def new_games(key):
        return jax.vmap(game.init)(jax.random.split(key, envs))

    def lean(games):  # no step reads the observation, so the tree need not hold it
        return games.replace(observation=None)

    def expand(params, key, A, games):
        movers, blank = games.current_player, jnp.zeros((envs, 6, 7, 2), bool)
        games = jax.vmap(game.step)(games.replace(observation=blank), A)
        logits, V = network.apply(params, games.observation)
        found = mctx.RecurrentFnOutput(
            reward=jnp.where(movers == 0, *games.rewards.T),
            discount=jnp.where(games.terminated, 0, -searching.GAMMA),
            prior_logits=jnp.where(games.legal_action_mask, logits, -jnp.inf),
            value=jnp.where(games.terminated, 0, V),
        )
        return found, lean(games)

    def move(carry, _):
        params, key, games, _, count = carry
        key, search_key, reset_key = jax.random.split(key, 3)
        logits, V = network.apply(params, games.observation)
        root = mctx.RootFnOutput(prior_logits=logits, value=V, embedding=lean(games))
        found = mctx.gumbel_muzero_policy(
            params,
            search_key,
            root,
            expand,
            simulations,
            ~games.legal_action_mask,
            max_num_considered_actions=searching.NUM_ACTIONS,
        )
        games = jax.vmap(game.step)(games, found.action)
        games = jax.vmap(jax.lax.cond, (0, None, None, 0))(
            games.terminated, lambda x: x[0], lambda x: x[1], (new_games(reset_key), games)
        )
        targets = found.action_weights, found.search_tree.summary().value
        return (params, key, games, targets, count + 1), None

    play = jax.jit(lambda carry: jax.lax.scan(move, carry, length=moves)[0])
    games = jax.jit(new_games)(key := jax.random.key(0))
    params = network.init(key, games.observation)
    carry = params, key, games, searching.no_targets(envs), jnp.int32(0)

    def run():
        nonlocal carry
        carry = jax.block_until_ready(play(carry))

    work = {"parameters": trees.size(params), "envs": envs, "simulations": simulations}
    return protocol.training(run, moves * envs, lambda: int(carry[-1]), **work)


if __name__ == "__main__":
    protocol.main(setup)
