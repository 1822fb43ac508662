"""The approximators and learners in a dump of an earlier release work as new ones do."""

from pathlib import Path

import chex

import coaxlike as cl
from tests.approximators.released import make
from tests.small import ONE, rows


def use(agent):
    S = ONE[None]
    actions = [agent.random(ONE) for _ in range(8)]
    return actions, agent.actor.update(rows([0.0])), agent.network(S), agent.memory.step(S, [True])


def test_the_parts_give_what_new_ones_give():
    stored = cl.utils.load(Path(__file__).with_name("released.pkl.lz4"), trusted=True)
    chex.assert_trees_all_close(use(stored), use(make()), atol=1e-6)
