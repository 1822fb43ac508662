"""The rows for a CPU, with their targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.harness.spec import RATE, Entry, Row
from benchmarks.rows.devices import DEVICES
from benchmarks.rows.kernels import KERNELS
from benchmarks.rows.suites import SUITES

#: A cost counts as flat if ten times the size makes it at most this much larger. Caches miss more.
FLAT = 1.5

COAX = {"library": "coax"}
JAX = {"source": "jax"}
ONE_THREAD = {"xla_threads": 1}
TINY_DQN = {"steps": 20, "capacity": 2_000}
TINY_PPO = {"rollouts": 1, "envs": 2, "rollout": 8}
TINY_SWEEP = {"steps": 2, "seeds": 2, "overlap": 1}
TINY_SEARCH = {"moves": 2, "envs": 2, "simulations": 2}
TINY_SAC = {"steps": 5, "capacity": 1_000}


def _baselines(algorithm: str, steps: int, **targets: dict[str, Any]) -> list[Entry]:
    options = {"algorithm": algorithm, "steps": steps}
    return [
        Entry(name, "on_baselines", {"library": peer, **options}, peer, **targets.get(peer, {}))
        for name, peer in [("SB3", "sb3"), ("SBX", "sbx")]
    ]


def _on_gymnasium(program: str, smoke: dict[str, Any] | None, **options: Any) -> list[Entry]:
    """coaxlike as its examples set it, and with JAX's own number of threads."""
    return [
        Entry("coaxlike", program, options | ONE_THREAD, smoke=smoke),
        Entry("coaxlike, all threads", program, options, extra=True),
    ]


def _sbx(algorithm: str, steps: int, must: float, aim: float) -> list[Entry]:
    options = {"library": "sbx", "algorithm": algorithm, "steps": steps}
    return [
        Entry("SBX", "on_baselines", options, "sbx", must, aim),
        Entry("SBX, one thread", "on_baselines", options | ONE_THREAD, "sbx", must, aim),
    ]


def _utility(function: str, title: str, must: float, size: int = 8) -> Row:
    options = {"function": function, "size": size}
    entries = (
        Entry("coaxlike", "utilities", options, smoke={"size": min(size, 1_000)}),
        Entry("coax", "utilities", options | COAX, "coax", must=must),
    )
    return Row(function, title, "µs", entries, share=0.25)


def _growth(
    name: str,
    title: str,
    program: str,
    option: str,
    sizes: Sequence[int],
    *,
    unit: str = RATE,
    changes: Sequence[str] = (),
    most: float | None = None,
    smoke: dict[str, Any] | None = None,
    cold: bool = False,
    **options: Any,
) -> Row:
    differs = dict.fromkeys(changes, "it is what grows")
    first, *rest = (
        Entry(f"{option.replace('_', ' ')} {size:,}", program, {**options, option: size})
        for size in sizes
    )
    entries = first, *(replace(entry, differs=differs, most=most, smoke=smoke) for entry in rest)
    return Row(name, title, unit, entries, "growth", cold=cold, share=0.5 if unit == RATE else 0.25)


def _beside_sbx(
    algorithm: str, steps: int, note: str, smoke: dict[str, Any] | None, must: float, aim: float
) -> Row:
    ours = _on_gymnasium("sac", smoke, algorithm=algorithm, steps=steps)
    entries = *ours, *_sbx(algorithm, steps, must, aim)
    return Row(algorithm.lower(), f"{algorithm} on Gymnasium", RATE, entries, note=note)


def _zoo(name: str, env: str, **targets: Any) -> Entry:
    work = "parameters", "batch_size", "envs", "updates_per_step"
    differs = dict.fromkeys(work, "it has RL Zoo's settings, and coaxlike those of its example")
    options = {"env": env, "library": name.lower()}
    return Entry(name, "solve_baselines", options, name.lower(), differs=differs, **targets)


def _solve(name: str, env: str, algorithm: str, goal: int, *more: Entry, **targets: Any) -> Row:
    entries = (
        Entry("coaxlike", "solve", {"env": env} | ONE_THREAD, smoke={"max_steps": 510}),
        Entry("coaxlike, JAX environment", "solve", {"env": env} | JAX | ONE_THREAD),
        *more,
        _zoo("SB3", env, **targets),
        _zoo("SBX", env),
    )
    title = f"Cold start to a solved {env}, {algorithm}"
    note = f"Solved is a mean return of {goal} or more in 20 greedy episodes, tested off the clock."
    return Row(name, title, "s", entries, "slow", cold=True, seeded=True, note=note)


def _start(algorithm: str, ours: str, bare: str, smoke: Any = None, **options: Any) -> Row:
    options |= {"report": "start"}
    peer = Entry("bare JAX", bare, options, must=0.8, aim=1, smoke=smoke)
    entries = Entry("coaxlike", ours, options), peer
    title = f"From imports done to the first result, {algorithm}"
    return Row(f"start_{algorithm.lower()}", title, "s", entries, "slow", cold=True, share=0)


MAIN = [
    Row(
        "dqn_eager",
        "DQN, eager",
        RATE,
        (
            Entry("coaxlike", "dqn_eager", smoke=TINY_DQN),
            Entry("coaxlike, in one thread", "dqn_eager", {"inline": 1}, extra=True),
            Entry("the lean loop", "dqn_eager_bare", must=0.75, smoke=TINY_DQN),
            Entry("the lean loop, in one thread", "dqn_eager_bare", {"inline": 1}),
            Entry("coax", "dqn_eager", COAX | {"steps": 200}, "coax", must=5, aim=15),
            *_baselines("DQN", 200, sb3={"must": 3}, sbx={"must": 3}),
        ),
        note="The lean loop, SB3 and SBX sample with replacement. SB3 and SBX have no guard, and "
        "SB3 also clips gradients.",
    ),
    Row(
        "dqn_compiled",
        "DQN, compiled",
        RATE,
        (
            Entry("coaxlike", "dqn_compiled", smoke=TINY_DQN),
            Entry("coaxlike, with metrics", "dqn_compiled", {"metrics": 1}, extra=True),
            Entry("bare JAX", "dqn_compiled_bare", must=1, smoke=TINY_DQN),
            Entry("rejax", "on_rejax", {"algorithm": "DQN"}, "rejax", must=6, aim=10),
        ),
        note="rejax has no guard, and its sampling takes time in proportion to the capacity.",
    ),
    Row(
        "dqn_gymnasium",
        "The DQN example on Gymnasium",
        RATE,
        (
            *_on_gymnasium("dqn_example", {"steps": 20}),
            Entry("coaxlike, Python loop", "dqn_example", {"source": "loop", "steps": 300}, must=5),
            Entry("coaxlike, JAX environment", "dqn_example", JAX | ONE_THREAD, extra=True),
        ),
    ),
    Row(
        "ppo_gymnasium",
        "PPO on Gymnasium",
        RATE,
        (
            *_on_gymnasium("ppo", TINY_PPO, source="gymnasium", metrics=1),
            Entry(
                "coaxlike, SyncVectorEnv",
                "ppo",
                {"source": "vector", "metrics": 1} | ONE_THREAD,
                extra=True,
            ),
            *_baselines("PPO", 8_192, sb3={"must": 3, "aim": 5}),
        ),
        note="From an id, coaxlike steps plain environments one after another, as SB3 does.",
    ),
    Row(
        "ppo_compiled",
        "PPO, compiled",
        RATE,
        (
            Entry("coaxlike", "ppo", {"rollouts": 16}, smoke=TINY_PPO),
            Entry("coaxlike, with metrics", "ppo", {"rollouts": 16, "metrics": 1}, extra=True),
            Entry("rejax", "on_rejax", {"algorithm": "PPO", "steps": 32_768}, "rejax", 2.3, 3),
        ),
    ),
    Row(
        "recurrent_ppo",
        "Recurrent PPO on Gymnasium",
        RATE,
        (
            *_on_gymnasium("recurrent_ppo", {"envs": 4, "rollout": 8}),
            Entry(
                "sb3-contrib",
                "on_baselines",
                {"library": "sb3", "algorithm": "RecurrentPPO", "steps": 2_048},
                "sb3",
                must=6,
                aim=10,
                differs={"parameters": "torch's LSTM has a second bias"},
            ),
        ),
    ),
    Row(
        "sac",
        "SAC on Gymnasium",
        RATE,
        (
            *_on_gymnasium("sac", TINY_SAC),
            Entry("SB3", "on_baselines", {"algorithm": "SAC", "steps": 100}, "sb3"),
            *_sbx("SAC", 100, must=2.5, aim=4),
            Entry("RLtools", "sac_rltools", peer="rltools", must=1.2, aim=2),
        ),
        note="RLtools shows no count of its weights or updates: they follow from its settings.",
    ),
    _beside_sbx(
        "CrossQ",
        150,
        "SBX's batch renormalisation is still batch normalisation, as it is "
        "for 100,000 updates. The actor is updated on every third step.",
        TINY_SAC,
        1.8,
        3,
    ),
    _beside_sbx(
        "DroQ", 10, "A step has 20 updates of the critics and one of the actor.", TINY_SAC, 1.3, 2
    ),
    _beside_sbx("TQC", 100, "Each critic has 25 quantiles, of which 2 are dropped.", None, 1.8, 3),
    Row(
        "sac_compiled",
        "SAC, compiled",
        RATE,
        (
            Entry("coaxlike", "sac_compiled", smoke=TINY_SAC),
            Entry("coaxlike, with metrics", "sac_compiled", {"metrics": 1}, extra=True),
            Entry("bare JAX", "sac_compiled_bare", must=1, smoke=TINY_SAC),
            Entry("rejax", "on_rejax", {"algorithm": "SAC"}, "rejax", aim=4),
        ),
        note="Bare JAX stacks its critics too, and samples with replacement.",
    ),
    Row(
        "search",
        "Self-play with a tree search, compiled",
        RATE,
        (
            Entry("coaxlike", "tree_search", smoke=TINY_SEARCH),
            Entry("mctx", "tree_search_mctx", must=0.9, smoke=TINY_SEARCH),
        ),
        note="A step is a move, and its search counts as its update.",
    ),
    Row(
        "per",
        "Prioritised replay cycle, eager",
        "µs",
        (
            Entry("coaxlike", "per", smoke={"capacity": 1_000}),
            Entry("coax", "per", COAX, "coax"),
            Entry("flashbax", "per_flashbax", peer="flashbax"),
            Entry("cpprb", "per_cpprb", peer="cpprb", must=1.2, aim=2),
        ),
        share=0.5,
    ),
    Row(
        "sequences",
        "Sequence replay cycle, compiled",
        "µs",
        (
            Entry("coaxlike", "sequences", smoke={"steps": 128, "cycles": 2}),
            Entry("flashbax", "sequences_flashbax", peer="flashbax", must=1, aim=2),
        ),
        share=0.5,
        note="flashbax stores each successor as well, to keep the final observations.",
    ),
    _utility("tree_sample", "tree_sample, 256 of 1e6", 500, size=1_000_000),
    _utility("argmax", "argmax, 256 by 18", 10),
    _utility("get_grads_diagnostics", "get_grads_diagnostics, 8 leaves", 10),
    _utility("preprocessor", "Dict preprocessor", 10),
    _utility("schedule", "Schedule", 10),
    _utility("diff_transform", "diff_transform, 32 by 84 by 84 by 4", 2),
    _utility("sync_shared_params", "sync_shared_params, twice 8 leaves", 2),
    Row(
        "import",
        "import coaxlike, beyond what it stands on",
        "s",
        (Entry("coaxlike", "import_time", smoke={}),),
        limit=0.3,
        cold=True,
    ),
    Row(
        "frames",
        "Host replay of stacked frames",
        "KB a step",
        (
            Entry("coaxlike", "frames", smoke={"steps": 500}),
            Entry("coax", "frames", COAX, "coax"),
        ),
        limit=9,
    ),
    Row(
        "frames_device",
        "Device replay of stacked frames",
        "KB a step",
        (Entry("coaxlike", "frames_device", smoke={"steps": 100}),),
        limit=8,
        once=True,
    ),
]

CAPACITY, LEAVES = ["capacity"], ["numbers_in", "numbers_out"]

# fmt: off
GROWTH = [
    _growth("population", "tree_sample: population", "utilities", "size", [10**6, 10**7],
            unit="µs", changes=["numbers_in"], most=FLAT, function="tree_sample"),
    _growth("capacity_eager", "DQN, eager: replay", "dqn_eager", "capacity", [50_000, 500_000],
            changes=CAPACITY),
    _growth("capacity_compiled", "DQN, compiled: replay", "dqn_compiled", "capacity",
            [50_000, 500_000], changes=CAPACITY),
    _growth("capacity_range", "DQN, compiled: replay, a hundredfold", "dqn_compiled", "capacity",
            [10**4, 10**6], changes=CAPACITY),
    _growth("capacity_per", "Prioritised replay cycle: replay", "per", "capacity", [10**5, 10**6],
            unit="µs", changes=CAPACITY),
    _growth("capacity_sequences", "Sequence replay cycle: steps of an environment", "sequences",
            "steps", [8_192, 81_920], unit="µs", changes=CAPACITY, most=FLAT),
    _growth("batch_eager", "DQN, eager: batch", "dqn_eager", "batch_size", [64, 640],
            changes=["batch_size"]),
    _growth("batch_compiled", "DQN, compiled: batch", "dqn_compiled", "batch_size", [64, 640],
            changes=["batch_size"], steps=500),
    _growth("envs_gymnasium", "PPO on Gymnasium: environments", "ppo", "envs", [16, 160],
            changes=["envs", "batch_size", "updates_per_step"], source="gymnasium", rollouts=2),
    _growth("envs_compiled", "PPO, compiled: environments", "ppo", "envs", [16, 160],
            changes=["envs", "batch_size", "updates_per_step"]),
    _growth("seeds", "DQN, compiled: seeds, with the steps of all counted", "dqn_compiled", "seeds",
            [1, 10], smoke=TINY_DQN | {"seeds": 2}, steps=500),
    _growth("leaves_dqn", "DQN, eager: 6 and 60 leaves of 8 units", "dqn_eager", "layers", [2, 29],
            changes=["parameters"], units=8),
    _growth("leaves_diagnostics", "get_grads_diagnostics: leaves", "utilities", "size", [8, 80],
            unit="µs", changes=LEAVES, function="get_grads_diagnostics"),
    _growth("leaves_sync", "sync_shared_params: leaves", "utilities", "size", [8, 80],
            unit="µs", changes=LEAVES, function="sync_shared_params"),
    _growth("compile_time", "Compiling a whole DQN run: steps", "compile_time", "steps",
            [50_000, 500_000], unit="s", most=FLAT, smoke={"steps": 10}, cold=True),
]
# fmt: on

_AS_ZOO = {"parameters": "its networks are as wide as those of RL Zoo"}

SLOW = [
    _start("PPO", "ppo", "ppo_bare", TINY_PPO, rollouts=1),
    _start("SAC", "sac_compiled", "sac_compiled_bare", steps=1, capacity=1_000),
    _solve("solve_cartpole", "CartPole-v1", "PPO", 475, must=1, aim=2),
    Row(
        "solve_cartpole_warm",
        "Start to a solved CartPole-v1, PPO, with a warm cache",
        "s",
        (Entry("coaxlike", "solve", {"warm": 1} | ONE_THREAD), _zoo("SB3", "CartPole-v1", must=2)),
        "slow",
        cold=True,
        seeded=True,
        note="A run on another seed has filled the cache.",
    ),
    _solve(
        "solve_pendulum",
        "Pendulum-v1",
        "SAC",
        -200,
        Entry(
            "coaxlike, 256 units", "solve", {"env": "Pendulum-v1", "units": 256}, differs=_AS_ZOO
        ),
    ),
    Row(
        "million_steps",
        "Memory gained in a million eager DQN steps",
        "MB",
        (Entry("coaxlike", "long_run", smoke={"steps": 100, "capacity": 100}),),
        "slow",
        limit=10,
        once=True,
    ),
]


def _overlap(name: str, title: str, num_envs: int) -> Row:
    options = {"num_envs": num_envs} | ONE_THREAD
    entries = (
        Entry("coaxlike, step_while", "sac_cheetah", options | {"overlap": 1}),
        Entry("coaxlike, step and then learn", "sac_cheetah", options),
    )
    return Row(name, f"SAC on {title}", RATE, entries, "simulators")


SIMULATORS = [
    Row(
        "atari",
        "The Atari example on Pong",
        RATE,
        (
            Entry("coaxlike", "atari", smoke={"updates": 1, "capacity": 100}),
            Entry("SB3", "atari_sb3", peer="sb3", must=1.5, aim=3),
            Entry("SB3, two threads", "atari_sb3", {"threads": 2}, "sb3", must=1.5, aim=3),
        ),
        "simulators",
        note="SB3 has no priorities, and samples uniformly.",
    ),
    Row(
        "cheetah_sweep",
        "8 seeds of SAC on HalfCheetah",
        RATE,
        (
            Entry(
                "coaxlike, one sweep", "sac_cheetah", {"seeds": 8} | ONE_THREAD, smoke=TINY_SWEEP
            ),
            Entry(
                "coaxlike, in turn",
                "sac_cheetah",
                {"seeds": 8, "in_turn": 1} | ONE_THREAD,
                must=1,
                aim=2,
            ),
        ),
        "simulators",
    ),
    _overlap("cheetah_overlap", "one HalfCheetah", 1),
    _overlap("cheetah_overlap_8", "8 HalfCheetahs, with an update for each step of all", 8),
    Row(
        "mappo",
        "MAPPO on JaxMARL's simple spread",
        RATE,
        (
            Entry("coaxlike", "mappo", smoke=TINY_PPO),
            Entry("bare JAX", "mappo_bare", must=0.9, smoke=TINY_PPO),
        ),
        "simulators",
        note="A step counts once for each game. Both keep the final observations.",
    ),
]

ROWS = [*MAIN, *GROWTH, *SLOW, *SIMULATORS, *SUITES, *KERNELS, *DEVICES]
