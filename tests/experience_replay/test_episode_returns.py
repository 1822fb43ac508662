"""Tests of the returns that a time-ordered buffer gives for its episodes."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coaxlike import Agent, checkpoint
from coaxlike.envs import Outcome
from coaxlike.experience_replay import SequenceBuffer, from_minari


def episode(rewards):
    zeros = np.zeros(len(rewards), int)
    flags = {"terminations": np.append(zeros[1:], len(rewards) % 2), "truncations": zeros}
    return SimpleNamespace(observations=[0, *zeros], actions=zeros, rewards=rewards, **flags)


def add(buffer, R, ends):
    zeros, ends = np.zeros(len(R), int), np.array(ends, bool)
    buffer.add(zeros, zeros, Outcome(zeros, np.float32(R), ends, zeros > 0, zeros == 0, None, None))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(-9, 9), min_size=1), min_size=1), st.integers(1, 5))
def test_a_dataset_gives_its_returns_however_it_is_split(rewards, num_envs):
    num_envs = min(num_envs, sum(map(len, rewards)))
    dataset = from_minari(map(episode, rewards), on_host=True, num_envs=num_envs)
    assert dataset.episode_returns().tolist() == list(map(sum, rewards))


def test_the_shards_of_a_device_give_them_too():
    dataset = from_minari([episode([1, 2, 4]), episode([8])], num_shards=2)
    assert dataset.episode_returns().tolist() == [7, 8]
    dataset.clear()
    assert dataset.episode_returns().tolist() == []


def test_a_compiled_clear_forgets_where_the_episodes_were_split():
    @jax.jit
    def cleared(agent):
        agent.buffer.clear()
        return agent

    buffer = cleared(Agent(buffer=from_minari([episode([1, 2])], num_envs=2))).buffer
    add(buffer, [4, 8], [1, 1])
    assert buffer.episode_returns().tolist() == [4, 8]


def test_a_checkpoint_holds_where_the_episodes_were_split(tmp_path):
    dataset = from_minari([episode([1, 2, 4]), episode([8])], on_host=True, num_envs=2)
    checkpoint.save(path := tmp_path / "dataset.safetensors", dataset)
    loaded = checkpoint.load(path, SequenceBuffer(4))
    assert loaded.episode_returns().tolist() == [7, 8]


def test_a_split_episode_is_left_out_once_a_part_is_overwritten():
    dataset = from_minari([episode([1, 2, 4]), episode([8])], on_host=True, num_envs=2)
    add(dataset, [16, 32], [1, 0])
    assert dataset.episode_returns().tolist() == [16, 8]


def test_episodes_that_are_under_way_or_partly_overwritten_are_left_out():
    buffer = SequenceBuffer(4)
    assert buffer.episode_returns().tolist() == []
    for R, ends in [(1, 0), (2, 1), (4, 0), (8, 1), (16, 0)]:
        add(buffer, [R], [ends])
    assert buffer.episode_returns() == pytest.approx([12])
