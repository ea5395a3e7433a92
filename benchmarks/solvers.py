"""Trains with one library until a good score. `solve.py` runs this, and keeps the time.

Stable-Baselines3 and SBX have the settings that RL Baselines3 Zoo ships for the task. RLtools has
its defaults, and is compiled beforehand.
"""

import collections
import importlib
import importlib.metadata
import json
import os
import signal
import sys
from collections.abc import Callable
from statistics import mean

import gymnasium as gym

AIMS = {
    "Pendulum-v1": -200,
    "LunarLander-v3": 200,
    "LunarLanderContinuous-v3": 200,
    "InvertedDoublePendulum-v5": 8000,
    "Hopper-v5": 2000,
}
_report = os.fdopen(os.dup(1), "w", buffering=1)
Maker = Callable[[], gym.Env]


def peers_for(task: str) -> list[str]:
    is_discrete = task == "LunarLander-v3"
    algorithms = "PPO", "DQN" if is_discrete else "SAC"
    names = [f"{library}.{each}" for library in ("sbx", "stable_baselines3") for each in algorithms]
    return names if is_discrete else [*names, "rltools.SAC"]


class UntilReached(gym.Wrapper):
    """Ends the process once the last ten episodes of all its instances are good enough."""

    steps, total, returns = 0, 0.0, collections.deque(maxlen=10)

    def step(self, action):
        result = self.env.step(action)
        UntilReached.steps += 1
        self.total += float(result[1])
        if result[2] or result[3]:
            self.returns.append(self.total)
            if len(self.returns) == 10 and mean(self.returns) >= AIMS[self.spec.id]:
                print(json.dumps({"steps": self.steps}), file=_report)
                os._exit(0)
        return result

    def reset(self, **options):
        self.total = 0.0
        return self.env.reset(**options)


def start_the_clock() -> None:
    print(file=_report)
    os.kill(os.getpid(), signal.SIGSTOP)


def with_auto(make: Maker, seed: int) -> None:
    import kerasrl

    start_the_clock()
    kerasrl.auto(make, minutes=5, seed=seed).fit(make, verbose=0)


def zoo_settings(algorithm: str, task: str) -> dict:
    """Those of the task's latest version there. MuJoCo tasks that have none share Hopper's."""
    import yaml

    file = f"rl_zoo3/hyperparams/{algorithm.lower()}.yml"
    tuned = yaml.safe_load(importlib.metadata.distribution("rl-zoo3").locate_file(file).read_text())
    by_task = {name.partition("-")[0]: settings for name, settings in tuned.items()}
    return dict(by_task.get(task.partition("-")[0], by_task.get("Hopper")))


def with_zoo(library: str, algorithm: str, make: Maker, task: str, seed: int) -> None:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize
    from torch import nn

    kind, settings = (
        getattr(importlib.import_module(library), algorithm),
        zoo_settings(algorithm, task),
    )
    settings["policy_kwargs"] = shape = eval(settings.get("policy_kwargs", "{}"), {"nn": nn})
    if library == "sbx":  # which has no gSDE, and takes JAX's functions
        import flax.linen

        settings = {name: value for name, value in settings.items() if "sde" not in name}
        shape.pop("ortho_init", None)
        shape |= {"activation_fn": flax.linen.relu} if "activation_fn" in shape else {}
    if str(rate := settings.get("learning_rate")).startswith("lin_"):
        first = float(rate.removeprefix("lin_"))
        settings["learning_rate"] = lambda left: first * left
    steps, envs = int(settings.pop("n_timesteps")), settings.pop("n_envs", 1)
    start_the_clock()
    env = make_vec_env(make, envs, seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    model = kind(env=env, seed=seed, **settings).learn(steps)
    model.learn(10**8, reset_num_timesteps=False)


def with_rltools(make: Maker, task: str, seed: int) -> None:
    import rltools

    def rescaled() -> gym.Env:
        env = gym.wrappers.RescaleAction(make(), -1, 1)
        env.reset(seed=seed)
        return env

    options = {
        "STEP_LIMIT": 10**6,
        "enable_evaluation": False,
        "interface_name": task.split("-")[0],
    }
    trainer = rltools.SAC(rescaled, **options)
    start_the_clock()
    state = trainer.State(seed)
    while not state.step():
        pass


def main(name: str, task: str, seed: int) -> None:
    os.dup2(2, 1)  # what a library prints is no report
    library, _, algorithm = name.partition(".")

    def make() -> gym.Env:
        return UntilReached(gym.make(task))

    make().close()  # imports the simulator
    if name == "auto":
        with_auto(make, seed)
    elif library == "rltools":
        with_rltools(make, task, seed)
    else:
        with_zoo(library, algorithm, make, task, seed)


if __name__ == "__main__":
    main(*sys.argv[1:3], int(sys.argv[3]))
