"""Files of every format version open, whole. Never regenerate the files to make this pass."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.saving import archive
from tests.cases import toy
from tests.stored.make_fixtures import CHECKPOINT_SPACE, actions, encoder, fingerprint
from tests.tiny import fit, stored

HERE = Path(__file__).parent


def expected_for(path):
    return json.loads((path.parent / "expected.json").read_text())[path.stem]


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("version_*/*.keras")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_saved_agent(path):
    agent, expected = keras.saving.load_model(path), expected_for(path)
    assert fingerprint(agent) == pytest.approx(expected["fingerprint"], rel=1e-9)
    np.testing.assert_allclose(actions(agent, expected["inputs"]), expected["actions"], atol=1e-5)


@pytest.mark.parametrize("path", sorted(HERE.glob("version_*/run")), ids=lambda p: p.parent.name)
def test_a_checkpoint(path, tmp_path):
    run = shutil.copytree(path, tmp_path / "run")
    saved = archive.read(next(run.glob("*.zip")))["identity"]
    settings = {key: value for key, value in saved.items() if not key.startswith("the ")}
    values = kerasrl.DQN.Config.from_config(settings | {"encoder": None}).values()
    agent = kerasrl.DQN(**{name: values[name] for name in settings} | {"encoder": encoder()})
    agent.compile(jit_compile=False)
    fit(agent, toy("DQN", CHECKPOINT_SPACE), 24, Checkpoint(run))
    assert fingerprint(agent) == pytest.approx(expected_for(path)["fingerprint"], rel=1e-9)
    assert stored(agent, "observation/camera").any(axis=(1, 2, 3)).tolist() == [True] * 24
    assert fit(agent, toy("DQN", CHECKPOINT_SPACE), 32, Checkpoint(run))["steps"] == [24, 32]


def test_a_newer_keras_file_is_refused(tmp_path):
    path = tmp_path / "newer.keras"
    with zipfile.ZipFile(HERE / "version_1/SAC.keras") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b'"format_version": 1', b'"format_version": 99')
            )
    with pytest.raises((TypeError, ValueError), match="version 99.*Upgrade"):
        keras.saving.load_model(path)
