"""MuZero (Schrittwieser et al. 2020), which searches through a model that it learns."""

import argparse
from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, search, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner

NUM_ENVS, SIMULATIONS, WARM_UP, UPDATES = 16, 16, 50, 2
BATCH_SIZE, UNROLL, N, GAMMA = 64, 5, 10, 0.99
UNITS, LATENT = 64, 32
ATOMS = np.linspace(-10, 10, 21)  # of values and rewards, after ops.signed_hyperbolic


def scaled(latent):
    low, high = latent.min(axis=-1, keepdims=True), latent.max(axis=-1, keepdims=True)
    return (latent - low) / (high - low + 1e-5)


def decoded(logits):
    return ops.signed_parabolic(ops.two_hot_mean(jax.nn.softmax(logits), ATOMS))


def two_hot_loss(logits, target, W):
    return ops.two_hot_loss(ops.signed_hyperbolic(target), logits, ATOMS, W=W)


def represent(nets, S):
    return nets.h(S)


def dynamics(nets, key, latent, A):
    latent, R_logits = nets.g(latent, A)
    return latent, decoded(R_logits)


def predict(nets, latent):
    logits, V_logits = nets.f(latent)
    return logits, decoded(V_logits)


def make(env, seed, num_steps, learning_rate=3e-3):
    n = env.action_space.n

    def h(S):
        return scaled(hk.nets.MLP([UNITS, LATENT])(S))

    def g(latent, A):
        X = jax.nn.elu(hk.Linear(UNITS)(jnp.concatenate([latent, jax.nn.one_hot(A, n)], axis=-1)))
        return scaled(latent + hk.Linear(LATENT)(X)), hk.Linear(len(ATOMS), w_init=jnp.zeros)(X)

    def f(latent):
        X = jax.nn.elu(hk.Linear(UNITS)(latent))
        return hk.Linear(n, w_init=jnp.zeros)(X), hk.Linear(len(ATOMS), w_init=jnp.zeros)(X)

    keys, latent = jax.random.split(jax.random.key(seed), 3), jnp.zeros((1, LATENT))
    nets = {
        "h": coaxlike.Network(h, env.observation, random_seed=keys[0]),
        "g": coaxlike.Network(g, latent, jnp.zeros(1, int), random_seed=keys[1]),
        "f": coaxlike.Network(f, latent, random_seed=keys[2]),
    }
    pi = search.ModelSearch(
        represent, dynamics, predict, nets, env, num_simulations=SIMULATIONS, gamma=GAMMA
    )
    adam = optax.adam(optax.linear_schedule(learning_rate, 0, num_steps * UPDATES))
    return coaxlike.Agent(
        env=env,
        pi=pi,
        learner=Learner(loss, nets, optax.chain(optax.clip_by_global_norm(5), adam)),
        buffer=SequenceBuffer(20_000, seed).allocate(env, extras=jnp.zeros((env.num_envs, n))),
    )


def loss(nets, steps):
    def unroll(latent, A):
        latent, R_logits = nets.g(latent, A)
        return ops.scale_gradient(latent, 0.5), (latent, R_logits)

    _, V_next = predict(nets, nets.h(steps.S_next))
    ends = steps.terminated, steps.truncated
    targets = ops.muzero_targets(
        steps.R, V_next, *ends, GAMMA, N, policy=steps.extras, num_steps=UNROLL
    )
    first = nets.h(steps.S[0])
    _, (latents, R_logits) = jax.lax.scan(unroll, first, steps.A[:UNROLL])
    logits, V_logits = nets.f(jnp.concatenate([first[None], latents]))
    losses = {
        "policy": ops.softmax_cross_entropy(logits, targets.policy, targets.policy_weight).mean(),
        "value": two_hot_loss(V_logits, targets.V, targets.V_weight).mean(),
        "reward": two_hot_loss(R_logits, targets.R, targets.step_weight).mean(),
    }
    return sum(losses.values()), losses


def learn(agent):
    return agent.learner.update(agent.buffer.sample_sequences(BATCH_SIZE, UNROLL + N))


def step(agent, t):
    S = agent.env.observation
    A, found = agent.pi.act(S)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome, extras=found.policy)
    return agent, (outcome, agent.when(t >= WARM_UP, lambda agent: agent.repeat(learn, UPDATES)))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1", help="a task with discrete actions")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    env, num_steps = source(args.env, num_envs=NUM_ENVS, seed=args.seed), args.steps // NUM_ENVS
    result = training.run(step, make(env, args.seed, num_steps), num_steps)
    score = training.evaluate(result.agent.pi, args.env, seed=args.seed + 1_000).mean()
    print(f"mean return over 100 episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
