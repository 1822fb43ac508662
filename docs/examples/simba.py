"""SimBa (Lee et al. 2025): SAC with residual networks, normalised observations and resets."""

import argparse
from functools import partial

import jax.numpy as jnp
import optax
from flax import nnx

import coaxlike
from coaxlike import envs, ops, plasticity, training
from coaxlike.experience_replay import SimpleReplayBuffer
from coaxlike.learners import Learner
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.policy_objectives import SoftPG
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.regularizers import Temperature
from coaxlike.reward_tracing import NStep

UPDATES, BATCH_SIZE, TAU, REWARD_SCALE = 3, 128, 0.03, 0.1
CAPACITY = 15_000  # small networks learn faster from recent steps alone


class Block(nnx.Module):
    def __init__(self, width, rngs):
        linear = partial(nnx.Linear, kernel_init=nnx.initializers.he_normal(), rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.expand, self.contract = linear(width, 4 * width), linear(4 * width, width)

    def __call__(self, X):
        return X + self.contract(nnx.relu(self.expand(self.norm(X))))


def simba(inputs, width, outputs, rngs, blocks=2):
    return nnx.Sequential(
        nnx.Linear(inputs, width, rngs=rngs),
        *(Block(width, rngs) for _ in range(blocks)),
        nnx.LayerNorm(width, rngs=rngs),
        nnx.Linear(width, outputs, rngs=rngs),
    )


def make(env, seed, num_steps, learning_rate=2e-3, gamma=0.99, actor_width=32, critic_width=48):
    [observations], [actions] = env.observation_space.shape, env.action_space.shape

    class Actor(nnx.Module):
        def __init__(self, rngs):
            self.layers = simba(observations, actor_width, 2 * actions, rngs)

        def __call__(self, S):
            mu, logvar = jnp.split(self.layers(S), 2, axis=1)
            return {"mu": mu, "logvar": logvar}

    class Critic(nnx.Module):
        def __init__(self, rngs):
            self.layers = simba(observations + actions, critic_width, 1, rngs)

        def __call__(self, S, A):
            return self.layers(jnp.hstack([S, A])).ravel()

    def adamw(updates):
        return optax.adamw(optax.linear_schedule(learning_rate, 0, updates), weight_decay=0.01)

    normalizer = ObservationNormalizer(env)
    dist = SquashedNormalDist(env.action_space, clip_logvar=(-20, 4))
    pi = coaxlike.Policy(Actor, normalizer, proba_dist=dist, random_seed=seed)
    q = coaxlike.Q(Critic, normalizer, random_seed=pi.rng)
    q_targ = q.copy()
    alpha = Temperature(pi, initial=0.1, target_entropy=-actions / 2)
    fixed = {"pi": pi, "q_targ": q_targ, "alpha": alpha}
    return coaxlike.Agent(
        env=env,
        warm_up=num_steps // 20,
        reset_step=num_steps // 10,  # the networks start again, and the replay is kept
        normalizer=normalizer,
        pi=pi,
        q=q,
        q_targ=q_targ,
        actor=SoftPG(pi, [q], adamw(num_steps), temperature=alpha, train_temperature=True),
        critic=Learner(critic_loss, {"q": q}, adamw(UPDATES * num_steps), fixed=fixed),
        tracer=NStep(n=1, gamma=gamma).allocate(env),
        buffer=SimpleReplayBuffer(CAPACITY, random_seed=seed).allocate(env),
    )


def critic_loss(nets, batch):
    A_next, logP_next = nets.pi.act(batch.S_next)
    V_next = nets.q_targ.batch(batch.S_next, A_next) - nets.alpha.value * logP_next
    Q = nets.q.batch(batch.S, batch.A)
    return jnp.square(ops.td_target(REWARD_SCALE * batch.Rn, batch.In, V_next) - Q).mean(), {"Q": Q}


def sample(agent):
    """Replay holds raw observations, so that old and new ones get today's statistics."""
    return agent.normalizer.normalize(agent.buffer.sample(BATCH_SIZE, replace=True))


def update_critic(agent):
    metrics = agent.critic.update(sample(agent))
    agent.q_targ.soft_update(agent.q, tau=TAU)
    return metrics


def learn(agent):
    return agent.repeat(update_critic, UPDATES), agent.actor.update(sample(agent))


def step(agent, t):
    S = agent.env.observation
    A, logP = agent.pi.act(agent.normalizer(S))
    outcome = agent.env.step(A)
    batch, valid = agent.tracer.step(S, A, logP, outcome)
    agent.buffer.add(batch, where=valid)
    agent.when(t == agent.reset_step, plasticity.reset)
    return agent, (outcome, agent.when(t >= agent.warm_up, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    env = source(args.env, num_envs=1, seed=args.seed)
    result = training.run(step, make(env, args.seed, args.steps), args.steps)
    score = training.evaluate(result.agent.pi, args.env, seed=args.seed + 1_000).mean()
    print(f"mean return over 100 episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
