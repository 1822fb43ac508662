"""Type aliases for annotations."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax

__all__ = ["Action", "Batch", "LogPropensity", "Observation", "Policy", "SpaceElement"]

#: A member of a Gymnasium space.
SpaceElement: TypeAlias = Any
#: One observation.
Observation: TypeAlias = SpaceElement
#: One action.
Action: TypeAlias = SpaceElement
#: A pytree whose leaves share a leading batch axis.
Batch: TypeAlias = Any
#: The log-probability with which an action was chosen.
LogPropensity: TypeAlias = Any
#: Maps an observation to an action, or to ``(action, logp)`` if given ``return_logp=True``.
Policy: TypeAlias = Callable[..., Any]

# The library's own shorthands.
PyTree: TypeAlias = Any
Key: TypeAlias = jax.Array
Preprocessor: TypeAlias = Callable[[Any, Any], Any]
