"""MAPPO (Yu et al. 2022): PPO for a team, with one shared actor and a central critic."""

import argparse
from functools import partial

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.learners import Learner
from coaxlike.normalizers import RewardNormalizer

NUM_ENVS, ROLLOUT, EPOCHS, MINIBATCHES = 32, 32, 4, 4
GAMES = {  # they need the jaxmarl extra, or the pettingzoo extra and mpe2
    "spread": partial(envs.from_jaxmarl, "MPE_simple_spread_v3"),
    "3m": partial(envs.from_jaxmarl, "HeuristicEnemySMAX", scenario="3m"),
    "pettingzoo": partial(envs.from_pettingzoo, "mpe2:mpe/simple_spread_v4", compiled=True),
}


def make(env, seed, num_rollouts, learning_rate=3e-3, gamma=0.9):
    agents = envs.each_agent(env)

    def network(features, outputs, scale):
        init = hk.initializers.Orthogonal
        X = hk.nets.MLP([64, 64], init(2**0.5), activate_final=True)(jnp.hstack(features))
        return hk.Linear(outputs, w_init=init(scale))(X)

    def actor(S, is_training):
        logits = network([S["observation"], S["agent"]], agents.action_space.n, 0.01)
        return {"logits": jnp.where(S["action_mask"], logits, -jnp.inf)}

    def critic(S, is_training):
        return network([S["state"], S["observation"], S["agent"]], 1, 1.0).ravel()

    pi = coaxlike.Policy(actor, agents, random_seed=seed)
    v = coaxlike.V(critic, envs.each_agent(env, state=True), random_seed=pi.rng)
    adam = optax.adam(optax.linear_schedule(learning_rate, 0, num_rollouts * EPOCHS * MINIBATCHES))
    learner = Learner(loss, {"pi": pi, "v": v}, optax.chain(optax.clip_by_global_norm(0.5), adam))
    rewards = RewardNormalizer(agents, gamma)
    return coaxlike.Agent(env=env, pi=pi, v=v, learner=learner, rewards=rewards)


def loss(nets, games):
    S, A, logP, G, Adv, valid = games
    dist_params, alive = nets.pi.batch_dist_params(S), S["alive"]
    log_ratio = nets.pi.log_proba(dist_params, A) - logP
    surrogate = ops.clipped_surrogate(log_ratio, ops.normalize_advantages(Adv, W=alive), 0.2)
    entropy = nets.pi.proba_dist.entropy(dist_params)
    # A dead agent cannot act, but its return may go on: only the actor leaves it out.
    actor = ops.masked_mean(surrogate - 0.01 * entropy, alive)
    critic = ops.masked_mean(0.5 * ops.td_error(G, nets.v.batch(S)) ** 2, valid)
    return actor + 0.5 * critic, {"entropy": ops.masked_mean(entropy, alive)}


def act(agent):
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    return S, A, logP, agent.rewards(agent.env.step_by_agent(A))


def step(agent, t):
    S, A, logP, outcome = training.collect(agent, act, ROLLOUT)
    V, V_next = agent.v.batch(S), agent.v.batch(outcome.S_next)
    ends = outcome.terminated, outcome.truncated
    Adv = ops.gae(outcome.R, V, V_next, *ends, agent.rewards.gamma, 0.9)
    games, size = (S, A, logP, V + Adv, Adv, outcome.valid), outcome.game.R.size // MINIBATCHES
    batches = ops.shuffled_epochs(agent.pi.rng, games, size, num_epochs=EPOCHS, batch_axes=2)
    return agent, (outcome, agent.for_each(lambda agent, x: agent.learner.update(x), batches))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="spread", choices=GAMES)
    parser.add_argument("--steps", type=int, default=1_000_000, help="each counts once for a game")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--gamma", type=float, default=0.9)
    args = parser.parse_args(argv)

    env = GAMES[args.env](NUM_ENVS, seed=args.seed)
    num_rollouts = args.steps // (NUM_ENVS * ROLLOUT)
    agent = make(env, args.seed, num_rollouts, args.learning_rate, args.gamma)
    result = training.run(step, agent, num_rollouts)
    score = training.evaluate(agent.pi, env, 256, seed=args.seed + 1_000).mean()
    chance = training.evaluate(coaxlike.RandomPolicy(env, 0), env, 256, seed=args.seed).mean()
    print(f"an agent's mean return over 256 games: {score:.2f}, and {chance:.2f} at random")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
