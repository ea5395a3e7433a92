"""Writes the files of the current format version. Run it once for each version, and never again.

python -m tests.stored.make_fixtures
"""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.multiagent import parts
from kerasrl.options import RND, Recurrent
from kerasrl.saving import migrations
from tests.cases import observations, toy
from tests.tiny import STEPS, busy, fit, flat

CASES = {name: (name, {}) for name in ("Rainbow", "TD3", "SAC", "PPG", "MATD3", "COMA")} | {
    "recurrent": (
        "PPO",
        {"recurrent": Recurrent(units=4), "curiosity": RND(hidden_units=(), features=2)},
    ),
    "HIRO": ("HIRO", {"goal_steps": 3}),
    "parts": (
        "IBMAC",
        {"parts": [parts.Channel(units=2), parts.History(1), parts.CVaR(-5.0, quantiles=2)]},
    ),
}
CHECKPOINT_SPACE = spaces.Dict(
    camera=spaces.Box(0, 255, (2, 5, 5), np.uint8), door=spaces.Discrete(3)
)


def encoder():
    """Far smaller than the default CNN."""
    inputs = {
        "camera": keras.Input((2, 5, 5), name="camera"),
        "door": keras.Input((3,), name="door"),
    }
    features = [keras.layers.Flatten()(inputs["camera"]), inputs["door"]]
    return keras.Model(inputs, keras.layers.Concatenate()(features))


def fingerprint(agent):
    """Numbers that differ if any part of the agent is lost or mixed up."""
    values = flat([*agent.weights, *agent.optimizer.all_variables()]).astype(float)
    return [agent.progress.steps, agent.progress.updates, values.sum(), np.abs(values).sum()]


def actions(agent, inputs):
    found = agent.act(inputs, agent.initial_state(2))
    return np.concatenate([np.ravel(leaf) for leaf in tf.nest.flatten(found)]).tolist()


def main(directory):
    expected = {}
    for case, (name, settings) in CASES.items():
        agent, env = busy(name, hidden_units=(3,), **settings), toy(name)
        fit(agent, env, STEPS)
        agent.save(directory / f"{case}.keras")
        inputs = observations(env, 2)
        expected[case] = {
            "inputs": tf.nest.map_structure(np.ndarray.tolist, inputs),
            "actions": actions(agent, inputs),
            "fingerprint": fingerprint(agent),
        }
    agent = busy("DQN", prioritized=True, encoder=encoder())
    fit(agent, toy("DQN", CHECKPOINT_SPACE), 24, Checkpoint(directory / "run"))
    expected["run"] = {"fingerprint": fingerprint(agent)}
    (directory / "run" / ".checkpoint.lock").unlink(missing_ok=True)
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent / f"version_{migrations.VERSION}")
