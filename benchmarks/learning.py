"""Trains agents with three seeds, and records the scores.

    python -m benchmarks.learning DQN/CartPole-v1 SAC/Pendulum-v1    # these checks
    python -m benchmarks.learning --table                            # what has been recorded

`make test-slow` runs the same checks.
"""

import dataclasses
import functools
import importlib
import tempfile
from statistics import median

import gymnasium as gym
import numpy as np
import tensorflow as tf

import kerasrl
from benchmarks import keeping
from benchmarks.suite.tuning import breakout
from kerasrl.options import ICM, RND

SEEDS = (0, 1, 2)
EVALUATION_SEED = 10_000
SCORED_ON = {"TensorCartPole": "CartPole-v1", "TensorPendulum": "Pendulum-v1"}


@dataclasses.dataclass
class Check:
    algorithm: str
    task: str
    steps: int
    required: float  # of the median over the seeds
    num_envs: int = 1
    settings: dict = dataclasses.field(default_factory=dict)  # departures from the defaults
    option: dict = dataclasses.field(default_factory=dict)  # what the control goes without
    rival: str | None = None  # or the algorithm that the control uses
    workers: int | None = None

    @property
    def name(self) -> str:
        added = [
            key if value is True else type(value).__name__ for key, value in self.option.items()
        ]
        added += ["workers"] if self.workers else []
        return f"{'+'.join([self.algorithm, *added])}/{self.task}"

    @property
    def file(self) -> str:
        return self.name.replace("/", "-")

    @property
    def control(self) -> "Check | None":
        if not (self.option or self.rival):
            return None
        return dataclasses.replace(self, algorithm=self.rival or self.algorithm, option={})


MEMORY, HINDSIGHT = {"recurrent": True}, {"hindsight": True}
CRITICS_OF_ACTIONS = ("DDPG", "TD3", "SAC", "SACV", "TQC")
_CHECKS = [
    Check("DQN", "CartPole-v1", 60_000, 475),
    Check("PPO", "CartPole-v1", 60_000, 475),
    Check("SAC", "Pendulum-v1", 20_000, -200),
    Check("PPO", "TensorCartPole", 60_000, 475),
    Check("SAC", "TensorPendulum", 20_000, -200),
    Check("TD3", "Pendulum-v1", 20_000, -200),
    Check("DDPG", "Pendulum-v1", 20_000, -200),
    Check("REINFORCE", "CartPole-v1", 60_000, 475),
    Check("ActorCritic", "CartPole-v1", 12_000, 475),
    Check("A2C", "CartPole-v1", 50_000, 475),
    Check("PPG", "CartPole-v1", 40_000, 475),
    Check("MaxSQN", "CartPole-v1", 40_000, 475),
    Check("SACV", "Pendulum-v1", 9000, -200),
    Check("TQC", "Pendulum-v1", 9000, -200),
    Check("PQN", "CartPole-v1", 60_000, 475),
    *(Check(n, "CartPole-v1", 60_000, 475) for n in ("Rainbow", *CRITICS_OF_ACTIONS)),
    Check("TD7", "Pendulum-v1", 20_000, -200),
    *(Check(n, "InvertedPendulum-v5", 8000, 900) for n in CRITICS_OF_ACTIONS),
    Check("DQN", "Taxi-v4", 50_000, 7),
    Check("PPO", "Taxi-v4", 400_000, 7, 8),
    Check("Rainbow", "MinAtar-Breakout", 120_000, 10, 4),
    Check("MADDPG", "simple_speaker_listener_v4", 200_000, -10, 8),
    Check("MADDPG", "simple_spread_v4", 200_000, -14, 8),
    Check("MATD3", "simple_spread_v4", 280_000, -14, 8),
    Check("MAPPO", "simple_spread_v4", 700_000, -14, 8),
    Check("COMA", "simple_spread_v4", 200_000, -20, 8),
    Check("SAC", "FetchReach-v4", 2500, 0.95, option=HINDSIGHT),
    Check("DQN", "BitFlipping", 30_000, 0.9, option=HINDSIGHT),
    Check("HIRO", "PointMaze", 15_000, 0.9, rival="TD3"),
    *(Check("PPO", "Corridor", 40_000, 0.9, option={"curiosity": c}) for c in (RND(), ICM())),
    Check("PPO", "CartPole-positions", 100_000, 400, option=MEMORY),
    *(Check(name, "Recall", 8000, 0.95, option=MEMORY) for name in ("PPO", "A2C")),
    *(Check(name, "Recall", 3000, 0.95, option=MEMORY) for name in ("DQN", "MaxSQN")),
    *(Check(n, "Recall-continuous", 2000, 0.95, option=MEMORY) for n in ("DDPG", "TD3", "SAC")),
    *(Check(name, "CartPole-v1", 60_000, 475, workers=2) for name in ("A3C", "PPO")),
    Check("DQN", "CartPole-v1", 60_000, 475, workers=2),
    Check("MADDPG", "simple_speaker_listener_v4", 160_000, -10, 4, workers=2),
]
CHECKS = {check.name: check for check in _CHECKS}


def env_named(name: str):
    if name.startswith("simple_"):
        return importlib.import_module(f"mpe2.{name}").parallel_env
    if name == "MinAtar-Breakout":
        return breakout
    if name == "CartPole-positions":  # the velocities are hidden
        seen = gym.spaces.Box(-5, 5, (2,))
        return lambda: gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda x: x[::2], seen
        )
    if name == "Recall-continuous":
        return functools.partial(kerasrl.envs.Recall, continuous=True)
    return f"gymnasium_robotics:{name}" if "Fetch" in name else getattr(kerasrl.envs, name, name)


def score(check: Check, seed: int) -> float:
    """The final policy's success rate, or else mean return, on episodes that are new to it."""
    kind = getattr(kerasrl, check.algorithm, None) or getattr(kerasrl.multiagent, check.algorithm)
    agent, env = kind(seed=seed, **check.settings, **check.option), env_named(check.task)
    agent.fit(env, check.steps, num_envs=check.num_envs, workers=check.workers, verbose=0)
    env = SCORED_ON.get(check.task, env)
    result = agent.evaluate(env, 200 if agent.task.agents else 100, seed=EVALUATION_SEED)
    if agent.state_size and "Recall" in check.task:
        return min(result["success_rate"], exported_success(agent, env()))
    return result.get("success_rate", result["return"])


def exported_success(agent: kerasrl.Agent, env: gym.Env) -> float:
    with tempfile.TemporaryDirectory() as directory:
        agent.export(directory)
        policy, successes = tf.saved_model.load(directory), []
    for episode in range(100):
        (observation, info), state = (
            env.reset(seed=EVALUATION_SEED + episode),
            policy.initial_state(1),
        )
        while "is_success" not in info:
            result = policy.serve(observation[None], state)
            (observation, *_, info), state = env.step(result["action"].numpy()[0]), result["state"]
        successes.append(info["is_success"])
    return float(np.mean(successes))


def record(check: Check) -> None:
    """All seeds at once, so that a check's runs are never of two versions of the code."""
    runs = {seed: {"steps": check.steps} for seed in SEEDS}
    for key, each in {"score": check, "control": check.control}.items():
        for seed in SEEDS if each else ():
            runs[seed][key] = round(score(each, seed), 2)
            print(f"{each.name}, seed {seed}: {runs[seed][key]}", flush=True)
    keeping.record("learning", check.file, runs)


def table() -> str:
    header = "| Agent | Task | Steps | Seeds 0, 1, 2 | Median | Required | Control |"
    lines = [header, "|---" * 7 + "|"]
    for check in _CHECKS:
        if not (runs := list(keeping.recorded("learning", check.file).values())):
            continue
        scores, control = (
            ", ".join(f"{run[k]:.4g}" for run in runs if k in run) for k in ("score", "control")
        )
        cells = [*check.name.split("/"), f"{runs[0]['steps']:,}", scores]
        cells += [f"{median(run['score'] for run in runs):.4g}", f"{check.required:g}", control]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("checks", nargs="*", help=f"by default all: {', '.join(CHECKS)}")
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    if options.table:
        print(table())
    else:
        for name in options.checks or CHECKS:
            record(CHECKS[name])
