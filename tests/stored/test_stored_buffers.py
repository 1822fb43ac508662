"""Replay from an earlier release goes on as if today's code had filled it."""

from pathlib import Path

import chex
import pytest

import coaxlike as cl
from tests.stored import buffers

HERE = Path(__file__).parent


def test_a_checkpoint_goes_on_exactly_also_after_another_save(tmp_path):
    agent = buffers.played(range(7))
    stored = cl.checkpoint.load(HERE / "buffers_5062035.safetensors", agent)
    cl.checkpoint.save(tmp_path / "again", stored)
    again = cl.checkpoint.load(tmp_path / "again", agent)
    chex.assert_trees_all_equal(*(buffers.play(x, [7, 8]) for x in (agent, stored, again)))
    assert cl.checkpoint.read(tmp_path / "again", "frames.store.frames[0]").shape == (7, 32, 32)


@pytest.mark.slow
def test_a_dump_goes_on_exactly_also_after_another_dump():
    stored = cl.utils.load(HERE / "buffers_5062035.pkl.lz4", trusted=True)
    agents = buffers.played(range(7)), stored, cl.utils.loads(cl.utils.dumps(stored))
    chex.assert_trees_all_equal(*(buffers.play(x, [7, 8]) for x in agents))


def test_a_template_with_another_buffer_is_refused():
    agent = buffers.make()
    for other, cause in [
        (buffers.PrioritizedReplayBuffer(4), "at rows, the saved buffer was allocated"),
        (buffers.PrioritizedReplayBuffer(8).allocate(buffers.ENV), "capacity=8, got capacity=4"),
    ]:
        agent.rows = other
        with pytest.raises(ValueError, match=cause):
            cl.checkpoint.load(HERE / "buffers_5062035.safetensors", agent)
