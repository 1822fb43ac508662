"""MAPPO on JaxMARL's simple spread, as a coaxlike agent."""

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from benchmarks.harness import protocol
from benchmarks.ours import agents
from benchmarks.workloads import trees
from coaxlike import ops, training
from coaxlike.envs import each_agent, from_jaxmarl
from coaxlike.learners import Learner

EPOCHS, MINIBATCHES = 4, 4


def actor(S, is_training):
    return {"logits": hk.nets.MLP([64, 64, 5])(jnp.hstack([S["observation"], S["agent"]]))}


def critic(S, is_training):
    return hk.nets.MLP([64, 64, 1])(jnp.hstack([S["state"], S["agent"]])).ravel()


def loss(nets, games):
    S, A, logP, G, Adv = games
    dist_params = nets.pi.batch_dist_params(S)
    log_ratio = nets.pi.log_proba(dist_params, A) - logP
    surrogate = ops.clipped_surrogate(log_ratio, ops.normalize_advantages(Adv), 0.2)
    entropy = nets.pi.proba_dist.entropy(dist_params)
    return jnp.mean(surrogate - 0.01 * entropy + 0.25 * ops.td_error(G, nets.v.batch(S)) ** 2)


def act(agent):
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    return S, A, logP, agent.env.step_by_agent(A)


def setup(rollouts=8, envs=32, rollout=32):
    env = from_jaxmarl("MPE_simple_spread_v3", envs, seed=0)
    pi = coaxlike.Policy(actor, each_agent(env), random_seed=0)
    v = coaxlike.V(critic, each_agent(env, state=True), random_seed=1)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))
    agent = coaxlike.Agent(
        env=env, pi=pi, v=v, learner=Learner(loss, {"pi": pi, "v": v}, optimizer)
    )
    batch_size = envs * rollout // MINIBATCHES

    def step(agent, t):
        S, A, logP, outcome = training.collect(agent, act, rollout)
        V, V_next = agent.v.batch(S), agent.v.batch(outcome.S_next)
        Adv = ops.gae(outcome.R, V, V_next, outcome.terminated, outcome.truncated, 0.99, 0.95)
        games = S, A, logP, V + Adv, Adv
        games = ops.shuffled_epochs(
            agent.pi.rng, games, batch_size, num_epochs=EPOCHS, batch_axes=2
        )
        agent.for_each(lambda agent, games: agent.learner.update(games), games)
        return agent, None

    advance = agents.stepper(step, agent, agent.v)
    return protocol.training(
        lambda: advance(rollouts),
        rollouts * rollout * envs,
        lambda: trees.adam_steps(agent.learner.optimizer_state),
        parameters=trees.size([pi.params, v.params]),
        batch_size=batch_size,
        envs=env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
