import re
from pathlib import Path

import lz4.frame
import numpy as np
import pytest

import coaxlike as cl
from tests.stored.contents import make


def test_the_first_dump_opens_whole_and_works():
    agent = cl.utils.load(Path(__file__).with_name("dump_1.pkl.lz4"))
    assert agent.greedy.q is agent.q is agent.critic.q
    assert (agent.greedy.epsilon, agent.actor.regularizer.beta, agent.schedule(5)) == (
        0.25,
        0.5,
        0.5,
    )
    assert agent.q([1, 1, 0, 0]) == pytest.approx(np.expm1([1, 1]))
    for buffer in agent.buffers:
        assert [row.Rn.item() for row in buffer] == [1, 2, 3]
        batch = buffer.sample(3)
    assert agent.critic.update(batch)["QLearning/grads_norm"] > 0
    assert agent.actor.update(batch, batch.Rn)["PPOClip/grads_norm"] > 0

    agent.tracers[0].add(np.zeros(4), 0, 2.0, True)
    assert agent.tracers[0].flush().Rn.tolist() == [5, 2]
    for _ in range(3):
        S = agent.normalizer(agent.env.observation)
        A, logP = agent.greedy.act(S)
        batch, valid = agent.tracers[1].step(S, A, logP, agent.env.step(A))
    assert batch.Rn.tolist() == [1.5, 1.5] and valid.all()


def test_a_dump_names_the_classes_of_the_library_and_holds_none_of_its_code():
    stream = lz4.frame.decompress(cl.utils.dumps(make()))
    assert b"QLearning" in stream and b"_make_function" not in stream


def test_a_dump_names_only_public_modules():
    stream = lz4.frame.decompress(cl.utils.dumps(make()))
    modules = set(re.findall(rb"coaxlike\.([\w.]+)", stream))
    assert b"td_learning" in modules and {name.decode() for name in modules} <= set(cl.__all__)
