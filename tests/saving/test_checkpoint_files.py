"""A checkpoint directory survives damage, a full disk and strangers, and refuses other runs."""

import errno
import json
import os
import zipfile

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.saving import archive, migrations
from tests.tiny import assert_same_run, at_epoch_end, collect, stored
from tests.toys.envs import Drift


def script(directory, steps, *callbacks, name="DQN", env=None, keep=2, **settings):
    checkpoint = Checkpoint(directory, every=10, keep=keep)
    return collect(name, env or Drift(), steps, checkpoint, *callbacks, **settings)


def saved_steps(directory):
    return [int(path.stem[-12:]) for path in sorted(directory.glob("checkpoint-0*.zip"))]


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.zip")}


def three_actions():
    env = Drift()
    env.action_space = spaces.Discrete(3)
    return env


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.5}, "gamma was 0.99 and is now 0.5"),
        ({"seed": 1, "n_step": 1}, "seed was 0 and is now 1; n_step was 3 and is now 1"),
        ({"name": "SAC"}, "algorithm was DQN and is now SAC"),
        ({"env": three_actions()}, r"action was .*\[2\].* and is now .*\[3\]"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_with_the_difference(change, message, tmp_path):
    script(tmp_path, 10)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        script(tmp_path, 20, **change)
    assert contents(tmp_path) == before


def flip_a_stored_number(data, agent):
    at = data.index(stored(agent, "observation")[-1].tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda data, _: b"", lambda data, _: data[: len(data) // 2], flip_a_stored_number],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_newest_file_falls_back_to_the_one_before(damage, tmp_path):
    first = script(tmp_path, 20)
    newest = max(tmp_path.glob("*.zip"))
    newest.write_bytes(damage(newest.read_bytes(), first))
    with pytest.warns(UserWarning, match="20.zip is damaged.*Resuming from .*10.zip"):
        assert_same_run(script(tmp_path, 20), first)
    assert saved_steps(tmp_path) == [10, 20]


def test_a_directory_of_only_damaged_files_is_not_silently_started_afresh(tmp_path):
    script(tmp_path, 20)
    for path in tmp_path.glob("*.zip"):
        path.write_bytes(b"junk")
    with pytest.raises(ValueError, match="Every checkpoint .* is damaged"):
        script(tmp_path, 20)
    assert list(contents(tmp_path).values()) == [b"junk"] * 2


@pytest.mark.parametrize("owner_and_name", [(np.lib.format, "write_array"), (os, "fsync")])
def test_a_full_disk_keeps_the_old_file(owner_and_name, tmp_path, monkeypatch):
    def disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    script(tmp_path, 10, keep=1)
    before, names = contents(tmp_path), sorted(os.listdir(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(*owner_and_name, disk_full)
        script(tmp_path, 20, keep=1)
    assert contents(tmp_path) == before and sorted(os.listdir(tmp_path)) == names
    assert script(tmp_path, 20, keep=1).progress.steps == 20


def test_a_second_run_on_one_directory_is_refused(tmp_path):
    refusals = []

    def second_run(*_):
        with pytest.raises(RuntimeError, match="Another run is using") as refusal:
            script(tmp_path, 30)
        refusals.append(refusal)

    script(tmp_path, 10, at_epoch_end(second_run))
    assert len(refusals) == 1 and saved_steps(tmp_path) == [10]
    assert script(tmp_path, 30).progress.steps == 30


def test_pruning_keeps_the_newest_and_removes_only_our_files(tmp_path):
    theirs = ["notes.txt", "checkpoint-best.zip", "checkpoint-5.zip", "checkpoint-000000000010.bak"]
    for name in theirs:
        (tmp_path / name).write_text("mine")
    script(tmp_path, 45, keep=3)
    assert saved_steps(tmp_path) == [30, 40, 45]
    assert [(tmp_path / name).read_text() for name in theirs] == ["mine"] * 4


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    script(tmp_path, 20)
    newest = max(tmp_path.glob("*.zip"))
    archive.write(newest, {"format_version": migrations.VERSION + 1, "unheard of": True})
    with pytest.raises(ValueError, match=f"version {migrations.VERSION + 1}.*Upgrade kerasrl"):
        script(tmp_path, 30)
    assert saved_steps(tmp_path) == [10, 20]


def test_a_checkpoint_holds_only_json_and_plain_arrays(tmp_path):
    script(tmp_path, 10, prioritized=True)
    with zipfile.ZipFile(max(tmp_path.glob("*.zip"))) as file:
        assert json.loads(file.read("state.json"))["format_version"] == migrations.VERSION
        names = set(file.namelist()) - {"state.json"}
        kinds = {np.load(file.open(name), allow_pickle=False).dtype.kind for name in names}
    assert kinds and kinds <= set("fiub")


def test_a_pickle_inside_a_file_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with zipfile.ZipFile(tmp_path / "checkpoint-000000000010.zip", "w") as file:
        file.writestr("state.json", json.dumps({"variables": {"__array__": "0.npy"}}))
        with file.open("0.npy", "w") as member:
            np.save(member, np.array([Trap()]), allow_pickle=True)
    with pytest.raises(ValueError, match="damaged"):
        script(tmp_path, 20)
    assert not (tmp_path / "ran").exists()
