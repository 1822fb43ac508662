"""The SAC of docs/examples, in a Python loop round Gymnasium's Pendulum-v1."""

import numpy as np

import coaxlike
from benchmarks.programs import agents, protocol, trees
from coaxlike.experience_replay import SimpleReplayBuffer
from docs.examples import sac as example


def setup(steps=200, capacity=50_000):
    env = coaxlike.envs.from_gymnasium("Pendulum-v1", num_envs=1, seed=0)
    agent = example.make(env, seed=0)
    agent.buffer = SimpleReplayBuffer(capacity, random_seed=0).allocate(env)
    for A in np.random.default_rng(0).uniform(-2, 2, (300, 1, 1)).astype(np.float32):
        S = env.observation
        batch, valid = agent.tracer.step(S, A, np.zeros(1, np.float32), env.step(A))
        agent.buffer.add(batch, where=valid)
    rows = agent.buffer.sample(256)
    while len(agent.buffer) < capacity:  # what the rows hold does not change the cost
        agent.buffer.add(rows)

    def step(agent, t):
        return example.step(agent, example.WARM_UP + t)

    advance = agents.stepper(step, agent, agent.targets)
    return protocol.training(
        lambda: advance(steps),
        steps,
        lambda: trees.adam_steps(agent.actor.optimizer_state),
        parameters=trees.size([agent.pi.params, agent.qs.params]),
        batch_size=256,
        capacity=len(agent.buffer),
        envs=env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
