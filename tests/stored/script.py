"""A user's script, whose classes and functions a dump holds as bytecode.

`script_1.pkl.lz4` is what it wrote at commit 5774ecb, on Python 3.11. Never write that again.
"""

import sys

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike as cl
from coaxlike.core import Component, Number, State, compiled


class Total(Component):
    value = State()

    @compiled(static=["times"])
    def add(self, x, times=1):
        self.value += times * x


class Scaled(cl.td_learning.QLearning):
    scale = Number(0)

    @compiled
    def target_func(self, target_params, target_state, rng, transition_batch):
        return self.scale * super().target_func(target_params, target_state, rng, transition_batch)


def subclass(base):
    return type(f"Own{base.__name__}", (base,), {})


def make():
    env = cl.envs.make("CartPole-v1", seed=0)
    q = subclass(cl.Q)(lambda S, is_training: hk.Linear(2, w_init=jnp.ones)(S), env)
    pi = cl.Policy(lambda S, is_training: {"logits": hk.Linear(2)(S)}, env)
    learner, total = Scaled(q, optimizer=optax.adam(0.1)), Total()
    learner.scale, total.value = 2, 1
    return {
        "agent": subclass(cl.Agent)(learner=learner, total=total),
        "buffer": subclass(cl.experience_replay.PrioritizedReplayBuffer)(4).allocate(env),
        "normalizer": subclass(cl.normalizers.ObservationNormalizer)(env),
        "noise": subclass(cl.noise.OrnsteinUhlenbeckNoise)(),
        "penalty": subclass(cl.regularizers.KLDivRegularizer)(pi),
        "tracer": subclass(cl.reward_tracing.NStep)(1, 0.5).allocate(env),
        "example_data": cl.Q.example_data,
        "unbound": cl.Policy.batch_mode,
        "row_sum": cl.unvectorize(lambda X: X.sum(axis=1)),
        # cloudpickle takes these attributes for submodules, and imports those when it loads.
        "words": lambda x: (cl.reward_tracing.NStep, cl.envs.make, x.frames, x.dynamics, x.base),
    }


if __name__ == "__main__":
    cl.utils.dump(make(), sys.argv[1])
