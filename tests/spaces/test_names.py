"""Keys and agents' names are data, whatever their type or spelling."""

import enum

import keras
import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl import multiagent
from kerasrl.callbacks import Checkpoint
from kerasrl.multiagent import parts
from kerasrl.options import RND
from kerasrl.spaces import keys
from kerasrl.spaces.task import Task
from tests.files import assert_same, batch_of, exported, reloaded, runtime
from tests.tiny import assert_same_run, busy, fit, flat, stored, tiny
from tests.toys.envs import Sampled
from tests.toys.spaces import box, keyed, vector
from tests.toys.teams import Apart

FORMATS = ["policy", "policy.onnx", "policy.tflite"]


class Side(str, enum.Enum):  # noqa: UP042  its text sorts unlike its value
    A, B = "right", "left"


class Lamp(enum.Enum):
    RED = 1


def awkward():
    inner = {
        "a/b": vector(1),
        "a": keyed("b"),
        1: vector(2),
        "1": vector(2),
        ("lane", np.int64(0)): vector(1),
    }
    return Sampled(spaces.Dict(list(inner.items())), keyed(10, 2, "class_name"))


def test_keys_that_join_to_one_name_get_a_column_each():
    names = [leaf.name for leaf in Task(awkward().observation_space, vector(1), None).leaves]
    ends = ["('lane', 0)", "1", "1_1", "a/b", "a/b_1"]
    assert names == [f"observation/{end}" for end in ends]


def test_awkward_keys_survive_a_checkpoint_and_a_file(tmp_path):
    agent, resumed = tiny("PPO", recurrent=True), tiny("PPO", recurrent=True)
    fit(agent, awkward(), 16, Checkpoint(tmp_path / "run"))
    fit(resumed, awkward(), 16, Checkpoint(tmp_path / "run"))
    assert_same_run(agent, resumed)
    assert (stored(agent, "observation/a/b") != stored(agent, "observation/a/b_1")).all()
    seen = batch_of(awkward().observation_space), agent.initial_state(3)
    assert_same(reloaded(agent, tmp_path).act(*seen), agent.act(*seen))


@pytest.mark.parametrize("names", [(Side.A, Side.B), (Lamp.RED, b"x"), (None, 0.5, (1, (2,)))])
def test_a_stored_task_reads_the_same_values_in_the_same_order(names):
    task, seen = Task(keyed(*names), vector(1), None), batch_of(keyed(*names))
    loaded = Task.from_text(task.to_text())
    assert_same(*(list(each.read_view(seen, None)[0].values()) for each in (loaded, task)))
    loaded.require_same(task)
    task.bridge_to(loaded)
    assert task.view_columns == loaded.view_columns


def test_a_file_with_one_normaliser_for_two_namesakes_opens(tmp_path):
    env = Sampled(spaces.Dict({"a/b": vector(1), "a": keyed("b")}))
    old = tiny("PPO", env)
    del old.preprocessor.normalizers["observation/a/b_1"]  # as the first release had it
    assert_same(reloaded(old, tmp_path).actor.get_weights(), old.actor.get_weights())


def test_an_encoder_finds_mixed_keys_as_they_are():
    class Second(keras.Layer):
        def call(self, observation):
            return observation[5]

    agent = tiny("PPO", Sampled(keyed("a", 5)), encoder=Second())
    assert agent.actor.head.kernels[0].shape[0] == 2


@pytest.mark.parametrize("file", FORMATS)
def test_flat_names(file, tmp_path):
    sees = keyed("Up", "up", "a b", "a_b", "θé", 7)
    does = spaces.Dict(
        [("state", vector(1)), ("a_b", vector(2)), ("a", keyed("b")), (3, vector(1))]
    )
    agent, seen = tiny("PPO", Sampled(sees, does)), batch_of(sees)
    names = ["Up", "up_1", "a_b", "a_b_1", "u03b8e", "7"]
    if file == "policy.onnx":
        names[1], names[4] = "up", "θé"
    inputs = {f"observation_{name}": seen[key] for name, key in zip(names, sees, strict=True)}
    action = agent.act(seen)
    expected = {f"action_{key}": action[key] for key in ("state", "a_b", 3)}
    expected["action_a_b_1"] = action["a"]["b"]
    assert_same(dict(runtime(agent, tmp_path / file)(inputs)), expected)


@pytest.mark.parametrize("file", FORMATS[1:])
def test_other_runtimes_take_every_type_and_empty_parts(file, tmp_path):
    kinds = ["float64", "float16", "int64", "int8", "uint8", "bool"]
    parts = [spaces.Box(0, 1, (2,), kind) for kind in kinds]
    space = spaces.Tuple([*parts, spaces.Discrete(3, dtype=np.int8), box(shape=(0, 3))])
    agent, seen = tiny("PPO", Sampled(space, space)), batch_of(space)
    found = runtime(agent, tmp_path / file)({f"observation_{i}": x for i, x in enumerate(seen)})
    given = agent.act(seen)[: -1 if file == "policy.tflite" else None]
    assert_same(dict(found), {f"action_{i}": x for i, x in enumerate(given)})


def test_a_team_of_awkward_names(tmp_path):
    sees = {"a": keyed("b"), "a/b": vector(1), "é": keyed(2, "x"), 7: vector(1)}
    masks = {"action_mask": np.int8([1, 0, 1])}
    env = Apart({a: Sampled(space, spaces.Discrete(3), masks) for a, space in sees.items()})
    team = tiny("IPPO")
    fit(team, env, 16)
    assert {"observation/a/b", "observation/a/b_"} < team.task.view_columns.keys()
    seen = {agent: batch_of(space) for agent, space in sees.items()}
    legal = dict.fromkeys(sees, np.int8([[1, 0, 1]] * 3))
    expected = team.act(seen, mask=legal)
    assert_same(reloaded(team, tmp_path).act(seen, mask=legal), expected)
    inputs = keys.with_text_keys((seen, legal))
    assert_same(exported(team, tmp_path).serve(*inputs), expected)


@pytest.mark.filterwarnings("ignore:.* is (set to )?None")
@pytest.mark.parametrize("names", [(2, 10, ("x", 0)), ("a/b", "é")])
def test_recorded_episodes_fit_the_agent_that_played_them(names, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = Sampled(keyed(*names), keyed(*names))
    agent = tiny("TD3", env)
    agent.record(env, "names-v0", 1)
    assert agent.fill_replay(minari.load_dataset("names-v0")) == 5
    played = [agent.actions.encode(action)[0] for action in env.actions]
    np.testing.assert_allclose(stored(agent, "action"), played, atol=1e-6)


def test_an_export_with_such_keys_plays_as_a_policy_and_as_a_fixed_member(tmp_path):
    def env():
        return Sampled(
            spaces.Dict({2: vector(1), 10: vector(2), "note": spaces.Text(3)}), keyed(1, 2)
        )

    with pytest.warns(UserWarning, match="cannot read text"):
        agent = kerasrl.PPO(env(), hidden_units=(4,), seed=0)
    agent.export(tmp_path)
    for_agent, for_export, member = env(), env(), env()
    kerasrl.evaluate(agent, for_agent, 1)
    kerasrl.evaluate(tmp_path, for_export, 1)
    with pytest.warns(UserWarning, match="cannot read text"):
        team = multiagent.IPPO(groups={"a": tmp_path}, hidden_units=(4,))
        team.evaluate(Apart({"a": member, "b": Sampled()}), 1, seed=0)
    for played in (for_export, member):
        np.testing.assert_allclose(
            *(flat(tf.nest.flatten(each.actions)) for each in (played, for_agent)), atol=1e-6
        )


def test_curiosity_keeps_integer_keys_apart():
    agent = busy(
        "A2C", batch_size=None, curiosity=RND(hidden_units=(), features=2), run_eagerly=True
    )
    fit(agent, Sampled(keyed(2, 10)), 16)
    columns = {f"observation/{key}": tf.ones([1, size]) for key, size in ((2, 1), (10, 2))}
    columns |= {f"next_{name}": value for name, value in columns.items()} | {"action": None}
    seen = agent.extensions[0]._inputs(columns)[0]
    assert {key: value.shape[1] for key, value in seen.items()} == {2: 1, 10: 2}


def test_a_team_with_memory_takes_a_key_named_positions():
    team = busy("RecurrentMADDPG", parts=[parts.Recurrence(2, 2, 0)], run_eagerly=True)
    fit(team, Apart({"a": Sampled(keyed("positions"))}), 9)
    assert team.progress.updates == 1
