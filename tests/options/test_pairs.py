"""Every pair of options trains, or is refused at construction with the reason."""

import itertools

import numpy as np
import pytest

from kerasrl.envs import BitFlipping, Relaunching, SafetyLayer
from kerasrl.options import ICM, RND, Hindsight, Recurrent
from tests.cases import AGENTS, toy
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit, flat
from tests.toys.envs import Climb, Stamped

SETTINGS = {
    "hindsight": {"hindsight": True},
    "recurrent": {"recurrent": Recurrent(units=4, length=2, burn_in=1)},
    "rnd": {"curiosity": RND()},
    "icm": {"curiosity": ICM()},
    "prioritized": {"prioritized": True},
}
REFUSED = {
    ("hindsight", "recurrent"): "stored states remember the real goal",
    ("hindsight", "hiro"): "cannot use `hindsight`",
    ("recurrent", "hiro"): "cannot use `recurrent`",
}
OPTIONS = [*SETTINGS, "hiro", "safety", "relaunching"]
PAIRS = [pair for pair in itertools.combinations(OPTIONS, 2) if pair != ("rnd", "icm")]
FAST_PAIRS = [  # each option trains at least once
    *REFUSED,
    ("hindsight", "prioritized"),
    ("hindsight", "relaunching"),
    ("recurrent", "rnd"),
    ("icm", "prioritized"),
    ("hiro", "safety"),
]


class OwnReward(Hindsight):
    def reward(self, env, achieved, goal):
        return (achieved >= goal)[:, 0] - 1.0


@pytest.mark.parametrize("pair", slow_except(PAIRS, FAST_PAIRS), ids="+".join)
def test_pair(pair):
    settings = {key: value for name in pair for key, value in SETTINGS.get(name, {}).items()}
    kind = "HIRO" if "hiro" in pair else "DDPG"
    if pair in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[pair]):
            busy(kind, **settings)
        return
    if pair == ("hindsight", "relaunching"):
        with Relaunching(Climb) as env, pytest.raises(ValueError, match="simulator is down"):
            fit(busy(kind, **settings), env, 24)
        settings = {"hindsight": OwnReward()}
    make = Climb if "hindsight" in pair else lambda: Stamped(5, continuous=True)
    env = Relaunching(make) if "relaunching" in pair else make()
    agent = busy(kind, env, **settings)
    if "safety" in pair:
        env = SafetyLayer(env, lambda _: False, model=lambda obs, _: obs, policy=agent, horizon=2)
    before = flat(agent.trainable_weights)
    with env:
        logs = fit(agent, env, 24)
    assert agent.progress.updates == 16
    assert np.isfinite(logs["loss"]).all()
    assert (flat(agent.trainable_weights) != before).any()


@pytest.mark.parametrize(
    "name", slow_except([n for n in AGENTS if n != "BC"], ["A2C", "REINFORCE"])
)
def test_every_agent_trains_beside_a_curiosity_model(name):
    logs = fit(busy(name, curiosity=RND()), toy(name), STEPS)
    assert np.isfinite(logs["loss"][-1]) and logs["bonus"][-1] > 0


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("ActorCritic", {"recurrent": True, "rollout_steps": 1}, "no gradient back in time"),
        ("PPG", {"recurrent": True}, "share_encoder"),
        ("MADDPG", {"curiosity": RND()}, "single agents"),
        ("BC", {"curiosity": RND()}, "from their own experience"),
        ("PPO", {"hindsight": True}, "no setting 'hindsight'"),
    ],
)
def test_an_option_that_an_agent_cannot_use_is_refused(name, settings, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        busy(name, **settings)


@pytest.mark.parametrize("name", ["DQN", "Rainbow", "MaxSQN", "TD3", "SAC", "SACV", "TQC"])
def test_every_off_policy_agent_takes_hindsight(name):
    agent = busy(name, hindsight=True)
    assert np.isfinite(fit(agent, BitFlipping(4), 16)["loss"]).all()
    assert 0 in agent.replay.sample(64)["reward"]
