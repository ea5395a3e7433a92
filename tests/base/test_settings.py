"""Settings are checked when the agent is made, and shown by `help`."""

import inspect
import pydoc

import numpy as np
import pytest

import kerasrl
from kerasrl.exploration import EpsilonGreedy
from kerasrl.replay import Prioritized
from kerasrl.schedules import Linear
from tests.cases import NAMES
from tests.toys.envs import Counter


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("SAC", "gama", "gamma"),
        ("DQN", "lr", "learning_rate"),
        ("PPO", "n_steps", "rollout_steps"),
        ("TD3", "net_arch", "hidden_units"),
    ],
)
def test_a_misspelt_name_suggests_the_right_one(name, wrong, right):
    with pytest.raises(TypeError, match=f"{name} has no setting '{wrong}'. Did you mean '{right}'"):
        getattr(kerasrl, name)(**{wrong: 1})


def test_a_setting_of_another_agent_is_refused():
    with pytest.raises(TypeError, match="PPO has no setting 'buffer_size'"):
        kerasrl.PPO(buffer_size=10)


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        (kerasrl.DQN, "gamma", 1.01),
        (kerasrl.DQN, "gamma", float("nan")),
        (kerasrl.DQN, "gamma", "0.9"),
        (kerasrl.DQN, "batch_size", 0),
        (kerasrl.DQN, "batch_size", 1.5),
        (kerasrl.DQN, "batch_size", True),
        (kerasrl.DQN, "tau", 0),
        (kerasrl.DQN, "seed", -1),
        (kerasrl.DQN, "double", "no"),
        (kerasrl.DQN, "hidden_units", 64),
        (kerasrl.DQN, "hidden_units", (64, 0)),
        (kerasrl.DQN, "learning_rate", Linear(1e-3, -1e-3)),
        (kerasrl.TD3, "policy_delay", 0),
        (kerasrl.TD3, "exploration", 0.1),
        (kerasrl.SAC, "ent_coef", "automatic"),
        (kerasrl.SAC, "log_std_range", (2, -20)),
        (kerasrl.PPO, "gae_lambda", 2),
        (kerasrl.PPO, "clip_range", -0.1),
        (EpsilonGreedy, "scale", 1.5),
        (Prioritized, "beta", Linear(0.4, 2)),
    ],
)
def test_a_bad_value_is_refused_by_name(kind, setting, value):
    with pytest.raises((TypeError, ValueError), match=f"`{setting}` must be"):
        kind(**{setting: value})


def test_an_unknown_activation_is_refused_by_name():
    with pytest.raises(ValueError, match="activation.*rleu"):
        kerasrl.DQN(Counter(), activation="rleu")


def test_numbers_and_lists_become_plain_values():
    config = kerasrl.DQN(buffer_size=1e5, gamma=np.float32(0.5), hidden_units=[np.int64(4)]).config
    assert repr((config.buffer_size, config.gamma, config.hidden_units)) == "(100000, 0.5, (4,))"


def test_settings_cannot_be_changed_behind_a_compiled_update():
    with pytest.raises(AttributeError):
        kerasrl.DQN().config.gamma = 0.5


@pytest.mark.parametrize("name", NAMES)
def test_help_and_the_signature_show_every_setting_with_its_default(name):
    kind = getattr(kerasrl, name)
    parameters, settings = inspect.signature(kind).parameters, kind().config.values()
    assert list(parameters) == ["env", *settings, "name"]
    text = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    for setting, default in settings.items():
        assert parameters[setting].default == default
        assert f"{setting}={default!r}" in text
        assert kind.Config.docs()[setting] and f"{setting}: {kind.Config.docs()[setting]}" in text
