"""The runs whose scores the manual shows."""

from typing import NamedTuple


class Task(NamedTuple):
    """An example with its flags.

    Attributes:
        name: The name of its file of results.
        example: The example's path under `docs/examples`, with no suffix.
        title: What it learns, for tables and legends.
        steps: How long it trains, in words.
        reference: The score of a single run of RL Baselines3 Zoo.
        seeds: How many seeds it has, from 0. The examples were tuned on seeds from 100 up.
        is_rate: Whether its score is a rate of success, and not a mean return.
        is_control: Whether it is the task before it, less the idea that the example shows.
        packages: The packages, beyond JAX and Gymnasium, whose versions bear on its score.
        judge: A function of `games.py` that scores the trained policy, in place of the example.
        digits: The decimal places with which a mean return is shown.
    """

    name: str
    example: str
    title: str
    steps: str
    flags: str = ""
    reference: str = ""
    seeds: int = 5
    is_rate: bool = False
    is_control: bool = False
    packages: tuple[str, ...] = ()
    judge: str = ""
    digits: int = 0

    @property
    def command(self) -> str:
        return f"python docs/examples/{self.example}.py {self.flags}".strip()


def _with_control(task: Task, title: str, flag: str) -> list[Task]:
    control = task._replace(name=f"{task.name}-control", title=title, flags=flag, is_control=True)
    return [task, control]


def _mujoco(name: str, gamma: float, reference: str) -> Task:
    flags = f"--env {name}-v5 --steps 1000000 --num-envs 32 --normalize --learning-rate 1e-3"
    flags += f" --gamma {gamma}"
    name, title = f"ppo-{name.lower()}", f"{name}-v5"
    return Task(name, "ppo", title, "1,000,000", flags, reference, 7, packages=("mujoco",))


def _board_game(name: str, title: str, moves: int, judge: str) -> list[Task]:
    flags, packages = f"--env {name} --steps", ("pgx", "mctx")
    task = Task(f"alphazero-{name}", "alphazero", title, f"{moves:,}", f"{flags} {moves}", seeds=3)
    task = task._replace(is_rate=True, packages=packages, judge=judge)
    _, control = _with_control(task, "With the untrained network", f"{flags} 0")
    return [task, control._replace(steps="0")]


def _swingup(example: str, flags: str = "") -> Task:
    flags = f"--dmc cartpole swingup --steps 50000 --episodes 10{flags}"
    words = "cartpole-swingup, from states", "100,000 frames"
    return Task(f"{example}-swingup", example, *words, flags, seeds=1, packages=("dm-control",))


_CARTPOLE, _PENDULUM = "CartPole-v1", "Pendulum-v1"
_SPREAD = "JaxMARL's simple spread"

# fmt: off
TASKS = [
    Task("dqn", "dqn", _CARTPOLE, "50,000", reference="500"),
    Task("dqn-acrobot", "dqn", "Acrobot-v1", "100,000",
         "--env Acrobot-v1 --steps 100000 --learning-rate 1e-3 --gamma 0.99 --n 5", "-76.6"),
    Task("rainbow", "rainbow", _CARTPOLE, "50,000"),
    Task("pqn", "pqn", _CARTPOLE, "500,000"),
    Task("pqn-acrobot", "pqn", "Acrobot-v1", "500,000", "--env Acrobot-v1"),
    *_with_control(Task("r2d2", "r2d2", "Recall a cue after 20 steps", "48,000", is_rate=True),
                   "With no memory", "--no-memory"),
    *_with_control(Task("her", "her", "Flip 20 bits to a goal", "320,000", is_rate=True),
                   "With no hindsight", "--no-hindsight"),
    Task("apex", "apex", _CARTPOLE, "Up to 100,000", "--log WARNING", seeds=3),
    Task("ppo", "ppo", _CARTPOLE, "100,000", reference="500"),
    Task("ppo-pendulum", "ppo", _PENDULUM, "100,000", "--env Pendulum-v1", "-172"),
    Task("ppo-lunarlander", "ppo", "LunarLander-v3", "1,000,000",
         "--env LunarLander-v3 --steps 1000000 --gamma 0.999 --beta 0.01", "242 (on v2)"),
    _mujoco("Hopper", 0.995, "2,410"),
    _mujoco("Walker2d", 0.99, "3,479"),
    _mujoco("HalfCheetah", 0.98, "5,819"),
    Task("ppo_shared", "ppo_shared", _CARTPOLE, "100,000"),
    *_with_control(Task("recurrent_ppo", "recurrent_ppo", "CartPole with no velocities", "100,000"),
                   "With no memory", "--no-memory"),
    *_with_control(Task("transformer_ppo", "transformer_ppo", "Recall a cue after 50 steps",
                        "100,000", is_rate=True), "With a GRU", "--gru"),
    Task("impala", "impala", _CARTPOLE, "300,000"),
    Task("stream_ac", "stream_ac", _CARTPOLE, "100,000"),
    *_with_control(Task("pbt", "pbt", "CartPole-v1, the median of 12 members", "100,000 each"),
                   "With no copying", "--no-copying"),
    *_with_control(Task("rnd", "rnd", "Find the treasure in a deep sea of size 16", "150,000",
                        is_rate=True), "With no bonus", "--no-bonus"),
    Task("playground", "playground", "CartpoleBalance", "1,000,000", seeds=3,
         packages=("playground", "mujoco")),
    Task("self_play", "self_play", "Connect Four, against random play", "1,000,000", seeds=3,
         is_rate=True, packages=("pgx",)),
    *_board_game("tic_tac_toe", "Tic-tac-toe", 300_000, "not_lost_to_perfect_play"),
    *_board_game("connect_four", "Connect Four", 500_000, "won_against_self_play"),
    Task("muzero", "muzero", _CARTPOLE, "50,000", seeds=3, packages=("mctx",)),
    Task("mappo", "mappo", _SPREAD, "1,000,000", seeds=3, packages=("jaxmarl",), digits=1),
    Task("mappo-3m", "mappo", "SMAX's 3m", "300,000", "--env 3m --steps 300000 --gamma 0.99",
         seeds=3, packages=("jaxmarl",), digits=2),
    Task("mappo-pettingzoo", "mappo", "PettingZoo's simple spread", "100,000",
         "--env pettingzoo --steps 100000", seeds=3, packages=("pettingzoo", "mpe2"), digits=1),
    Task("qmix", "qmix", _SPREAD, "600,000", seeds=3, packages=("jaxmarl",), digits=1),
    Task("from_scratch", "from_scratch", _CARTPOLE, "100,000"),
    Task("sac", "sac", _PENDULUM, "20,000", reference="-157"),
    Task("td3", "td3", _PENDULUM, "20,000", reference="-152"),
    Task("tqc", "tqc", _PENDULUM, "20,000"),
    Task("crossq", "crossq", _PENDULUM, "10,000"),
    Task("droq", "droq", _PENDULUM, "10,000"),
    Task("simba", "simba", _PENDULUM, "10,000", packages=("flax",)),
    Task("simba-halfcheetah", "simba", "HalfCheetah-v5", "100,000",
         "--env HalfCheetah-v5 --steps 100000", seeds=3, packages=("flax", "mujoco")),
    Task("mpo", "mpo", _PENDULUM, "8,000", packages=("equinox",)),
    *_with_control(Task("iql", "iql", "Pendulum-v1, offline", "15,000 updates"),
                   "Behaviour cloning", "--clone"),
    Task("cql", "cql", "Pendulum-v1, offline", "5,000 updates"),
    Task("fql", "fql", "Pendulum-v1, offline", "5,000 updates"),
    Task("tdmpc", "tdmpc", _PENDULUM, "12,000", seeds=3),
    _swingup("tdmpc", " --num-envs 4"),
    Task("dreamer", "dreamer", _CARTPOLE, "30,000", seeds=3),
    _swingup("dreamer"),
    Task("frozen_lake", "coax_style/frozen_lake", "FrozenLake", "300 episodes", seeds=3,
         is_rate=True),
    Task("cartpole_iqn", "coax_style/cartpole_iqn", _CARTPOLE, "Up to 100,000", seeds=3),
    Task("cartpole_model", "coax_style/cartpole_model", _CARTPOLE, "Up to 100,000", seeds=3),
]
# fmt: on
