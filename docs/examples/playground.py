"""PPO (Schulman et al. 2017) on a task of MuJoCo Playground. It needs the playground extra."""

import argparse

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.learners import Learner
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from coaxlike.proba_dists import SquashedNormalDist

NUM_ENVS, ROLLOUT, EPOCHS, MINIBATCHES = 128, 32, 4, 8


def make(env, seed, num_rollouts, learning_rate=2e-3, gamma=0.99):
    def actor_critic(S):
        size, small = env.action_space.shape[0], hk.initializers.TruncatedNormal(0.01)
        X, Y = (hk.nets.MLP([64, 64], activation=jnp.tanh, activate_final=True)(S) for _ in "XY")
        mu = hk.Linear(size, w_init=small)(X)
        logvar = jnp.broadcast_to(hk.get_parameter("logvar", (size,), init=jnp.zeros), mu.shape)
        return {"mu": mu, "logvar": logvar}, hk.Linear(1)(Y)[..., 0]

    observations = ObservationNormalizer(env)
    model = coaxlike.Network(actor_critic, env.observation, random_seed=seed)
    dist = SquashedNormalDist(env.action_space)
    pi = coaxlike.NetworkPolicy(model, observations, output=0, proba_dist=dist)
    rate = optax.linear_schedule(learning_rate, 0, num_rollouts * EPOCHS * MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate))
    return coaxlike.Agent(
        env=env,
        model=model,
        pi=pi,
        learner=Learner(ppo_loss, {"model": model}, optimizer, fixed={"pi": pi}),
        observations=observations,
        rewards=RewardNormalizer(env, gamma),
    )


def ppo_loss(nets, rows):
    S, A, logP, G, Adv = rows
    dist_params, V = nets.model(S)
    log_ratio = nets.pi.log_proba(dist_params, A) - logP
    actor = ops.clipped_surrogate(log_ratio, ops.normalize_advantages(Adv), 0.2)
    return jnp.mean(actor + 0.25 * ops.td_error(G, V) ** 2), {"value": V}


def act(agent):
    S = agent.observations.normalize(agent.env.observation)
    A, logP = agent.pi.act(S)
    outcome, info = agent.env.step_with_info(A)
    terms = {name: x for name, x in info.items() if name.startswith("reward/")}
    return S, A, logP, agent.rewards(outcome), terms


def step(agent, t):
    S, A, logP, outcome, terms = training.collect(agent, act, ROLLOUT)
    V, V_next = (agent.model(X)[1] for X in (S, agent.observations.normalize(outcome.S_next)))
    agent.observations(outcome.S_next)  # only now, so that V and V_next have the same statistics
    ends = outcome.terminated, outcome.truncated
    Adv = ops.gae(outcome.R, V, V_next, *ends, agent.rewards.gamma, 0.95)
    rows, size = (S, A, logP, V + Adv, Adv), Adv.size // MINIBATCHES
    batches = ops.shuffled_epochs(agent.pi.rng, rows, size, num_epochs=EPOCHS, batch_axes=2)
    metrics = agent.for_each(lambda agent, rows: agent.learner.update(rows), batches)
    return agent, (outcome, terms, metrics)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartpoleBalance", help="a task with one observation")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cut", type=int, default=250, help="the time limit while training")
    args = parser.parse_args(argv)

    env = envs.from_playground(
        args.env, NUM_ENVS, seed=args.seed, max_episode_steps=args.cut, reset_ratio=16
    )
    num_rollouts = args.steps // (NUM_ENVS * ROLLOUT)
    result = training.run(step, make(env, args.seed, num_rollouts), num_rollouts)
    whole = envs.from_playground(args.env, 100, seed=args.seed + 1_000)
    score = training.evaluate(result.agent.pi, whole).mean()
    print(f"mean return over 100 episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.cache_compilations()
    main()
