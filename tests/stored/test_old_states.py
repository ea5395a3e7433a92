"""Every kind of state that a release stored opens whole, acts the same and trains on."""

import contextlib
import inspect
import json
import pickle
import tarfile
from pathlib import Path
from unittest import mock

import h5py
import keras
import numpy as np
import pandas as pd
import pytest

from kerasrl.callbacks import Checkpoint, SelfPlay
from kerasrl.multiagent import parts
from kerasrl.saving import archive
from tests.stored import cases, kept_best, on_defaults
from tests.tiny import flat

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("version_*/states/*.tar.xz"))


class Stored:
    """One archive, unpacked into the working directory."""

    def __init__(self, path):
        self.name = path.name.removesuffix(".tar.xz")
        self.case = cases.CASES.get(self.name) if path.parent.name == "states" else None
        self.program = (
            cases.run_program(self.case.program) if self.case and self.case.program else {}
        )
        with tarfile.open(path) as archive:  # afterwards, as the program writes files too
            archive.extractall(filter="data")
        self.expected = json.loads(Path("expected.json").read_text())

    def agent(self, env=None):
        """A new agent that is given every setting, so that today's defaults play no part."""
        settings = self.expected["settings"].items()
        settings = {key: keras.saving.deserialize_keras_object(value) for key, value in settings}
        return self.case.agent(settings, self.program, env)

    def loaded(self):
        loaded = keras.saving.load_model("agent.keras")
        for group, given in self.case.live().get("groups", {}).items():
            if inspect.isfunction(given):  # a file holds no code
                loaded.set_policy(group, given)
        return loaded

    def expect_failure_on_older_keras(self, request):
        is_older = "input_axes" not in keras.initializers.GlorotUniform().get_config()
        if is_older and self.name == "TD3-encoder-rmsprop":
            reason = "This Keras cannot open the Dense layer that a newer one saved."
            request.applymarker(pytest.mark.xfail(reason=reason, raises=TypeError, strict=True))

    def check(self, agent):
        assert cases.learned(agent) == self.expected["learned"]
        assert_acts(agent, self.expected)

    def check_replay(self, replay):
        found = cases.rows(replay)
        assert {name: found.get(name) for name in self.expected["rows"]} == self.expected["rows"]
        if "drawn" in self.expected:
            for name, values in cases.drawn(replay).items():
                np.testing.assert_allclose(values, self.expected["drawn"][name], atol=1e-5)


def assert_acts(agent, expected):
    found = cases.actions(agent, expected["inputs"])
    np.testing.assert_allclose(found, expected["actions"], rtol=1e-5, atol=1e-5)


@contextlib.contextmanager
def reading_all(paths):
    """Keras passes in silence over the entries of a file that no layer asks for."""
    read = set()

    def spy(name):
        method = getattr(h5py.Dataset, name)

        def noted(dataset, *args, **kwargs):
            read.add(dataset.name)
            return method(dataset, *args, **kwargs)

        return mock.patch.object(h5py.Dataset, name, noted)

    with spy("__array__"), spy("__getitem__"):
        yield
    assert paths
    assert sorted(set(paths) - read) == []


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Stored(request.param)


def each(paths):
    ids = [path.relative_to(HERE).as_posix().removesuffix(".tar.xz") for path in paths]
    return pytest.mark.parametrize("stored", paths, ids=ids, indirect=True)


def holding(file):
    def holds(path):
        with tarfile.open(path) as archive:
            return file in archive.getnames()

    return each(list(filter(holds, ARCHIVES)))


def test_every_case_has_its_files():
    found = {path.name for path in HERE.glob("version_*/states/**/*.tar.xz")}
    assert found == {f"{name}.tar.xz" for name in cases.CASES | cases.ON_DEFAULTS}
    found = {path.name for path in HERE.glob("version_*/on_defaults/*.tar.xz")}
    assert found == {f"{name}.tar.xz" for name in on_defaults.CASES}


@each(ARCHIVES)
def test_a_keras_file_and_a_weights_file(stored, request):
    stored.expect_failure_on_older_keras(request)
    with reading_all(stored.expected["h5 paths"]):
        loaded = stored.loaded()
    stored.check(loaded)
    agent = stored.agent(stored.case.env())
    with reading_all(stored.expected["h5 paths"]):
        agent.load_weights("agent.weights.h5")
    stored.check(agent)


@each(sorted(HERE.glob("version_*/states/defaults/*.tar.xz")))
def test_the_weights_of_an_agent_that_was_given_no_settings(stored):
    agent = cases.on_defaults(stored.name)
    with reading_all(stored.expected["h5 paths"]):
        agent.load_weights("agent.weights.h5")
    assert cases.learned(agent)["weights"] == stored.expected["learned"]["weights"]
    assert_acts(agent, stored.expected)


@holding("run")
def test_a_checkpoint_resumes(stored):
    agent, before = stored.agent(), stored.expected["learned"]
    assert stored.case.fit(agent, cases.STEPS, "run") == stored.expected["history"]
    stored.check(agent)
    stored.check_replay(agent.replay)

    history = stored.case.fit(agent, cases.STEPS + 13, "run")
    assert history["steps"] == [cases.STEPS, cases.STEPS + 13]
    assert agent.progress.updates > before["counters"]["updates"]
    assert cases.learned(agent)["weights"] != before["weights"]
    assert all(np.isfinite(weight).all() for weight in agent.get_weights())


@each([HERE / "version_1/states/DDPG-teacher-rnd.tar.xz"])
def test_a_checkpoint_keeps_a_setting_whose_default_has_changed(stored):
    del stored.expected["settings"]["tau"]
    agent = stored.agent()
    assert agent.config.tau == 0.02
    assert stored.case.fit(agent, cases.STEPS, "run") == stored.expected["history"]
    assert agent.config.tau == agent.target_critic.tau == 0.005
    stored.check(agent)


@each([HERE / "version_1/states/MATD3-groups.tar.xz"])
def test_a_teams_checkpoint_keeps_its_former_defaults(stored):
    released = stored.agent()
    history = stored.case.fit(released, cases.STEPS, "run")
    del stored.expected["settings"]["tau"], stored.expected["settings"]["n_step"]
    agent = stored.agent()
    assert (agent.config.n_step, agent.config.tau) == (2, 0.02)
    assert stored.case.fit(agent, cases.STEPS, "run") == history
    assert (agent.config.n_step, agent.config.tau) == (3, 0.01)
    assert cases.learned(agent) == cases.learned(released)


@each([HERE / "version_1/states/GroupMADDPG-capacity.tar.xz"])
def test_a_checkpoint_keeps_a_changed_default_within_a_part(stored, capsys):
    released = stored.agent()
    history = stored.case.fit(released, cases.STEPS, "run")

    def resumed(limit):
        agent = stored.case.agent({"parts": [limit, parts.InferredPolicies(rows=4)]}, {})
        assert stored.case.fit(agent, cases.STEPS, "run") == history
        return agent

    with pytest.raises(ValueError, match="from another run: parts was"):
        resumed(parts.CapacityLimit(0.5))
    agent = resumed(parts.CapacityLimit())
    assert "`parts=(CapacityLimit(weight=0.01" in capsys.readouterr().out
    assert agent.config.parts[0].weight == 0.01 != parts.CapacityLimit().weight
    assert cases.learned(agent) == cases.learned(released)


@each([HERE / "version_1_in_0.2/states/DQN-self-play.tar.xz"])
def test_a_checkpoint_brings_back_the_pool_of_opponents(stored):
    pool, agent = SelfPlay(every=8), stored.agent()
    agent.fit(stored.case.env, cases.STEPS, epochs=1, callbacks=[pool, Checkpoint("run")])
    assert [snapshot.steps for snapshot in pool.pool] == [0, 8, 16, 24]
    assert pool.rating == pytest.approx(stored.expected["history"]["rating"][-1])
    kept = archive.read(next(Path("run").glob("[!.]*")))["pool"]["snapshots"][0]["weights"]
    first, latest = (cases.learned(each)["weights"] for each in (pool.agent(0), agent))
    assert set(first) >= set(map(cases.digest, kept)) and first != latest


@each(sorted(HERE.glob("version_*/kept_best.tar.xz")))
def test_a_file_holds_the_best_policy_and_the_latest_weights(stored):
    stored.check(agent := keras.saving.load_model("agent.keras"))
    record, best = kept_best.record(agent), cases.digest(flat(agent))
    assert {key: getattr(record, key) for key in stored.expected["record"]} == stored.expected[
        "record"
    ]
    assert kept_best.latest(agent) == stored.expected["latest"] != best


@holding("built.pickle")
def test_pickled_agents(stored):
    stored.check(pickle.loads(Path("built.pickle").read_bytes()))
    agent = pickle.loads(Path("unbuilt.pickle").read_bytes())
    assert not agent.built
    stored.case.fit(agent, cases.STEPS)
    assert agent.progress.updates == stored.expected["learned"]["counters"]["updates"]
    agent.load_weights("agent.weights.h5")
    stored.check(agent)


@holding("replay.pickle")
def test_a_pickled_replay(stored):
    stored.check_replay(pickle.loads(Path("replay.pickle").read_bytes()))


@holding("sarsa.keras")
def test_the_released_program_runs_and_opens_the_file_that_it_wrote_then(stored):
    assert stored.program["loaded"].progress.updates > 0
    assert stored.program["score"] >= 8  # the pole takes this long to fall
    agent, expected = keras.saving.load_model("sarsa.keras"), stored.expected["program"]
    assert cases.learned(agent) == expected["learned"]
    assert_acts(agent, expected)


@each([HERE / "version_1/states/own-part.tar.xz"])
def test_the_released_parts_train(stored):
    settings = {"hidden_units": (4,), "batch_size": 4, "learning_starts": 8, "train_freq": 2}
    team = stored.case.agent(
        settings | {"seed": 0, "parts": stored.program["team"].config.parts}, {}
    )
    assert stored.case.fit(team, 16)["red_surprise"][0] > 0


@each([HERE / "version_1/states/TD3-table.tar.xz"])
def test_a_saved_agent_finds_a_tables_columns_by_name(stored):
    frame = pd.DataFrame([row for row, _ in stored.expected["inputs"]])
    frame.columns = stored.case.env().columns
    scores = keras.saving.load_model("agent.keras").predict(frame.iloc[:, ::-1])
    np.testing.assert_allclose(np.ravel(scores), stored.expected["actions"], atol=1e-5)
