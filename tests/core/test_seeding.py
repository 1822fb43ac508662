import jax
import numpy as np
import pytest

from coaxlike import Agent
from coaxlike.core.seeding import Seeded


class Source(Seeded):
    def __init__(self, seed, purpose="test"):
        self._seed(seed, purpose)


def test_streams_differ_by_seed_and_by_purpose_and_never_repeat():
    sources = [Source(0), Source(1), Source(0, "other")]
    assert len({tuple(source.rng.tolist()) for source in sources for _ in range(20)}) == 60


@pytest.mark.parametrize("seed", [0, 5, -3])
def test_a_traced_seed_gives_the_stream_of_the_concrete_one(seed):
    traced = jax.jit(lambda seed: Agent(source=Source(seed)))(seed).source
    assert traced.rng.tolist() == Source(seed).rng.tolist()


def test_numpy_seeds_a_part_that_has_no_seed():
    def first_key():
        np.random.seed(3)
        return Source(None).rng.tolist()

    assert first_key() == first_key() != Source(None).rng.tolist()


@pytest.mark.parametrize("seed", [1.5, "1", True, np.arange(3)])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(TypeError, match="random_seed"):
        Source(seed)
