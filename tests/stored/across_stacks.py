"""`write FOLDER` with one set of versions, then `read FOLDER` with another. See the Makefile."""

import pickle
import shutil
import sys
from pathlib import Path

import keras
import tensorflow as tf

from kerasrl.callbacks import Checkpoint
from tests import cases
from tests.agents import elsewhere
from tests.cases import toy
from tests.tiny import STEPS, assert_same_actions, busy

CASES = {"Rainbow": {}, "SAC": {}, "PPO": {"recurrent": True}, "MADDPG": {}}


def write(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    agent, seen = busy(name, **CASES[name]), cases.observations(toy(name), 3)
    agent.fit(toy(name), STEPS, callbacks=[Checkpoint(folder / "run", 16)], verbose=0)
    agent.save(folder / "agent.keras")
    agent.save_weights(folder / "agent.weights.h5")
    agent.export(folder / "policy")
    expected = seen, elsewhere.act(agent, seen, 3), len(agent.replay)
    (folder / "expected.pickle").write_bytes(pickle.dumps(expected))


def read(name, folder):
    seen, actions, rows = pickle.loads((folder / "expected.pickle").read_bytes())
    loaded = keras.saving.load_model(folder / "agent.keras")
    filled, resumed = (busy(name, toy(name), **CASES[name]) for _ in range(2))
    filled.load_weights(folder / "agent.weights.h5")
    resumed.fit(toy(name), STEPS, callbacks=[Checkpoint(folder / "run", 16)], verbose=0)
    for agent in (loaded, filled, resumed):
        assert agent.progress.steps == STEPS
        assert_same_actions(elsewhere.act(agent, seen, 3), actions)
    assert len(resumed.replay) == rows
    assert_same_actions(elsewhere.served(tf.saved_model.load(folder / "policy"), seen, 3), actions)
    loaded.fit(toy(name), STEPS, verbose=0)
    assert loaded.progress.updates > resumed.progress.updates


if __name__ == "__main__":
    for case in CASES:
        {"write": write, "read": read}[sys.argv[1]](case, Path(sys.argv[2]) / case)
    print(f"{sys.argv[1]}: {', '.join(CASES)} with Keras {keras.__version__}")
