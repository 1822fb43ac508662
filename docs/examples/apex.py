"""Ape-X (Horgan et al. 2018) in threads: actors that explore at different rates, and a learner."""

import argparse
import logging
import math
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import gymnasium
import haiku as hk
import optax

import coaxlike
from coaxlike import training
from coaxlike.experience_replay import PrioritizedReplayBuffer
from coaxlike.reward_tracing import NStep
from coaxlike.td_learning import DoubleQLearning
from coaxlike.value_losses import mse
from coaxlike.wrappers import TrainMonitor

EPSILONS = 0.4, 0.1, 0.02  # one actor for each
WARM_UP = 500
STEPS_PER_UPDATE = 4


class ApexWorker(coaxlike.Worker):
    def __init__(self, args, q, name, param_store=None, epsilon=0.0, buffer=None):
        self.q, self.q_targ, self.updates, self.max_steps = q.copy(), q.copy(), 0, args.steps
        rate = optax.linear_schedule(2e-3, 0.0, args.steps // STEPS_PER_UPDATE)
        self.learner = DoubleQLearning(
            self.q, q_targ=self.q_targ, optimizer=optax.adam(rate), loss_function=mse
        )
        env = TrainMonitor(gymnasium.make(args.env), smoothing=3, name=name, level=args.log)
        pi, tracer = coaxlike.EpsilonGreedy(self.q, epsilon), NStep(n=10, gamma=0.99)
        super().__init__(env, param_store, pi, tracer, buffer, WARM_UP, name)

    def get_state(self):
        return self.q.params, self.q_targ.params, self.updates

    def set_state(self, state):
        self.q.params, self.q_targ.params, self.updates = state

    def trace(self, s, a, r, done, logp=0.0, w=1.0):
        self.tracer.add(s, a, r, done, logp, w)
        if done:
            # Episodes come in every length, and each new batch size would be compiled.
            for chunk in coaxlike.utils.chunks_pow2(self.tracer.flush()):
                self.buffer_add(chunk, self.learner.td_error(chunk))

    def learn(self, transition_batch):
        metrics, td_error = self.learner.update(transition_batch, return_td_error=True)
        self.buffer_update(transition_batch.idx, td_error)
        self.q_targ.soft_update(self.q, tau=0.02)
        self.updates += 1
        return metrics

    def rollout(self):
        super().rollout()
        # Wait for the learner, or its number of updates would be up to the thread scheduler.
        pull = self.pull_getattr
        while WARM_UP + STEPS_PER_UPDATE * pull("updates") < pull("env.T") < self.max_steps:
            time.sleep(0.01)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=100_000, help="at most, of all actors")
    parser.add_argument("--seed", type=int, default=0, help="threads still make each run differ")
    parser.add_argument("--log", default=logging.INFO, help="WARNING hides the episodes")
    args = parser.parse_args(argv)
    env = gymnasium.make(args.env)

    def network(S, is_training):
        return hk.nets.MLP([64, 64, env.action_space.n])(S)

    q = coaxlike.Q(network, env, random_seed=args.seed)
    buffer = PrioritizedReplayBuffer(100_000, alpha=0.6, beta=0.8, random_seed=args.seed)
    store = ApexWorker(args, q, "store", buffer=buffer)
    learner = ApexWorker(args, q, "learner", store)
    actors = [ApexWorker(args, q, f"actor {i}", store, eps) for i, eps in enumerate(EPSILONS)]
    for i, actor in enumerate(actors):
        actor.env.reset(seed=len(actors) * args.seed + i)

    goal = env.spec.reward_threshold  # the first actor to reach it ends the run
    with ThreadPoolExecutor(len(actors) + 1) as pool:
        try:
            jobs = [pool.submit(actor.rollout_loop, args.steps, goal) for actor in actors]
            jobs.append(pool.submit(learner.learn_loop, args.steps, batch_size=64))
            wait(jobs, return_when=FIRST_COMPLETED)
        finally:
            store.push_setattr("env.T", math.inf)  # ends every loop, also after an error or Ctrl-C
    for job in jobs:
        job.result()  # raises what its thread raised

    best = max(actors, key=lambda actor: actor.env.avg_G)
    score = training.evaluate(best.pi, args.env, seed=args.seed + 1_000).mean()
    print(f"mean return over 100 episodes: {score:.1f}, after {store.updates} updates")
    return score


if __name__ == "__main__":
    training.cache_compilations()
    main()
