"""The learners that are compared with coax. Each case takes the library as its argument."""

from functools import partial

import jax
import numpy as np
import optax
from gymnasium.spaces import Discrete

from tests.parity import parts
from tests.parity.parts import BINS, CERTAIN, VALUE_RANGE, network, weighted

ADVANTAGES = np.array([1.0, -2.0, 0.5, -0.3, 2.0, 0.7], np.float32)


def value_function(coax, env, seed, form, modeltype, kind="Q", **options):
    func = network(lambda x, *axes: parts.value_head(x, form, *axes), modeltype)
    kind = "V" if modeltype == 0 else kind
    if form != "plain":
        kind = f"Stochastic{kind}"
        options.update(value_range=VALUE_RANGE if form == "categorical" else None, num_bins=BINS)
    return weighted(getattr(coax, kind)(func, env, random_seed=seed, **options), seed)


def policy(coax, env, seed, logvar=None):
    space, dist = env.action_space, None
    if logvar is not None:
        dist = coax.proba_dists.NormalDist(space, clip_logvar=(logvar, 20.0))
    func = network(lambda x: parts.dist_head(x, space, logvar), 0)
    return weighted(coax.Policy(func, env, proba_dist=dist, random_seed=seed), seed)


def regularizer(coax, name, f):
    if name == "entropy":
        return coax.regularizers.EntropyRegularizer(f, beta=0.3)
    if name == "n-step":
        return coax.regularizers.NStepEntropyRegularizer(f, [0, 1, 2], beta=0.3, gamma=0.8)
    if name == "kl":
        priors = jax.tree_util.tree_map(
            lambda x: np.linspace(-1, 0.5, x.size, dtype=np.float32).reshape(x.shape),
            f.proba_dist.default_priors,
        )
        return coax.regularizers.KLDivRegularizer(f, beta=0.3, priors=priors)
    return None


def critic_options(coax, pi, log):
    options = {"value_transform": coax.value_transforms.LogTransform(2.0)} if log else {}
    if not isinstance(pi.action_space, Discrete):
        # Only for a critic that takes the policy's variates does coax use one form of action.
        options["action_preprocessor"] = pi.proba_dist.preprocess_variate
    return options


def td(name, form, modeltype, coax, actions="discrete", log=False, penalty=None, **options):
    env = parts.make_env(actions)
    is_discrete = actions == "discrete"
    pi = policy(
        coax, env, 10, CERTAIN if name == "SoftClippedDoubleQLearning" and not is_discrete else None
    )
    make = partial(value_function, coax, env, form=form, modeltype=modeltype)
    f = make(1, **critic_options(coax, pi, log))
    targets = [weighted(f.copy(), seed) for seed in (2, 3)]
    if "Clipped" in name:
        policies = None if is_discrete else [pi, weighted(pi.copy(), 11)]
        options.update(q_targ_list=targets, pi_targ_list=policies)
    elif not options.pop("no_target", False):
        options["v_targ" if name == "SimpleTD" else "q_targ"] = targets[0]
    if name == "ExpectedSarsa":
        follow = options.pop("follow", None)
        options["pi_targ"] = pi if follow is None else getattr(coax, follow)(f, 0.4)
    elif name in ("QLearning", "DoubleQLearning") and not is_discrete:
        options["pi_targ"] = pi
    if "loss_function" in options:
        options["loss_function"] = getattr(coax.value_losses, options["loss_function"])
    options.setdefault("optimizer", optax.sgd(0.5))
    learner = getattr(coax.td_learning, name)(
        f, policy_regularizer=regularizer(coax, penalty, pi), **options
    )
    # coax leaves the weights out of a categorical loss.
    return learner, f, [parts.make_batch(coax, env, weights=form != "categorical")]


def objective(name, actions, coax, form="plain", modeltype=1, log=False, penalty=None, **options):
    env = parts.make_env(actions)
    pi = policy(coax, env, 10, CERTAIN if name == "SoftPG" and actions == "box" else None)
    critics = []
    if name in ("DeterministicPG", "SoftPG"):
        q = value_function(coax, env, 1, form, modeltype, **critic_options(coax, pi, log))
        critics = [q] if name == "DeterministicPG" else [[q, weighted(q.copy(), 2)]]
    options.setdefault("optimizer", optax.sgd(0.5))
    learner = getattr(coax.policy_objectives, name)(
        pi, *critics, regularizer=regularizer(coax, penalty, pi), **options
    )
    return learner, pi, [parts.make_batch(coax, env), ADVANTAGES]


def model(kind, modeltype, coax, observations=parts.OBSERVATIONS, log=False, **options):
    env = parts.make_env("discrete", observations)
    if kind == "RewardFunction":
        transform = coax.value_transforms.LogTransform(2.0) if log else None
        f = value_function(coax, env, 1, "plain", modeltype, kind, value_transform=transform)
    else:
        width = int(observations.n) if isinstance(observations, Discrete) else 2
        func = network(lambda x, *axes: parts.dense(x, *axes, width), modeltype)
        f = weighted(coax.TransitionModel(func, env, random_seed=1), 1)
    if "loss_function" in options:
        options["loss_function"] = getattr(coax.value_losses, options["loss_function"])
    options.setdefault("optimizer", optax.sgd(0.5))
    return coax.model_updaters.ModelUpdater(f, **options), f, [parts.make_batch(coax, env)]


CASES = {}


def add(build, *arguments, **options):
    words = [*map(str, arguments), *(f"{key}={value}" for key, value in options.items())]
    CASES[" ".join(words)] = partial(build, *arguments, **options)


# Every learner meets each form and each type that coax gets right, though not each pair of them.
add(td, "SimpleTD", "plain", 0, log=True)
add(td, "SimpleTD", "categorical", 0, penalty="entropy")
add(td, "Sarsa", "plain", 1, actions="multi")
add(td, "Sarsa", "plain", "norm", no_target=True)
add(td, "Sarsa", "categorical", 1, actions="box", penalty="n-step")
add(td, "Sarsa", "quantile", 2, log=True)
add(td, "ExpectedSarsa", "plain", "linear", penalty="kl")
add(td, "ExpectedSarsa", "plain", 2, follow="EpsilonGreedy")
add(td, "ExpectedSarsa", "plain", 2, follow="BoltzmannPolicy")
add(td, "QLearning", "plain", 2, no_target=True, optimizer=None, loss_function="mse")
add(td, "QLearning", "plain", 1, actions="box", log=True)
add(td, "QLearning", "categorical", 2, penalty="kl")
add(td, "QLearning", "quantile", 1)
add(td, "DoubleQLearning", "plain", 1, log=True)
add(td, "DoubleQLearning", "categorical", 1, actions="box")
add(td, "DoubleQLearning", "quantile", 2, penalty="entropy")
add(td, "SoftQLearning", "plain", 1)
add(td, "SoftQLearning", "plain", 2, temperature=0.3, penalty="entropy")
add(td, "ClippedDoubleQLearning", "plain", 2, log=True)
add(td, "ClippedDoubleQLearning", "categorical", 1)
add(td, "ClippedDoubleQLearning", "quantile", 1, actions="box")
add(td, "SoftClippedDoubleQLearning", "plain", 1, actions="box", penalty="entropy")
add(td, "SoftClippedDoubleQLearning", "categorical", 1, actions="box")
add(td, "SoftClippedDoubleQLearning", "quantile", 2)
add(objective, "VanillaPG", "discrete", penalty="entropy", optimizer=None)
add(objective, "VanillaPG", "box", penalty="kl")
add(objective, "VanillaPG", "multi")
add(objective, "PPOClip", "discrete", penalty="kl", epsilon=0.1)
add(objective, "PPOClip", "dict", penalty="entropy")
add(objective, "DeterministicPG", "box", form="categorical")
add(objective, "DeterministicPG", "discrete")
add(objective, "SoftPG", "box", penalty="entropy")
add(objective, "SoftPG", "box", form="quantile")
add(model, "RewardFunction", 1, log=True)
add(model, "RewardFunction", 2, loss_function="mse")
add(model, "TransitionModel", 1)
add(model, "TransitionModel", 2, observations=Discrete(4))


def outcome(case, coax):
    """The TD errors and metrics of two updates in a row, and the weights and state after them."""
    learner, trained, arguments = case(coax)
    numbers = {}
    for step in 1, 2:
        if hasattr(learner, "td_error"):
            metrics, numbers[f"{step} td_error"] = learner.update(*arguments, return_td_error=True)
        else:
            metrics = learner.update(*arguments)
        numbers.update({f"{step} {name}": value for name, value in metrics.items()})
    leaves = jax.tree_util.tree_leaves((trained.params, trained.function_state))
    numbers["weights"] = np.concatenate([np.ravel(leaf) for leaf in leaves])
    return {name: np.ravel(value) for name, value in sorted(numbers.items())}
