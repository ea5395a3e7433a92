"""COMA, MAPPO and IPPO, against their equations worked in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.tiny import by_hand, close, collect, fit, prepared, scramble, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Shifts, Toy, like


class Votes(Toy):
    """Four agents each earn the number of them that chose 1."""

    length = 1

    def __init__(self):
        super().__init__(**like(4, spaces.Discrete(2)).spaces)

    def reward(self, agent, actions):
        return float(sum(actions.values()))

    def terminates(self, agent):
        return True


def test_coma_credits_an_agent_with_its_own_vote_whatever_the_others_do():
    settings = {"learning_rate": 0, "critic_learning_rate": 0.02, "critic_hidden_units": ()}
    settings |= {"normalize_rewards": False, "rollout_steps": 128, "batch_size": 32, "n_epochs": 40}
    team = tiny("COMA", Votes, **settings)
    learner, chance = team.learners[0], np.array([0.3, 0.4, 0.5, 0.7])
    learner.actor.head.kernels[-1].assign(np.zeros((4, 8, 2)))
    learner.actor.head.biases[-1].assign(np.log([1 - chance, chance]).T)
    fit(team, Votes, 6 * 128 + 64)

    batch = prepared(team)
    action = learner.group.actions_in(batch.action)
    q = learner.q_values(team.encoder(batch.observation), batch.action)
    found = np.sum(learner.advantages(q, learner.policy(batch.observation)) * action, -1)
    expected = action[..., 1] - chance[:, None]
    np.testing.assert_allclose(found, expected, atol=0.05)
    plain_baseline = batch.reward.numpy().T - chance.sum()
    assert np.abs(plain_baseline - expected).max() > 1


def test_comas_actor_follows_the_mean_gradient_whichever_action_was_sampled():
    team = collect("COMA", Votes, 4, ent_coef=0.0)
    learner, rows = team.learners[0], transitions(team)
    scramble(learner.critic)
    batch, bias = prepared(team, rows), learner.actor.head.biases[-1]
    features = team.encoder(batch.observation)
    with tf.GradientTape() as tape:
        loss = learner.loss(batch, features)[1]["actor_loss"]
    q = learner.q_values(features, batch.action).numpy()
    chance = learner.policy(batch.observation).probabilities().numpy()
    advantages = q - (chance * q).sum(-1, keepdims=True)
    found = -4 * tape.gradient(loss, bias)  # the loss is a mean over four agents
    assert close(found, (chance * advantages).mean(1))
    taken = learner.group.actions_in(batch.action).numpy()
    sampled = (advantages * taken).sum(-1, keepdims=True) * (taken - chance)
    assert not close(found, sampled.mean(1))


def test_comas_critic_sees_the_others_actions_and_its_targets_are_td_lambda():
    class Ends(Toy):
        def terminates(self, agent):
            return self.time == self.length

    team = collect(
        "COMA", Ends(**like(2, spaces.Discrete(3)).spaces), 5, td_lambda=0.6, advantage_scale=0.3
    )
    scramble(team.learners[0].critic)
    rows = transitions(team)
    for i in (0, 1):
        own = np.arange(6) // 3 == i
        values = by_hand(team.learners[0].critic, i, rows["observation/a"], rows["action"] * ~own)
        values = 0.7 * values.mean(1, keepdims=True) + 0.3 * values
        q, expected = (values * rows["action"][:, own]).sum(1), rows["reward"][:, i].copy()
        for t in reversed(range(4)):
            expected[t] += 0.9 * (0.4 * q[t + 1] + 0.6 * expected[t + 1])
        assert close(rows["q_target/a"][:, i], expected)
        assert not close(rows["q_target/a"][:-1, i], rows["reward"][:-1, i] + 0.9 * q[1:])


@pytest.mark.parametrize("kind", ["MAPPO", "IPPO"])
def test_values_are_central_in_mappo_and_local_in_ippo(kind):
    team = collect(kind, Toy, 5)
    rows, critic = transitions(team), team.learners[0].critic
    seen = rows["observation/a"]
    for i in range(3):
        inputs = seen if kind == "MAPPO" else seen[:, i]
        assert close(rows["value/a"][:, i], by_hand(critic, i, inputs)[:, 0])
    batch = prepared(team, rows | {"observation/a": seen * np.float32([1, -1, -1])[:, None]})
    value = team.learners[0].value(team.encoder(batch.observation))[0]
    assert close(value, rows["value/a"][:, 0]) == (kind == "IPPO")


def test_each_agent_has_advantages_over_its_own_stay():
    team = collect("IPPO", Shifts, 2 * 8, num_envs=2, gae_lambda=0.5)
    rows = transitions(team)
    scale = {"steady": 0, "early": 100, "late": 200}
    stays = {"steady": [range(6), range(2)], "early": [range(2), range(2)], "late": [range(3, 6)]}
    for learner in team.learners:
        name = learner.group.name
        times = np.arange(7.0)[:, None].repeat(learner.group.task.observation_space.shape[0], 1)
        value = by_hand(learner.critic, 0, times)[:, 0]
        if name == "early":
            value[2] = 0  # it terminated; the others are cut off, by the env or by the rollout
        for stay, firsts in zip(stays[name], [(0, 6), (12, 14)], strict=False):
            errors = np.array([scale[name] + t + 1 + 0.9 * value[t + 1] - value[t] for t in stay])
            expected = [errors[t:] @ 0.45 ** np.arange(len(stay) - t) for t in range(len(stay))]
            for first in firsts:
                found = rows[f"advantage/{name}"][first + np.array(stay), 0]
                assert close(found, expected)
                assert not close(found, errors)


def test_logs_are_means_over_the_agents_that_are_present():
    team = collect("MAPPO", Shifts, 6)
    logs = team.train_on_batch(transitions(team))
    assert logs["late_entropy"] == pytest.approx(np.log(3), abs=0.01)  # there for half of the rows


@pytest.mark.parametrize("kind", ["MAPPO", "COMA"])
def test_each_agent_learns_from_its_own_reward(kind):
    class Tastes(Toy):
        def reward(self, agent, actions):
            return float(agent == f"a_{actions[agent]}")

    env = Tastes(**like(3, spaces.Discrete(3)).spaces)
    rates = {"learning_rate": 0.02, "critic_learning_rate": 0.02}
    team = tiny(kind, gamma=0, rollout_steps=64, batch_size=32, n_epochs=4, **rates)
    assert team.evaluate(env, 3)["return"] < 4
    fit(team, env, 640)
    assert team.evaluate(env, 3)["return"] == 5


@pytest.mark.parametrize(("kind", "space"), [("COMA", vector(2)), ("MADDPG", vector(2, np.inf))])
def test_an_action_space_that_the_method_cannot_take_is_refused(kind, space):
    with pytest.raises(ValueError, match=r"a_0 has the action space .* Use MAPPO"):
        tiny(kind, like(2, space))
