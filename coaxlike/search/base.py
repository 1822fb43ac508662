"""What both kinds of search share: masks, endings, turns, and the call of mctx."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete
from jax.sharding import PartitionSpec

from coaxlike._base.checks import require
from coaxlike._compat import as_varying, varying_axes
from coaxlike.approximators.composition.axes import as_rows
from coaxlike.approximators.composition.nets import Nets, only_reading
from coaxlike.approximators.composition.reading import inside_loss
from coaxlike.approximators.controller import Controller
from coaxlike.core.component import Component
from coaxlike.core.fields import Number
from coaxlike.core.graph import walk
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.masks import has_mask, mask_in
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.arrays.namespaces import where_rows
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import as_key
from coaxlike.ops.spaces.members import space_of
from coaxlike.search.methods import PUCT, Gumbel, load_mctx
from coaxlike.typing import Batch, HasSpaces, Key, Scalar, Seed

_MOST_SIMULATIONS = 2**16


class SearchResult(NamedTuple):
    """What a search found, with a row for each observation. Values are for the player to move.

    Attributes:
        policy: The improved policy, which is the target for the network's. It is 0 where masked.
        V: The mean of the returns that the simulations found, and of the network's own value.
        Q: The mean return after each action, or ``V`` for an action that was not tried.
        visits: The number of simulations that began with each action.

    >>> SearchResult._fields
    ('policy', 'V', 'Q', 'visits')
    """

    policy: jax.Array
    V: jax.Array
    Q: jax.Array
    visits: jax.Array


class Positions(NamedTuple):
    """A batch of positions, with what the network says of them."""

    state: Batch
    logits: jax.Array
    V: jax.Array


class Moves(NamedTuple):
    """A batch of simulated moves."""

    positions: Positions  # those that they lead to
    R: jax.Array  # for the player who moved
    continues: jax.Array  # the probability that the episode has not terminated
    truncated: jax.Array
    turn_passes: jax.Array
    fault: jax.Array  # 0, unless the move is one that a search cannot take


class _Node(NamedTuple):
    """What mctx holds for each node."""

    state: Batch
    is_over: jax.Array
    V: jax.Array
    fault: jax.Array


class Search(Controller):
    """A policy that searches. A subclass says where it starts, and where a move leads."""

    gamma = Number(0, 1)
    action_space: Discrete

    def _build_search(
        self,
        functions: Mapping[str, Callable[..., Any]],
        networks: Mapping[str, Any],
        env: HasSpaces,
        num_simulations: int,
        gamma: Scalar,
        method: Gumbel | PUCT | None,
        max_depth: int | None,
        random_seed: Seed,
    ) -> None:
        load_mctx()
        for name, function in functions.items():
            if not callable(function) or isinstance(function, Component):
                raise TypeError(
                    f"{name} must be a function whose first argument is nets, got "
                    f"{type(function).__name__}. Name each network in networks, and call it "
                    "through nets, as in: lambda nets, S: nets.model(S)"
                )
            setattr(self, name, function)
        if not isinstance(space := space_of(env, "action"), Discrete):
            raise TypeError(f"a tree search needs Discrete actions, got {space}")
        self.num_simulations, self.max_depth, self.gamma = num_simulations, max_depth, gamma
        self.method = Gumbel() if method is None else method
        self._build(networks, env, None, random_seed)

    def _start(self, nets: Nets, S: Batch) -> Positions:
        raise NotImplementedError

    def _advance(self, nets: Nets, key: Key, state: Batch, A: jax.Array) -> Moves:
        raise NotImplementedError

    def _check_moves(self, faults: jax.Array) -> None:
        """Check the ``fault`` of every move. A check inside mctx's loop could not raise."""
        raise NotImplementedError

    @compiled
    def tree(self, S: Batch) -> Any:
        """Return the ``mctx.Tree`` of a greedy search from a batch of observations.

        Node 0 is the root, and node ``i`` is the one that simulation ``i`` added. A node's values
        are for the player who moves there, so ``children_discounts`` is negative where the turn
        passes, and 0 where the episode terminates. ``embeddings`` says for each node whether its
        episode is over. This does not advance the policy's random stream.
        """
        keys = draws.split(self._peek_key())
        S = as_rows(self.observation_space, S)
        tree = self._call(self._search, S, None, True, *keys)[0][2].search_tree
        return tree.replace(embeddings=tree.embeddings.is_over)

    def _decide(self, nets: Any, key: Key, S: Batch, carry: Batch, greedy: bool) -> Any:
        A, _, output = self._search(nets, key, S, carry, greedy)
        found = output.search_tree.summary()
        Q = jnp.where(found.visit_counts > 0, found.qvalues, found.value[:, None])
        visits = found.visit_counts.astype(jnp.int32)
        return A, None, SearchResult(output.action_weights, found.value, Q, visits)

    def _search(self, nets: Nets, key: Key, S: Batch, carry: None, greedy: bool) -> Any:
        """Return the actions, no carry, and the output of mctx."""
        if not isinstance(self.method, Gumbel | PUCT):
            raise TypeError(f"method must be a search.Gumbel() or PUCT(), got {self.method!r}")
        count = as_count(self.num_simulations, "num_simulations", most=_MOST_SIMULATIONS)
        depth = None if self.max_depth is None else as_count(self.max_depth, "max_depth")
        with _evaluating(nets, None) as own:
            state, logits, V = self._start(own, jax.lax.stop_gradient(S))
        logits = self._masked(S, logits)
        is_masked = logits == -jnp.inf
        require(~is_masked.all(axis=1), ValueError, "an observation allows no action to search")
        node = _Node(state, jnp.zeros_like(V, bool), V, jnp.zeros_like(V))
        noise_key, moves_key = draws.split(key)
        search = partial(
            self.method._search,
            greedy,
            logits.shape[1],
            params=None,
            # If a greedy search always depended on its key, its exported file would need one.
            rng_key=jax.random.key(0, impl="threefry2x32") if greedy else noise_key,
            root=load_mctx().RootFnOutput(prior_logits=logits, value=V, embedding=node),
            recurrent_fn=partial(self._expand, nets, moves_key),
            num_simulations=count,
            invalid_actions=is_masked,
            max_depth=depth,
        )
        # mctx mixes integers with floats, and ranks, which JAX can be set to refuse.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            output = _on_each_device(search, varying_axes((key, node)))
        tree = output.search_tree
        self._check_moves(tree.embeddings.fault)
        message = "the search met a value, a reward or a logit of {got}: has a network diverged?"
        require(jnp.isfinite(tree.node_values), ValueError, message, tree.node_values)
        logits = tree.children_prior_logits
        require(logits < jnp.inf, ValueError, message, logits)
        return output.action + int(self.action_space.start), None, output

    def _expand(
        self, nets: Nets, key: Key, _: None, round_key: Key, action: jax.Array, node: _Node
    ) -> tuple[Any, _Node]:
        """Make a move from each of a batch of nodes. This is mctx's ``recurrent_fn``."""
        words = jax.random.key_data(round_key)
        # A greedy search gives mctx a constant key, so random rules must not draw from that alone.
        key = as_key(jax.random.key_data(key) ^ words)
        with _evaluating(nets, words) as own:
            moves = self._advance(own, key, node.state, action + int(self.action_space.start))
        (state, logits, V), is_terminal = moves.positions, moves.continues == 0
        discount = jnp.where(moves.turn_passes, -self.gamma, self.gamma) * moves.continues
        # mctx also expands nodes whose episode is over. A child of one is a copy of it, whatever
        # the rules or the model make of such a move.
        V = jnp.where(node.is_over, node.V, jnp.where(is_terminal, 0, V))
        is_over = node.is_over | is_terminal | moves.truncated
        is_flat = is_over | (logits == -jnp.inf).all(axis=1)
        output = load_mctx().RecurrentFnOutput(
            reward=jnp.where(node.is_over, 0, moves.R),
            discount=jnp.where(node.is_over, 1, discount),
            prior_logits=jnp.where(is_flat[:, None], 0, logits),
            value=V,
        )
        state, fault = where_rows(node.is_over, (node.state, node.fault), (state, moves.fault))
        return output, _Node(state, is_over, V, fault)

    def _masked(self, S: Batch, logits: jax.Array) -> jax.Array:
        if not has_mask(self.observation_space, self.action_space):
            return logits
        return jnp.where(mask_in(self.observation_space, S, 1), logits, -jnp.inf)

    def _predicted(self, result: Any, size: int) -> tuple[jax.Array, jax.Array]:
        """Check what ``predict`` returned, and return it in float32."""
        wanted = (size, int(self.action_space.n)), (size,)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not is_pair or tuple(getattr(x, "shape", None) for x in result) != wanted:
            raise TypeError(
                f"predict must return (logits, V), as arrays of the shapes {wanted}, got the "
                f"shapes {jax.tree.map(jnp.shape, result)}"
            )
        return jnp.asarray(result[0], jnp.float32), jnp.asarray(result[1], jnp.float32)


def _on_each_device(search: Callable[[], Any], axes: frozenset[Hashable]) -> Any:
    """Run a search, whose result differs along some axes of a ``shard_map``, or along none.

    mctx starts its loops from constants, which ``shard_map`` refuses if they come to differ between
    devices. An inner one splits nothing, and turns that check off.
    """
    if not axes:
        return search()
    unchecked = jax.shard_map(search, in_specs=(), out_specs=PartitionSpec(), check_vma=False)
    return as_varying(unchecked(), axes)


@contextmanager
def _evaluating(nets: Nets, words: jax.Array | None) -> Iterator[Nets]:
    """Give a block copies of networks that have no gradient and are in evaluation mode.

    Their random streams depend on two words, if given, so that each simulation draws anew.
    """
    copies = jax.tree.map(jax.lax.stop_gradient, nets)
    for part in walk([copies])[1]:
        if getattr(part, "_is_trained", False):
            part._is_trained = False  # type: ignore[attr-defined]
        if isinstance(part, Seeded) and words is not None:
            part._key = part._key ^ words
    with only_reading(copies, (), "function", "a search only reads its networks."), inside_loss():
        yield copies
