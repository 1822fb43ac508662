"""DQN as a compiled coaxlike agent. With `--metrics 1`, the step also reports its metrics."""

import haiku as hk
import jax
import jax.numpy as jnp
import optax

import coaxlike
from benchmarks.harness import protocol
from benchmarks.ours import agents
from benchmarks.workloads import trees
from coaxlike.experience_replay import SimpleReplayBuffer
from coaxlike.reward_tracing import NStep
from coaxlike.td_learning import QLearning


def network(S, is_training):
    return hk.nets.MLP([64, 64, 2])(S)


def make(seed, capacity, envs=1):
    env = coaxlike.envs.make("CartPole-v1", num_envs=envs, seed=seed)
    q = coaxlike.Q(network, env, random_seed=seed)
    q_targ = q.copy()
    return coaxlike.Agent(
        env=env,
        q=q,
        q_targ=q_targ,
        pi=coaxlike.EpsilonGreedy(q, epsilon=0.1),
        learner=QLearning(q, q_targ=q_targ, optimizer=optax.adam(1e-3)),
        tracer=NStep(n=1, gamma=0.99).allocate(env),
        buffer=SimpleReplayBuffer(capacity, random_seed=seed).allocate(env),
    )


def make_step(warm_up, batch_size, metrics, replace=False):
    def learn(agent):
        report = agent.learner.update(agent.buffer.sample(batch_size, replace=replace))
        agent.q_targ.soft_update(agent.q, tau=0.01)
        return report if metrics else None

    def step(agent, t):
        S = agent.env.observation
        A, logP = agent.pi.act(S)
        outcome = agent.env.step(A)
        batch, valid = agent.tracer.step(S, A, logP, outcome)
        agent.buffer.add(batch, where=valid)
        report = agent.when(t >= warm_up, learn)
        return agent, (outcome, report) if metrics else None

    return step


def setup(steps=2_000, capacity=50_000, batch_size=64, envs=1, seeds=1, metrics=0, replace=0):
    if seeds == 1:
        agent = make(0, capacity, envs)
    else:
        agent = jax.vmap(lambda seed: make(seed, capacity, envs))(jnp.arange(seeds))
    step = make_step(capacity // envs, batch_size, metrics, bool(replace))
    advance = agents.stepper(step, agent, agent.q_targ, sweep_axes=int(seeds > 1))
    advance(capacity // envs)
    return protocol.training(
        lambda: advance(steps),
        steps * envs * seeds,
        lambda: trees.adam_steps(agent.learner.optimizer_state),
        lambda: agents.dispatched_on_a_gpu(step, agent),
        parameters=trees.size(agent.q.params) // seeds,
        batch_size=batch_size,
        capacity=agent.buffer.capacity,
        envs=agent.env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
