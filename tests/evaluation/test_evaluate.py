"""Every kind of policy meets the same episodes, and scores as it would in a loop by hand."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from benchmarks.everyday_envs import Heating, Inventory
from tests.toys import teams
from tests.toys.envs import Counter, Drift, Masked, Scoring


def by_hand(policy, env, seeds):
    for seed in seeds:
        (observation, _), total, over = env.reset(seed=seed), 0.0, False
        while not over:
            action = np.asarray(policy(observation), env.action_space.dtype)
            observation, reward, *flags, _ = env.step(action)
            total, over = total + reward, any(flags)
        yield total


@pytest.mark.parametrize("env", [Inventory, Heating])  # a Dict, and float64
def test_a_function_scores_as_by_hand(env):
    result = kerasrl.evaluate(env.rule, env, 3, seed=7)
    assert result.returns.tolist() == list(by_hand(env.rule, env(), [7, 8, 9]))
    reach = 4.3027 * result.returns.std(ddof=1) / 3**0.5
    assert result.interval == pytest.approx((result.mean - reach, result.mean + reach), rel=1e-4)
    copied = kerasrl.evaluate(env.rule, env, 3, seed=7, num_envs=2)
    assert sorted(copied.returns) == sorted(result.returns)


def test_info_and_lengths():
    with pytest.warns(UserWarning, match="'typo'"):
        result = kerasrl.evaluate(lambda _: 0, Scoring, 4, info_keys=["wins", "typo"])
    assert result.info["success_rate"].tolist() == [0, 1, 0, 1]
    assert result.info["wins"].tolist() == [3] * 4 and result.lengths.tolist() == [5] * 4
    assert "Mean return 5" in repr(result) and "wins 3" in repr(result)


def test_masks_reach_a_function_that_asks():
    for policy in (lambda _, mask: mask.argmax(), lambda _, *, mask=None: mask.argmax(), "random"):
        assert kerasrl.evaluate(policy, Masked, 5).mean == 4  # the env refuses illegal actions
    assert kerasrl.evaluate(lambda seen: (seen[1] + 1) % 3, Masked, 1).mean == 4
    assert kerasrl.evaluate(lambda _, mask=None: int(mask is None), Counter, 1).mean == 5


def test_random_play_fills_a_nested_space():
    parts = {"a": spaces.Box(2, 4, (), int), "b": spaces.MultiDiscrete([2, 3], start=[5, 0])}
    env = Counter(60, action_space=spaces.Dict(parts | {"c": spaces.Box(3, np.inf, (2,))}))
    kerasrl.evaluate("random", env, 1)
    actions = [action.item() for action in env.actions]
    assert {int(a["a"]) for a in actions} == {2, 3, 4} and len({str(a["b"]) for a in actions}) == 6
    assert all((a["c"] >= 3).all() for a in actions)


def test_global_random_numbers_follow_the_seed_and_are_put_back():
    np.random.seed(1)
    first, second = (kerasrl.evaluate(lambda _: np.random.randint(2), Drift, 3) for _ in range(2))
    assert first.returns.tolist() == second.returns.tolist()
    assert np.random.random() == np.random.RandomState(1).random()


class MaskedDrift(Drift):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(4)

    def info(self):
        self.mask = (np.arange(4) != self.t % 4).astype(np.int8)
        return {"action_mask": self.mask}

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        assert self.mask[action]
        return *super().step(action)[:4], self.info()


def test_an_export_with_masks_and_memory_scores_as_its_agent(tmp_path):
    agent = kerasrl.DQN(MaskedDrift, seed=0, recurrent=True, hidden_units=(8,))
    agent.export(tmp_path)
    result = kerasrl.evaluate(agent, MaskedDrift, 8, seed=3)
    assert result.mean == agent.evaluate(MaskedDrift, 8, seed=3)["return"]
    export = tf.saved_model.load(str(tmp_path))
    for policy in (tmp_path, export, agent.act):
        assert kerasrl.evaluate(policy, MaskedDrift, 8, seed=3).returns == pytest.approx(
            result.returns
        )
    with pytest.raises(ValueError, match="The export takes"):
        kerasrl.evaluate(export, "CartPole-v1")


def test_a_team_and_its_export(tmp_path):
    def env():
        return teams.Masked("info")

    team = kerasrl.multiagent.MAPPO(env, seed=0, hidden_units=(4,))
    team.export(tmp_path)
    own, exported = (kerasrl.evaluate(policy, env, 4) for policy in (team, tmp_path))
    assert own.info["a_1_return"].tolist() == exported.info["a_1_return"].tolist()
    highest = {"a": lambda _, mask: np.flatnonzero(mask)[-1], "a_1": "random"}
    result = kerasrl.evaluate(highest, env, 4)
    assert result.info["a_0_return"].mean() > result.info["a_1_return"].mean()


def test_a_teams_function_sees_only_who_is_there():
    seen = []

    def policy(observations):
        seen.append(sorted(observations))
        return dict.fromkeys(observations, 1)

    kerasrl.evaluate(policy, teams.Shifts(choices_only=True), 1)
    assert seen == [["early", "steady"]] * 2 + [["steady"]] + [["late", "steady"]] * 3


def test_actions_beyond_a_box_are_clipped():
    env = Counter(action_space=spaces.Box(-1, 1, (1,)))
    with pytest.warns(UserWarning, match="clipped"):
        kerasrl.evaluate(lambda _: 3, env, 1)
    assert np.array_equal(env.actions, [[1]] * 5)


@pytest.mark.parametrize(
    "policy, env, message",
    [
        (lambda _: 2, Counter, "out of range"),
        (lambda _: 0.5, Counter, "not a whole number"),
        (lambda _: None, Counter, "returned None"),
        (lambda _: [0, 1], Counter, "not an action of Discrete"),
        (lambda _, mask: 0, Counter, "gives no `action_mask`"),
        (lambda a, b: 0, Counter, r"takes `\(a, b\)`"),
        (lambda _: 0, teams.Toy, "agent or group: function"),
        ({"a_0": "random"}, teams.Toy, "no policy for 'a_1'"),
        ({"a": "random"}, Counter, "PettingZoo"),
        (kerasrl.PPO, Counter, "A policy must be"),
        ("nowhere", Counter, "no saved policy"),
        (__file__, Counter, "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals(policy, env, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        kerasrl.evaluate(policy, env, 1)


def test_a_vector_env():
    vector = gym.vector.SyncVectorEnv([Drift] * 2)
    together, alone = (kerasrl.evaluate(lambda _: 1, env, 4) for env in (vector, Drift))
    assert together.mean == pytest.approx(alone.mean)
