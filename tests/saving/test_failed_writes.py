"""A write that fails halfway leaves the old file whole, and nothing else behind."""

import errno
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.tiny import flat, output_only, tiny
from tests.toys.envs import Counter


def disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def agent():
    return tiny("DQN", Counter(), dueling=False)


@pytest.mark.parametrize("name", ["agent.keras", "agent.weights.h5"])
def test_the_old_file_loads_after_a_failed_save(agent, name, tmp_path, monkeypatch):
    save = agent.save if name.endswith(".keras") else agent.save_weights
    save(tmp_path / name)
    old = flat(agent)
    output_only(agent.q_network, 5.0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(type(agent.target_network), "save_own_variables", disk_full)
        save(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    agent.load_weights(tmp_path / name)
    np.testing.assert_array_equal(flat(agent), old)


def test_the_same_failure_ruins_a_file_that_keras_writes_in_place(agent, tmp_path, monkeypatch):
    path = tmp_path / "agent.weights.h5"
    agent.save_weights(path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(type(agent.target_network), "save_own_variables", disk_full)
        keras.Model.save_weights(agent, path)
    with pytest.raises((ValueError, KeyError, OSError)):
        agent.load_weights(path)


def test_an_export_is_replaced_whole_or_not_at_all(agent, tmp_path, monkeypatch):
    def exported_action():
        return int(tf.saved_model.load(tmp_path / "policy").serve(np.zeros((1, 2), np.float32))[0])

    output_only(agent.q_network, [1, 0])
    agent.export(tmp_path / "policy")
    output_only(agent.q_network, [0, 1])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", disk_full)
        agent.export(tmp_path / "policy")
    assert exported_action() == 0
    agent.export(tmp_path / "policy")
    assert exported_action() == 1
    assert os.listdir(tmp_path) == ["policy"]


def test_an_export_leaves_a_directory_of_other_files_alone(agent, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="new directory"):
        agent.export(tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_overwrite_false_keeps_the_file(agent, tmp_path):
    path = tmp_path / "agent.keras"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        agent.save(path, overwrite=False)
    assert path.read_text() == "mine"
