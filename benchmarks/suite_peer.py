"""Records SBX's DQN or SAC on the suite, with its defaults, in the peers' environment.

    .venv-peers/bin/python -m benchmarks.suite_peer            # every task
    .venv-peers/bin/python -m benchmarks.suite_peer CartPole

`python -m benchmarks.suite all auto SBX --recorded` then prints the table.
"""

import time
from statistics import mean

import gymnasium as gym
import sbx

from benchmarks import keeping
from benchmarks.suite_tasks import SUITES, Task

# The episodes on which `kerasrl.compare` scores seed 0
EPISODES = range(10_000, 10_020)


def flat_env(task: Task) -> gym.Env:
    """With observations as one vector, which is all that SBX's MLP takes."""
    env = gym.make(task.env) if isinstance(task.env, str) else task.env()
    if "mission" in getattr(env.observation_space, "spaces", ()):
        env = gym.wrappers.FilterObservation(env, ["direction", "image"])
    return gym.wrappers.FlattenObservation(env)


def played(model: sbx.DQN | sbx.SAC, env: gym.Env, seed: int) -> float:
    (observation, _), total, ends = env.reset(seed=seed), 0.0, ()
    while not any(ends):
        action, _ = model.predict(observation, deterministic=True)
        observation, reward, *ends, _ = env.step(action[()])
        total += float(reward)
    return total


def run(task: Task) -> dict:
    env, began = flat_env(task), time.process_time()
    kind = sbx.DQN if isinstance(env.action_space, gym.spaces.Discrete) else sbx.SAC
    model = kind("MlpPolicy", env, seed=0).learn(task.steps)
    seconds = round(time.process_time() - began)
    return {"return": mean(played(model, env, seed) for seed in EPISODES), "cpu_seconds": seconds}


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("tasks", nargs="*", help=f"by default all: {', '.join(SUITES['all'])}")
    for name in parser.parse_args().tasks or SUITES["all"]:
        keeping.record("suite/SBX", name, {0: (result := run(SUITES["all"][name]))})
        print(name, result, flush=True)
