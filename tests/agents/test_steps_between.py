"""An n-step target holds the entropy of every step that it passes through."""

import math
import pickle

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import multiagent
from kerasrl.options import Hindsight, Recurrent
from kerasrl.replay.between import chosen_steps
from tests.tiny import collect, fit, near, prepared, td_target, tiny
from tests.toys.envs import Climb, Counter
from tests.toys.spaces import box

SOFT = ("SAC", "SACV", "TQC", "MaxSQN")
PLAIN = {"gamma": 0.5, "ent_coef": 2.0, "n_step": 3, "normalize_observations": False}


class Narrowing(Counter):
    """It pays nothing. At time t, 5 − t options are legal, and at its end none is."""

    def __init__(self):
        super().__init__(4, "terminated", spaces.Discrete(5))

    def reward(self, action):
        return 0.0

    def info(self):
        return {"action_mask": np.int8(np.arange(5) < (5 - self.t) * (self.t < 4))}


def zeroed(agent):
    """All values are 0, and the policy is uniform."""
    for weight in agent.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    for target in agent.targets:
        target.move(1.0)
    return agent


def in_order(agent):
    slots = agent.replay.latest(len(agent.replay))
    return agent.replay.batch_at(slots, np.ones(len(slots), np.float32), np.random.default_rng(0))


def without_steps_between(rows):
    return {name: array for name, array in rows.items() if not name.startswith("between/")}


def targets(agent, rows):
    batch = prepared(agent, rows)
    if isinstance(agent, kerasrl.TQC):
        return np.mean(agent.target_atoms(batch), 1)
    return td_target(agent, batch)


@pytest.mark.parametrize("name", SOFT)
def test_each_step_adds_the_entropy_under_its_own_mask(name):
    agent = zeroed(collect(name, Narrowing, 4, **PLAIN))
    four, three, two = 2 * np.log([4, 3, 2])
    after = np.array([two / 8 * (name != "SACV"), 0, 0, 0])  # SACV's is in V, which is 0 here
    between = np.array([four / 2 + three / 4, three / 2 + two / 4, two / 2, 0])
    assert targets(agent, in_order(agent)) == near(between + after)
    assert targets(agent, without_steps_between(in_order(agent))) == near(after)


def test_the_entropy_of_continuous_actions_is_that_after_tanh():
    """tanh of N(0, 1) has an entropy of 0.670, and the normal itself one of 1.419."""
    agent = zeroed(collect("SACV", Counter(3, "terminated", box()), 3, **PLAIN))
    first = agent.replay.batch_at(np.zeros(4000, int), np.ones(4000, np.float32), None)
    assert targets(agent, first).mean() == near(1.75 + 0.75 * 2 * 0.670, 0.02)


@pytest.mark.parametrize("name", ["SAC", "MaxSQN"])
def test_in_a_window_each_step_has_its_own_memory(name):
    """The bonus is that of the rows which follow in the same window."""
    agent = collect(name, Narrowing, 4, recurrent=Recurrent("gru", 4, 4, 0), **PLAIN)
    rng = np.random.default_rng(0)
    for weight in agent.trainable_weights:
        weight.assign(rng.normal(0, 0.7, weight.shape))
    batch = prepared(agent, agent.replay.batch_at(np.array([0, 0]), np.ones(2, np.float32), rng))
    bonus = agent.bonus if name == "MaxSQN" else agent.soft.bonus
    _, a, b, c = bonus(batch.observation, batch.mask).numpy()[:4]
    assert min(a, b, c) > 0.01
    assert batch.with_bonus(bonus).reward.numpy() == near(
        [a / 2 + b / 4, b / 2 + c / 4, c / 2, 0] * 2
    )


def test_relabelled_steps_see_the_new_goal_and_stop_at_it():
    class Relative(Hindsight):
        def relabel_observation(self, observation, goal):
            return {"desired_goal": goal, "observation": goal - observation["achieved_goal"]}

    agent = collect("SAC", lambda: Climb(stops=True), 10, hindsight=Relative(), **PLAIN)
    rows = agent.replay.sample(200)
    away = rows["observation/observation"]  # [B, 1], steps to the goal
    counted = away > [1, 2]
    assert rows["relabelled"].any() and not rows["relabelled"].all()
    assert (
        rows["between/observation/desired_goal"] == rows["observation/desired_goal"][:, None]
    ).all()
    real = rows["between/discount"] > 0
    assert (rows["between/observation/observation"][..., 0] == away - [1, 2])[real].all()
    chosen = rows["relabelled"] > 0
    assert rows["between/discount"][chosen] == near((counted * [0.5, 0.25])[chosen])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("DQN", {}), ("TD3", {"n_step": 3}), ("SAC", {}), ("MaxSQN", {"ent_coef": 0.0})],
)
def test_only_an_agent_with_a_bonus_to_sum_pays_for_them(name, settings):
    example = tiny(name, Counter(), **settings).replay.example(1)
    assert example.keys() == without_steps_between(example).keys()


def test_batches_with_other_steps_between_or_none_are_learned_from():
    def loss(rows):
        agent = zeroed(collect("SACV", Narrowing, 4, prioritized=True, **PLAIN))
        return agent.train_on_batch(rows)["critic_loss"]

    def first_row(n_step):
        rows = in_order(collect("SACV", Narrowing, 4, **PLAIN | {"n_step": n_step}))
        return {name: array[:1] for name, array in rows.items()}

    assert loss(first_row(3)) == near((math.log(4) + math.log(3) / 2) ** 2)  # two critics
    assert loss(first_row(2)) == near(math.log(4) ** 2)
    assert loss(without_steps_between(first_row(3))) == 0
    with pytest.raises(ValueError, match="lacks between/mask"):
        loss({name: array for name, array in first_row(3).items() if name != "between/mask"})


def test_a_dataset_carries_them_and_a_replay_pickled_without_them_still_draws():
    agent = collect("MaxSQN", Narrowing, 8, prioritized=True, **PLAIN)
    assert next(iter(agent.replay.as_dataset(4)))["between/observation"].shape == (4, 2, 2)
    fit(agent, agent.replay.as_dataset(4), None, steps_per_epoch=2)
    del agent.replay.steps_between
    assert "between/discount" not in pickle.loads(pickle.dumps(agent.replay)).sample(4)


def test_a_long_transition_is_summed_without_bias_from_32_of_its_steps():
    ahead, discount = chosen_steps(np.full(4000, 200), 1000, 0.9, np.random.default_rng(0))
    steps = np.arange(1, 200)
    assert ahead.shape == (4000, 32) and (ahead.min(), ahead.max()) == (1, 199)
    assert discount.sum(1) == near(np.full(4000, np.sum(0.9**steps)))
    assert (discount * ahead).sum(1).mean() == near(np.sum(steps * 0.9**steps), 0.4)  # of 90


def test_an_n_step_beyond_every_episode_gives_the_whole_return():
    agent = zeroed(collect("SAC", Counter(40, "terminated"), 40, **PLAIN | {"n_step": 10**9}))
    later = 1 - 0.5 ** np.arange(39, -1, -1)  # γ + γ² + ...
    assert targets(agent, in_order(agent)) == near(1 + later * (1 + 2 * math.log(2)))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("n_step", lambda size: kerasrl.DQN(recurrent=True, n_step=size)),
        ("length", lambda size: Recurrent(length=size)),
        ("burn_in", lambda size: Recurrent(burn_in=size)),
        ("goal_steps", lambda size: kerasrl.HIRO(goal_steps=size)),
        ("n_step", lambda size: multiagent.RecurrentMADDPG(n_step=size)),
        ("length", lambda size: multiagent.parts.Recurrence(length=size)),
        ("burn_in", lambda size: multiagent.parts.Recurrence(burn_in=size)),
    ],
)
def test_a_size_that_batches_are_padded_to_has_a_limit(name, make):
    make(10_000)
    with pytest.raises(ValueError, match=f"`{name}`.*at most 10000"):
        make(10_001)
