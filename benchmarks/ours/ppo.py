"""PPO as a coaxlike agent.

`--source` is one of `agents.SOURCES`. With `--metrics 1` the step reports its metrics.
"""

import haiku as hk
import jax
import jax.numpy as jnp
import optax

import coaxlike
from benchmarks.harness import protocol
from benchmarks.ours import agents
from benchmarks.workloads import trees
from coaxlike import ops, training
from coaxlike.policy_objectives import PPOClip
from coaxlike.regularizers import EntropyRegularizer
from coaxlike.reward_tracing import TransitionBatch
from coaxlike.td_learning import SimpleTD
from coaxlike.value_losses import mse

ENV, EPOCHS, MINIBATCHES = "CartPole-v1", 4, 4


def actor(S, is_training):
    return {"logits": hk.nets.MLP([64, 64, 2], activation=jnp.tanh)(S)}


def critic(S, is_training):
    return hk.nets.MLP([64, 64, 1], activation=jnp.tanh)(S).ravel()


def act(agent):
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    return S, A, logP, agent.env.step(A)


def learn(agent, rows):
    S, A, logP, G, Adv = rows
    batch = TransitionBatch(S, A, logP, Rn=G, In=jnp.zeros_like(G), S_next=S)
    return agent.actor.update(batch, ops.normalize_advantages(Adv)) | agent.critic.update(batch)


def make(source, envs, seed):
    env = agents.SOURCES[source](ENV, num_envs=envs, seed=seed)
    pi = coaxlike.Policy(actor, env, random_seed=2 * seed)
    v = coaxlike.V(critic, env, random_seed=2 * seed + 1)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))
    return coaxlike.Agent(
        env=env,
        pi=pi,
        v=v,
        actor=PPOClip(pi, optimizer, EntropyRegularizer(pi, 0.01)),
        critic=SimpleTD(v, optimizer=optimizer, loss_function=mse),
    )


def setup(source="jax", rollouts=4, envs=16, rollout=128, seeds=1, metrics=0):
    if seeds == 1:
        agent = make(source, envs, 0)
    else:
        agent = jax.vmap(lambda seed: make(source, envs, seed))(jnp.arange(seeds))
    batch_size = envs * rollout // MINIBATCHES

    def step(agent, t):
        S, A, logP, outcome = training.collect(agent, act, rollout)
        R = outcome.R
        V, V_next = (agent.v.batch(X).reshape(R.shape) for X in (S, outcome.S_next))
        Adv = ops.gae(R, V, V_next, outcome.terminated, outcome.truncated, 0.99, 0.95)
        rows = jax.tree.map(lambda x: x.reshape(R.size, *x.shape[2:]), (S, A, logP, V + Adv, Adv))
        rows = ops.shuffled_epochs(agent.pi.rng, rows, batch_size, num_epochs=EPOCHS)
        report = agent.for_each(learn, rows)
        return agent, (outcome, report) if metrics else None

    advance = agents.stepper(step, agent, agent.v, sweep_axes=int(seeds > 1))
    return protocol.training(
        lambda: advance(rollouts),
        rollouts * rollout * envs * seeds,
        lambda: trees.adam_steps(agent.actor.optimizer_state),
        lambda: agents.dispatched_on_a_gpu(step, agent),
        parameters=trees.size([agent.pi.params, agent.v.params]) // seeds,
        batch_size=batch_size,
        envs=agent.env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
