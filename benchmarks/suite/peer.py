"""Records the peers on the suite, on one seed and one thread, in the peers' environment.

    .venv-peers/bin/python -m benchmarks.suite.peer test                  # PPO, and DQN or SAC
    .venv-peers/bin/python -m benchmarks.suite.peer tuning --tasks Golf --only PPO
    .venv-peers/bin/python -m benchmarks.suite.peer tuning --steps 300    # a trial, not recorded

They are set up as their users would: on their defaults, with flat observations, and for PPO with
VecNormalize and any masks. The same command goes on where it stopped.
"""

import os
import time

from gymnasium import spaces

from benchmarks import keeping
from benchmarks.suite.parts import PARTS
from benchmarks.suite.peer_envs import ForPeers
from benchmarks.suite.playing import returns_of
from benchmarks.suite.report import RECORDS
from benchmarks.suite.task import Task

LONGEST = 15 * 60  # CPU seconds, after which DQN or SAC is given up


def ppo(task: Task, steps: int) -> tuple:
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = ForPeers(task.make(), several_choices=True)
    normalized = VecNormalize(DummyVecEnv([lambda: env]))
    model = (MaskablePPO if env.has_masks else PPO)("MlpPolicy", normalized, seed=0).learn(steps)

    def policy(observation: object, _: object) -> object:
        masks = {"action_masks": env.action_masks()} if env.has_masks else {}
        seen = normalized.normalize_obs(observation)
        return model.predict(seen, deterministic=True, **masks)[0]

    return policy, env


def replay(task: Task, steps: int) -> tuple:
    """Of each algorithm the faster on a CPU: Stable-Baselines3's DQN, or SBX's SAC."""
    env, began = ForPeers(task.make(), several_choices=False), time.process_time()
    if isinstance(env.action_space, spaces.Discrete):
        from stable_baselines3 import DQN as kind
    else:
        from sbx import SAC as kind
    model = kind("MlpPolicy", env, seed=0)
    model.learn(steps, callback=lambda *_: time.process_time() - began < LONGEST)
    if model.num_timesteps < steps:
        raise TimeoutError(f"it took {LONGEST} CPU seconds for {model.num_timesteps:,} steps")
    return lambda observation, _: model.predict(observation, deterministic=True)[0], env


def label_of(task: Task, algorithm: str) -> str:
    if algorithm == "PPO":
        return "SB3-PPO"
    with ForPeers(task.make(), several_choices=False) as env:
        return "SB3-DQN" if isinstance(env.action_space, spaces.Discrete) else "SBX"


def main() -> None:
    trainers = {"PPO": ppo, "replay": replay}
    parser = keeping.parser_of(__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--tasks", nargs="+", help="by default all of the part")
    parser.add_argument("--only", choices=trainers)
    parser.add_argument("--steps", type=int, help="in place of the budget, with one episode")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", NPROC="1")  # PyTorch's threads, and XLA's
    part = PARTS[options.part]
    for algorithm in [options.only] if options.only else trainers:
        for task in [part[name] for name in options.tasks or part]:
            folder = RECORDS / label_of(task, algorithm)
            if keeping.recorded(folder, task.name) and not options.steps:
                continue
            began = time.process_time()
            try:
                policy, env = trainers[algorithm](task, options.steps or task.steps)
            except TimeoutError as error:
                print(f"{task.name}, {folder.name}: given up, since {error}.", flush=True)
                continue
            run = {"cpu_seconds": round(time.process_time() - began)}
            with env:
                seeds = task.seeds[:1] if options.steps else task.seeds
                run["return"] = float(returns_of(policy, env, seeds).mean())
            if not options.steps:
                keeping.record(folder, task.name, {0: run})
            print(f"{task.name}, {folder.name}: {task.score(run['return']):.2f} {run}", flush=True)


if __name__ == "__main__":
    main()
