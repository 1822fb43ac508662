"""Earlier releases went from one key to the next in another way, so they stored other keys."""

from coaxlike.core.graph import walk
from coaxlike.core.seeding import Seeded


def with_streams_of(stored, new):
    """Return a new component, or agent, whose random streams stand where the stored ones do."""
    for old, part in zip(walk([stored])[1], walk([new])[1], strict=True):
        assert type(old) is type(part)
        if isinstance(part, Seeded):
            part._key = old._key
    return new
