"""What every agent and team does: fit, act, save, load, update as before, and export."""

import inspect
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.schedules import Linear
from tests.agents import elsewhere
from tests.cases import ALGORITHMS, TEAMS, VARIANTS, observations, toy
from tests.marks import slow_except
from tests.tiny import STEPS, assert_same_actions, busy, fit, fixed_batch

pytestmark = pytest.mark.optimized_graphs  # so every algorithm runs once as it does for a user

# Each of these has a close relative that stays in the fast run.
SLOW = {*VARIANTS, "ActorCritic", "DDPG", "MATD3", "SACV"} - {"GraphMADDPG"}
every_algorithm = pytest.mark.parametrize("name", slow_except(ALGORITHMS, set(ALGORITHMS) - SLOW))


def train_and_write(name, folder):
    env = toy(name)
    agent = busy(name, env, gamma=0.9, learning_rate=Linear(1e-2, 3e-3))
    found = {"agent": agent, "env": env, "untrained": agent.get_weights()}
    found["history"] = fit(agent, env, STEPS)
    question = {
        "observations": observations(env, 7),
        "batch": fixed_batch(agent),
    }
    folder.mkdir()
    agent.save(folder / "agent.keras")
    agent.export(folder / "policy")
    (folder / "question.pickle").write_bytes(pickle.dumps(question))
    found["single"] = elsewhere.act(agent, row(question["observations"], 0))
    found["policy_kernels"] = policy_kernels(name, agent)
    return found | elsewhere.carry_on(agent, question) | {"folder": folder}


def row(batch, index):
    return tf.nest.map_structure(lambda leaf: leaf[index], batch)


def policy_kernels(name, agent):
    """The matrices that the best action depends on."""
    if name in TEAMS:
        networks = [learner.actor for learner in agent.learners]
    elif name == "MaxSQN":
        networks = [agent.q_network.first]
    else:
        networks = [agent.actor if hasattr(agent, "actor") else agent.q_network]
    weights = [w for n in networks for w in n.weights if w.name.startswith("kernel")]
    if name == "TD7":  # its actor reads z, and not z_a
        unread = {id(copy) for copy in agent.frozen.copies[len(agent.embeddings.state.weights) :]}
        weights = [w for w in weights if id(w) not in unread]
    return [w.numpy() for w in weights]


class Results(dict):
    """One algorithm's failure is reported by its own tests alone."""

    def __getitem__(self, name):
        found = self.get(name, "It did not get as far as saving.")
        if isinstance(found, str):
            pytest.fail(found, pytrace=False)
        return found


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("contract")


@pytest.fixture(scope="module")
def trained(directory, request):
    selected = [item for item in request.session.items if item.module is request.module]
    names = {item.callspec.params["name"] for item in selected if "trained" in item.fixturenames}
    results = Results()
    for name in sorted(names):
        try:
            results[name] = train_and_write(name, directory / name)
        except Exception:
            results[name] = traceback.format_exc()
    return results


def in_new_process(job, directory):
    root = str(Path(kerasrl.__file__).parents[1])
    command = [sys.executable, elsewhere.__file__, job, directory]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": root})
    paths = directory.glob(f"*/{job}.pickle")
    return Results({path.parent.name: pickle.loads(path.read_bytes()) for path in paths})


@pytest.fixture(scope="module")
def loaded(trained, directory):
    return in_new_process("load", directory)


@pytest.fixture(scope="module")
def served(trained, directory):
    return in_new_process("serve", directory)


@every_algorithm
def test_fit_moves_every_trainable_weight_and_logs_the_common_figures(name, trained):
    run = trained[name]
    for figure in ("loss", "return", "episode_length", "steps", "steps_per_second"):
        assert np.isfinite(run["history"][figure]).all()
    assert run["history"]["steps"] == [STEPS]
    weights = zip(run["agent"].weights, run["untrained"], run["before"]["weights"], strict=True)
    assert [w.path for w, old, new in weights if w.trainable and np.array_equal(old, new)] == []


@every_algorithm
def test_one_observation_gives_the_action_that_it_gives_in_a_batch(name, trained):
    run = trained[name]
    assert_same_actions(run["single"], row(run["actions"], 0))


@every_algorithm
def test_a_loaded_agent_has_the_same_settings_state_and_actions(name, trained, loaded):
    assert loaded[name]["settings"] == trained[name]["settings"]
    np.testing.assert_equal(loaded[name]["before"], trained[name]["before"])
    np.testing.assert_equal(loaded[name]["actions"], trained[name]["actions"])


@every_algorithm
def test_a_loaded_agent_makes_the_same_next_updates(name, trained, loaded):
    run = trained[name]
    assert not all(map(np.array_equal, run["before"]["weights"], run["after"]["weights"]))
    assert loaded[name]["losses"] == run["losses"]
    np.testing.assert_equal(loaded[name]["after"], run["after"])


@every_algorithm
def test_the_export_gives_the_same_actions_without_kerasrl(name, trained, served):
    for rows in (1, 7):
        assert_same_actions(served[name][rows], row(trained[name]["actions"], slice(rows)))


@every_algorithm
def test_the_export_holds_the_policy_once_and_no_other_network(name, trained):
    run = trained[name]
    files = (path for path in (run["folder"] / "policy").rglob("*") if path.is_file())
    content = b"".join(path.read_bytes() for path in files)

    def matrices(stacks):
        return {m.tobytes() for stack in stacks for m in stack.reshape(-1, *stack.shape[-2:])}

    policy = matrices(run["policy_kernels"])
    weights = zip(run["agent"].weights, run["before"]["weights"], strict=True)
    others = matrices(value for weight, value in weights if "kernel" in weight.name) - policy
    assert {content.count(matrix) for matrix in policy} == {1}
    assert sum(content.count(matrix) for matrix in others) == 0


@every_algorithm
def test_only_a_preset_inherits_from_another_algorithm(name):
    kind = ALGORITHMS[name]

    def own(cls):
        return {key for key, value in vars(cls).items() if inspect.isroutine(value)}

    if set(kind.__mro__[1:]) & set(ALGORITHMS.values()):
        assert {key for key in vars(kind) if not key.startswith("_")} == {"Config"}
        assert not own(kind)
        assert not {key for key in own(kind.Config) if not key.startswith("__")}
    else:
        assert kind.train_step is not kerasrl.Agent.train_step
