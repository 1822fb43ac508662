"""What a network's output means: a value, a distribution, a distribution of values, or features.

Learners and policies use only these methods, so that the same code serves every kind of function.
Each head has ``row``, an example of the output for a batch of one, and ``shares_rows``, which says
whether an output with one row, such as a fixed ``logvar``, may stand for all rows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Space

from coaxlike._base.checks import is_traced
from coaxlike._compat import computing_now
from coaxlike.approximators.composition.axes import has_sample_axes, leading_axes
from coaxlike.approximators.composition.examples import Examples
from coaxlike.approximators.composition.rows import check_one_row, first_row, num_rows, per_action
from coaxlike.core.closure_keys import note_draw
from coaxlike.ops.arrays.means import greedy_weights, masked_sum
from coaxlike.ops.arrays.short_axes import max_along
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import space_of
from coaxlike.proba_dists import DiscretizedIntervalDist, EmpiricalQuantileDist, ProbaDist
from coaxlike.proba_dists.base import Distribution, ValueDistribution
from coaxlike.proba_dists.inputs import apply_affine, read_range
from coaxlike.proba_dists.leading import by_rows
from coaxlike.typing import Array, Batch, HasSpaces, Key, Preprocessor, PyTree, Scalar, SpaceElement
from coaxlike.value_transforms import IDENTITY, ValueTransform

TransformLike: TypeAlias = ValueTransform | Sequence[Callable[..., jax.Array]] | None
ValueHead: TypeAlias = "ScalarHead | ValueDistributionHead"
Head: TypeAlias = "ScalarHead | DistributionHead | FeatureHead"


def as_value_transform(transform: TransformLike) -> ValueTransform:
    if transform is None:
        return IDENTITY
    if isinstance(transform, ValueTransform):
        return transform
    if isinstance(transform, tuple | list) and len(transform) == 2:
        return ValueTransform(*transform)
    raise TypeError(f"value_transform must be a ValueTransform or a pair, got {transform!r}")


def as_distribution(dist: object) -> Distribution:
    if not isinstance(dist, Distribution):
        raise TypeError(f"proba_dist must come from coaxlike.proba_dists, got {dist!r}")
    return dist


def over_actions(env: HasSpaces, dist: Distribution | None) -> Distribution:
    return ProbaDist(space_of(env, "action")) if dist is None else as_distribution(dist)


def value_distribution(
    value_range: tuple[float, float] | None, num_bins: int, transform: TransformLike
) -> ValueDistribution:
    """Make bins that cover the transformed range of returns or, without a range, quantiles."""
    if value_range is None:
        return EmpiricalQuantileDist(num_bins)
    bounds = np.array(read_range("value_range", value_range))
    if not (np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise ValueError(f"value_range must be finite, with low < high, got {value_range!r}")
    with computing_now():
        low, high = np.asarray(as_value_transform(transform).transform_func(bounds)).tolist()
    return DiscretizedIntervalDist(Box(low, high, ()), num_bins)


class ScalarHead:
    """An output with one transformed value for each row."""

    row = np.zeros(1, np.float32)
    shares_rows = False

    def __init__(self, transform: TransformLike) -> None:
        self.transform = as_value_transform(transform)

    def value(self, output: Batch) -> jax.Array:
        """Return the expected return, with the transform undone."""
        return self.transform.inverse_func(output)

    def raw_mean(self, output: Batch) -> jax.Array:
        """Return the mean, in transformed units."""
        return output

    def adopt(self, output: Batch, other: ValueHead) -> Batch:
        """Convert another head's output, such as a target network's, to this head's form."""
        if isinstance(other, ScalarHead) and other.transform is self.transform:
            return output
        return self.transform.transform_func(other.value(output))

    def check_adopts(self, name: str, other: ValueHead) -> None:
        """Raise unless :meth:`adopt` can convert from another head, as it always can here."""

    def backup(self, output: Batch, scale: Scalar, shift: Scalar) -> Batch:
        """Turn the output for a return ``G`` into the output for ``shift + scale * G``."""
        return apply_affine(output, scale, shift, self.transform)

    def mix(self, outputs: Batch, weights: jax.Array) -> Batch:
        """Return the output for a choice along axis 1 that is made with given probabilities."""
        return self.transform.transform_func(masked_sum(weights, self.value(outputs)))

    def best(self, outputs: Batch) -> Batch:
        """Pick the output along axis 1 that has the highest expected return."""
        return max_along(outputs, 1)

    def worst(self, outputs: Batch) -> Batch:
        """Pick the output along axis 1 that has the lowest expected return."""
        return outputs.min(axis=1)

    def loss(
        self, target: Batch, output: Batch, W: Array, loss_function: Callable[..., jax.Array]
    ) -> jax.Array:
        return loss_function(target, output, W)

    def priority(self, target: Batch, output: Batch, td_error: jax.Array) -> jax.Array:
        """Return how far each row of the output is from its target."""
        return jnp.abs(td_error)


class FeatureHead(NamedTuple):
    """An output that is a member of a space, in the form that a preprocessor gives it."""

    space: Space
    preprocessor: Preprocessor
    shares_rows: bool = False

    @property
    def row(self) -> PyTree:
        return Examples().features(self.space, self.preprocessor)


class DistributionHead:
    """An output that is the parameters of a distribution over a space."""

    shares_rows = True

    def __init__(self, dist: Distribution) -> None:
        self.dist = dist

    @property
    def row(self) -> PyTree:
        return jax.eval_shape(lambda: self.dist.default_priors)

    def draw(self, output: Batch, key: Key) -> tuple[Batch, jax.Array]:
        """Draw members of the space, and return them with their log-probabilities."""
        note_draw()
        return self.dist._draw(output, key)

    def sample(self, output: Batch, key: Key) -> tuple[Batch, jax.Array]:
        """Do what :meth:`draw` does, with gradients that stay exact where a squashing saturates."""
        note_draw()
        first, second = draws.split(key)
        X, logP = self.dist._sample_with_logp(output, first)
        return self.dist.postprocess_variate(second, X, batch_mode=True), logP

    def mean(self, output: Batch, key: Key) -> Batch:
        return self.dist.postprocess_variate(key, self.dist.mean(output), batch_mode=True)

    def mode(self, output: Batch, key: Key) -> Batch:
        return self.dist.postprocess_variate(key, self.dist.mode(output), batch_mode=True)

    def log_proba(self, output: Batch, members: Batch, key: Key) -> jax.Array:
        """Return the log-probabilities of members of the space, with any leading axes."""
        lead = self.dist._leading_shape(output)
        if has_sample_axes(own := leading_axes(self.dist.space, members), lead):
            front, lead = own[: -len(lead)], own
            output = jax.tree.map(lambda x: jnp.broadcast_to(x, (*front, *x.shape)), output)

        def of_rows(rows: Batch) -> jax.Array:
            X = self.dist.preprocess_variate(key, members)
            self.dist._check_covers(members)
            if num_rows(X) != max(map(num_rows, jax.tree.leaves(rows))):
                raise ValueError(
                    f"expected an action for each row of dist_params {lead}, got {num_rows(X)}"
                )
            return self.dist.log_proba(rows, X)

        return by_rows(of_rows, output, lead) if len(lead) > 1 else of_rows(output)

    def first(self, members: Batch) -> SpaceElement:
        """Return the only row, in the form that Gymnasium takes unless it is traced."""
        check_one_row(members)
        return first_row(members) if is_traced(members) else self.dist._to_host(members)


class ValueDistributionHead(DistributionHead):
    """A distribution of transformed values. It has the methods of :class:`ScalarHead` too."""

    dist: ValueDistribution

    def __init__(self, dist: ValueDistribution, transform: TransformLike) -> None:
        self.dist, self.transform = dist, as_value_transform(transform)

    def draw(self, output: Batch, key: Key) -> tuple[Batch, jax.Array]:
        masked, output = _unmask(output)
        values, logP = super().draw(output, key)
        values = self.transform.inverse_func(values)
        return jnp.where(masked, -jnp.inf, values), jnp.where(masked, 0, logP)

    sample = draw

    def mean(self, output: Batch, key: Key) -> Batch:
        return self.value(output)

    def mode(self, output: Batch, key: Key) -> Batch:
        masked, output = _unmask(output)
        values = self.transform.inverse_func(self.dist._mode_value(output, key))
        return jnp.where(masked, -jnp.inf, values)

    def value(self, output: Batch) -> jax.Array:
        masked, output = _unmask(output)
        values = self._dist_of(output)._expectation(output, self.transform.inverse_func)
        return jnp.where(masked, -jnp.inf, values)

    def raw_mean(self, output: Batch) -> jax.Array:
        return self._dist_of(output)._expectation(output, IDENTITY.transform_func)

    def adopt(self, output: Batch, other: ValueHead) -> Batch:
        return output

    def check_adopts(self, name: str, other: ValueHead) -> None:
        if not isinstance(other, ValueDistributionHead) or not self._is_like(other):
            got = getattr(other, "dist", "plain values")
            raise TypeError(f"{name} must predict {self.dist} with the same transform, got {got}")

    def _is_like(self, other: "ValueDistributionHead") -> bool:
        with computing_now():
            probes = [
                h.transform.transform_func(np.array([-3.0, 0.5, 40.0])) for h in (self, other)
            ]
        are_quantiles = {type(self.dist), type(other.dist)} == {EmpiricalQuantileDist}
        return (are_quantiles or repr(self.dist) == repr(other.dist)) and np.allclose(*probes)

    def _dist_of(self, output: Batch) -> ValueDistribution:
        """Return the distribution for an output, which may have another number of quantiles."""
        if type(self.dist) is EmpiricalQuantileDist:
            return EmpiricalQuantileDist(output["values"].shape[-1])
        return self.dist

    def backup(self, output: Batch, scale: Scalar, shift: Scalar) -> Batch:
        # At the end of an episode the output is not used, so it may be masked or NaN.
        is_last = jnp.reshape(jnp.asarray(scale) == 0, (-1, 1))
        output = jax.tree.map(lambda x: jnp.where(is_last & ~jnp.isfinite(x), 0, x), output)
        return self._dist_of(output).affine_transform(output, scale, shift, self.transform)

    def mix(self, outputs: Batch, weights: jax.Array) -> Batch:
        return self._dist_of(outputs)._mix(outputs, weights)

    def best(self, outputs: Batch) -> Batch:
        return self.mix(outputs, greedy_weights(per_action(self.value, outputs)))

    def worst(self, outputs: Batch) -> Batch:
        return self.mix(outputs, greedy_weights(-per_action(self.value, outputs)))

    def loss(
        self, target: Batch, output: Batch, W: Array, loss_function: Callable[..., jax.Array]
    ) -> jax.Array:
        return self._dist_of(output)._loss(target, output, W)

    def priority(self, target: Batch, output: Batch, td_error: jax.Array) -> jax.Array:
        return self._dist_of(output)._distance(target, output)


def _unmask(output: Batch) -> tuple[jax.Array, Batch]:
    """Find the rows whose logits or quantiles are all -inf, and put zeros in their place."""
    masked = jnp.stack([jnp.isneginf(x).all(axis=-1) for x in output.values()]).any(axis=0)
    return masked, jax.tree.map(lambda x: jnp.where(masked[:, None], 0, x), output)
