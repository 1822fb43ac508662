"""A compiled cycle of replay. With `--prioritized 1`, it also updates the sample's priorities.

With `--adds-last 1`, it samples before it adds.
"""

import coaxlike
from benchmarks.harness import protocol
from benchmarks.workloads import cycling, priorities
from coaxlike.experience_replay import PrioritizedReplayBuffer, SimpleReplayBuffer
from coaxlike.reward_tracing import TransitionBatch


def setup(
    capacity=1_000_000,
    added=1_024,
    batch_size=4_096,
    cycles=200,
    prioritized=0,
    replace=1,
    adds_last=0,
):
    fields, errors = priorities.cartpole_rows(added), priorities.errors(batch_size)
    rows = TransitionBatch(**fields)
    if prioritized:
        buffer = PrioritizedReplayBuffer(capacity, priorities.ALPHA, priorities.BETA, random_seed=0)
    else:
        buffer = SimpleReplayBuffer(capacity, random_seed=0)
    buffer.allocate(rows).add(TransitionBatch(**priorities.cartpole_rows(capacity)))

    def sample(agent):
        if not prioritized:
            batch = agent.buffer.sample(batch_size, replace=bool(replace))
            return {name: getattr(batch, name) for name in fields}
        batch = agent.buffer.sample(batch_size)
        agent.buffer.update(batch.idx, errors)
        return {name: getattr(batch, name) for name in [*fields, "W"]}

    def cycle(agent):
        if adds_last:
            batch = sample(agent)
            agent.buffer.add(rows)
        else:
            agent.buffer.add(rows)
            batch = sample(agent)
        return agent, batch

    agent = coaxlike.Agent(buffer=buffer)
    return cycling.measured(agent, cycle, lambda agent: agent.buffer.size, cycles, added)


if __name__ == "__main__":
    protocol.main(setup)
