"""The jobs of `features.py` for kerasrl, and the yardsticks that need no peer."""

import functools
import tempfile
import warnings
from pathlib import Path

import kerasrl  # isort: skip  # first, so that TensorFlow loads quietly

import envpool
import numpy as np
import onnxruntime
import pandas as pd
import tensorflow as tf
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.classic import connect_four_v3, tictactoe_v3

from benchmarks.feature_envs import Form, logged_steps
from benchmarks.features import Job

warnings.simplefilter("ignore", kerasrl.TrainingWarning)
PPO = {"rollout_steps": 128, "batch_size": 256, "n_epochs": 4, "seed": 0}
GAMES, STEPS = {9: tictactoe_v3.env, 42: connect_four_v3.env}, 2048
_folder = tempfile.TemporaryDirectory()
FOLDER = Path(_folder.name)


def fitting(agent: kerasrl.Agent, env: object, steps: int = STEPS, num_envs: int | None = 8) -> Job:
    return lambda: agent.fit(env, steps, epochs=1, num_envs=num_envs, verbose=0), steps


def on_form(form: str, size: int, **settings: object) -> Job:
    envs = [Form(form, size) for _ in range(8)]  # made here, since that takes longer than a fit
    settings |= {"max_items": size} if form in ("sets", "graphs") else {}
    steps = {"images": 1024, "flat": 8192, "masks": 8192}.get(form, STEPS)
    make = functools.partial(next, iter(envs * 100))
    return fitting(kerasrl.PPO(**PPO, **settings), make, steps)


def bare_game(squares: int) -> Job:
    env, rng = GAMES[squares](), np.random.default_rng(0)

    def play() -> None:
        env.reset(seed=0)
        for _ in range(STEPS):
            seen, _, *ends, _ = env.last()
            if any(ends):
                env.reset()
                seen = env.last()[0]
            legal = np.flatnonzero(seen["action_mask"])
            env.step(legal[rng.integers(len(legal))])

    return play, STEPS


def team(agents: int) -> Job:
    make = functools.partial(simple_spread_v4.parallel_env, N=agents)
    return fitting(kerasrl.multiagent.MAPPO(**PPO), make, 1024)


def bare_team(agents: int) -> Job:
    env = simple_spread_v4.parallel_env(N=agents)

    def play() -> None:
        for step in range(250):
            env.reset() if step % 25 == 0 else None
            env.step(dict.fromkeys(env.agents, step % 5))

    return play, 250


def pool(envs: int) -> Job:
    agent = kerasrl.PPO(rollout_steps=32, batch_size=8 * envs, n_epochs=4, seed=0)
    return fitting(agent, envpool.make_gymnasium("CartPole-v1", num_envs=envs), 2**16, None)


def bare_pool(envs: int) -> Job:
    env = envpool.make_gymnasium("CartPole-v1", num_envs=envs)
    env.reset()
    return lambda: [env.step(np.zeros(envs, int)) for _ in range(2**16 // envs)], 2**16


def as_logs(columns: dict) -> kerasrl.data.Episodes:
    actions = spaces.Box(-1, 1, columns["actions"].shape[1:])
    return kerasrl.data.Episodes(**columns, action_space=actions)


def from_logs(rows: int) -> Job:
    logs, agent = as_logs(logged_steps(rows)), kerasrl.IQL(hidden_units=(256, 256))
    return lambda: agent.fit(logs, steps_per_epoch=200, verbose=0), 200


def reading_logs(rows: int) -> Job:
    columns = logged_steps(rows)
    return lambda: kerasrl.IQL().fill_replay(as_logs(columns)), rows


@functools.cache
def csv_file(rows: int) -> Path:
    frame = pd.DataFrame(logged_steps(rows)["observations"].round(4)).add_prefix("x")
    frame.assign(label=np.arange(rows) % 2).to_csv(path := FOLDER / f"{rows}.csv", index=False)
    return path


def evaluating(episodes: int) -> Job:
    agent, env = kerasrl.PPO(Form), Form()
    return lambda: agent.evaluate(env, episodes), 50 * episodes


def comparing(episodes: int) -> Job:
    rules, env = {"first": lambda _: 0, "second": lambda _: 1}, Form()
    how = {"seeds": 5, "episodes": episodes, "processes": 0, "verbose": 0}
    return lambda: kerasrl.compare(rules, lambda: env, **how), 500 * episodes


def bare_form(episodes: int) -> Job:
    env = Form()
    return lambda: [
        (env.reset(), [env.step(0) for _ in range(50)]) for _ in range(episodes)
    ], 50 * episodes


def checkpointing(rows: int) -> Job:
    agent = kerasrl.DQN(learning_starts=10**6, seed=0)
    warnings.filterwarnings("ignore", "Nothing has been learned")
    agent.fit(Form, rows, num_envs=8, verbose=0)

    def once() -> None:
        with tempfile.TemporaryDirectory() as folder:
            saving = [kerasrl.callbacks.Checkpoint(folder)]
            agent.fit(env, 1, epochs=1, callbacks=saving, verbose=0)

    env = Form()
    return once, rows


def saving_arrays(rows: int) -> Job:
    return functools.partial(np.savez, FOLDER / "rows.npz", np.ones((rows, 24), np.float32)), rows


def serving(way: str, rows: int) -> Job:
    agent, seen = kerasrl.PPO(Form), np.ones((rows, 8), np.float32)
    if way == "act":
        call = functools.partial(agent.act, seen if rows > 1 else seen[0])
    elif way == "ONNX":
        agent.export(FOLDER / "policy.onnx")
        session = onnxruntime.InferenceSession(FOLDER / "policy.onnx")
        call = functools.partial(session.run, ["action"], {"observation": seen})
    else:
        agent.export(FOLDER / "policy")
        call = functools.partial(tf.saved_model.load(FOLDER / "policy").serve, seen)
    return lambda: [call() for _ in range(300)], 300


JOBS = {
    "kerasrl": {
        **{f: functools.partial(on_form, f) for f in ("flat", "masks", "images", "sets", "graphs")},
        "items": functools.partial(on_form, "items", items=True),
        "memory": functools.partial(on_form, "flat", recurrent=True),
        "games": lambda squares: fitting(kerasrl.PPO(**PPO), GAMES[squares]),
        "teams": team,
        "envpool": pool,
        "logs": from_logs,
        "reading logs": reading_logs,
        "tables": lambda rows: (
            functools.partial(kerasrl.envs.LabelledRows, csv_file(rows), "label"),
            rows,
        ),
        "evaluate": evaluating,
        "compare": comparing,
        "checkpoints": checkpointing,
        **{way: functools.partial(serving, way) for way in ("act", "SavedModel", "ONNX")},
    },
    "yardstick": {
        **dict.fromkeys(["sets", "graphs", "items"], lambda size: on_form("flat", 4 * size)),
        "games": bare_game,
        "teams": bare_team,
        "envpool": bare_pool,
        "tables": lambda rows: (functools.partial(pd.read_csv, csv_file(rows)), rows),
        "compare": bare_form,
        "checkpoints": saving_arrays,
    },
}
