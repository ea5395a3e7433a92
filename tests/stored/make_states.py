"""Writes what a release stores for each case, as one archive each. A case that has one is left.

python -m tests.stored.make_states tests/stored/version_1_in_0.2/states
"""

import contextlib
import io
import json
import pickle
import sys
import tarfile
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import h5py
import keras
import numpy as np
from pettingzoo import AECEnv

import kerasrl
from tests.stored import cases

SMALL = {
    "seed": 3,
    "hidden_units": (4,),
    "critic_hidden_units": None,
    "batch_size": 4,
    "learning_starts": 8,
    "train_freq": 2,
    "gradient_steps": 1,
    "rollout_steps": 8,
    "n_epochs": 1,
    "value_epochs": 1,
    "auxiliary_epochs": 1,
    "policy_iterations": 2,
}


def datasets(file):
    found = []
    with h5py.File(file) as h5:
        h5.visititems(lambda _, item: found.append(item.name) if hasattr(item, "shape") else None)
    return found


def first_input(env, seed):
    if isinstance(env, kerasrl.envs.TensorEnv):
        env = env.as_gymnasium()
    if isinstance(env, AECEnv):
        env.reset(seed=seed)
        env.step(seed)
        return env.last()[0], None
    seen, info = env.reset(seed=seed)
    return seen, info.get("action_mask")


def acting(agent, env):
    inputs = [first_input(env, seed) for seed in range(6)]
    inputs = json.loads(json.dumps(inputs, default=np.ndarray.tolist))
    return {"inputs": inputs, "actions": cases.actions(agent, inputs)}


def logs():
    values = np.sin(np.arange(120.0).reshape(20, 6) ** 2)
    ends = np.arange(20) % 5 == 4
    return kerasrl.data.Episodes(values[:, :3], values[:, 3:5], values[:, 5], ends, ends)


def settings_of(case, program):
    known = case.agent({}, program).config.defaults()
    settings = {key: value for key, value in SMALL.items() if key in known} | case.settings
    return settings | ({"parts": program["team"].config.parts} if "team" in program else {})


def write_case(case):
    program = cases.run_program(case.program) if case.program else {}
    settings = settings_of(case, program)
    agent, expected = case.agent(settings, program), {}
    if case.pickled:
        Path("unbuilt.pickle").write_bytes(pickle.dumps(agent))
    if agent.learns_from_play:
        steps = 192 if case.env is cases.table else cases.STEPS
        case.fit(agent, steps, "run" if case.checkpoint else None)
        Path("run/.checkpoint.lock").unlink(missing_ok=True)
    else:
        agent = case.agent(settings, program, case.env())
        agent.fit(logs(), steps_per_epoch=4, verbose=0)
    assert agent.progress.updates
    agent.save("agent.keras")
    agent.save_weights("agent.weights.h5")
    if case.pickled:
        Path("built.pickle").write_bytes(pickle.dumps(agent))
    if getattr(agent.replay, "priorities", None):
        agent.replay.training_block(1, 1)  # ranks the newest rows, which an unpickled one cannot
    try:
        Path("replay.pickle").write_bytes(pickle.dumps(agent.replay))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        print(f"  This release cannot pickle its {type(agent.replay).__name__}: {error}")
    if isinstance(agent.replay, kerasrl.replay.Replay) and "hindsight" not in case.settings:
        expected["drawn"] = cases.drawn(agent.replay)  # hindsight needs the env of a running fit
    with zipfile.ZipFile("agent.keras") as archive:
        assert datasets(io.BytesIO(archive.read("model.weights.h5"))) == datasets(
            "agent.weights.h5"
        )
    if "loaded" in program:
        expected["program"] = acting(program["agent"], gym.make("CartPole-v1"))
        expected["program"]["learned"] = cases.learned(program["agent"])
    live = case.live()
    return expected | {
        "settings": {k: v for k, v in agent.config.get_config().items() if k not in live},
        "learned": cases.learned(agent),
        "rows": cases.rows(agent.replay),
        "history": agent.history.history,
        "h5 paths": datasets("agent.weights.h5"),
        **acting(agent, case.env()),
    }


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(path, write):
    """Archives the files that `write` makes, and what it returns. An archive is never replaced."""
    if path.exists():
        return
    print(path.name, flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("expected.json").write_text(json.dumps(write()) + "\n")
        with tarfile.open(path, "x:xz") as archive:
            for file in sorted(Path().iterdir()):
                archive.add(file, filter=without_owner)


if __name__ == "__main__":
    directory = Path(sys.argv[1]).resolve()
    for name, case in cases.CASES.items():
        if not any(directory.parents[1].glob(f"version_*/states/{name}.tar.xz")):
            pack(directory / f"{name}.tar.xz", partial(write_case, case))
