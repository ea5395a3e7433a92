"""The jobs of `features.py` for the peers, with the same rollouts, batches and epochs."""

import functools

import d3rlpy
import numpy as np
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.feature_envs import Form, WithMaskMethod, logged_steps
from benchmarks.features import Job


def learning(kind: type, policy: str, form: str, size: int, **shape: object) -> Job:
    env = DummyVecEnv([lambda: (WithMaskMethod if form == "masks" else Form)(form, size)] * 8)
    model = kind(policy, env, n_steps=128, batch_size=256, n_epochs=4, policy_kwargs=shape, seed=0)
    steps = 1024 if form == "images" else 2048
    return lambda: model.learn(steps), steps


def dataset(columns: dict) -> d3rlpy.dataset.MDPDataset:
    return d3rlpy.dataset.MDPDataset(*columns.values())


def from_logs(rows: int) -> Job:
    logs, model = dataset(logged_steps(rows)), d3rlpy.algos.IQLConfig().create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    return lambda: model.fit(logs, 200, 200, **quiet), 200


def evaluating(episodes: int) -> Job:
    model = PPO("MlpPolicy", env := Form())
    return lambda: evaluate_policy(model, env, episodes, warn=False), 50 * episodes


def predicting(rows: int) -> Job:
    model, seen = PPO("MlpPolicy", Form()), np.ones((rows, 8), np.float32)
    return lambda: [model.predict(seen, deterministic=True) for _ in range(300)], 300


JOBS = {
    "yardstick": {
        "flat": functools.partial(learning, PPO, "MlpPolicy", "flat"),
        "memory": functools.partial(
            learning, RecurrentPPO, "MlpLstmPolicy", "flat", lstm_hidden_size=64
        ),
        "masks": functools.partial(learning, MaskablePPO, "MlpPolicy", "masks"),
        "images": functools.partial(learning, PPO, "CnnPolicy", "images"),
        "logs": from_logs,
        "reading logs": lambda rows: (functools.partial(dataset, logged_steps(rows)), rows),
        "evaluate": evaluating,
        **dict.fromkeys(["act", "SavedModel", "ONNX"], predicting),
    }
}
