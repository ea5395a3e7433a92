"""`kerasrl check`: says what is installed, and trains briefly on each path."""

import functools
import importlib.metadata
import platform
import traceback
import warnings
from collections.abc import Callable

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from kerasrl.base import devices

_PACKAGES = ("keras", "tensorflow-probability", "numpy", "gymnasium")


class _BrightSide(gym.Env):
    """Which half of the picture is brighter?"""

    observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._side = int(self.np_random.integers(2))
        self._picture = self.np_random.integers(128, size=(36, 36, 1), dtype=np.uint8)
        self._picture[:, 18 * self._side :][:, :18] += 127
        return self._picture, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self._picture, float(action == self._side), True, False, {}


def _trained(
    agent: kerasrl.Agent, env: kerasrl.envs.adapters.opening.Source, steps: int, aim: float
) -> str:
    """A path passes by learning, since a wrong kernel need not raise."""
    history = agent.fit(env, steps, epochs=2, verbose=0).history
    speed = history["steps_per_second"][-1]  # the first epoch compiles
    score = agent.evaluate(env, 20, seed=0, num_envs=20)["return"]
    if not score >= aim:
        raise ValueError(f"it scored {score:.3g}, and should reach {aim:g}")
    how = ", ".join(devices.of(agent)) + " with XLA" * bool(agent.jit_compile)
    return f"{speed:,.0f} steps a second on {how}, return {score:.3g}"


def _cartpole(env: kerasrl.envs.adapters.opening.Source, policy: str = "float32") -> str:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        agent = kerasrl.PPO(seed=0, num_envs=16, learning_rate=1e-3, batch_size=256)
    finally:
        keras.config.set_dtype_policy(before)
    return _trained(agent, env, 16_384, aim=80)  # random play gets 22


def _images() -> str:
    agent = kerasrl.DQN(seed=0, learning_starts=100, batch_size=32, train_freq=4, gradient_steps=1)
    return _trained(agent, _BrightSide, 800, aim=0.9)  # random play gets 0.5


PATHS: dict[str, Callable[[], str]] = {
    "Gymnasium env": functools.partial(_cartpole, "CartPole-v1"),
    "tensor env": functools.partial(_cartpole, kerasrl.envs.TensorCartPole()),
    "images": _images,
    "mixed_float16": functools.partial(_cartpole, "CartPole-v1", "mixed_float16"),
    "mixed_bfloat16": functools.partial(_cartpole, "CartPole-v1", "mixed_bfloat16"),
}


def check(shows_tracebacks: bool) -> bool:
    """Prints the report. Returns whether every path passed."""
    print(f"kerasrl {kerasrl.__version__}, Python {platform.python_version()}")
    print(platform.platform())
    versions = (f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    print(f"tensorflow {tf.__version__},", ", ".join(versions))
    devices.prepare()
    for device in tf.config.get_visible_devices():
        model = tf.config.experimental.get_device_details(device).get("device_name", "")
        print("device", device.name.removeprefix("/physical_device:"), model)
    passed = True
    for name, path in PATHS.items():
        try:
            with warnings.catch_warnings(action="ignore", category=kerasrl.TrainingWarning):
                print(f"pass  {name:16}{path()}", flush=True)
        except Exception as error:
            passed = False
            print(f"FAIL  {name:16}{type(error).__name__}: {error!s:.500}", flush=True)
            if shows_tracebacks:
                traceback.print_exc()
    return passed
