import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.test import parallel_api_test

import kerasrl
from benchmarks.safety import PointAndDisc
from kerasrl.envs.signals import EXECUTED_ACTION, FIGURES
from kerasrl.multiagent import SafetyLayer
from tests.tiny import collect, fit, stored, tiny
from tests.toys.spaces import vector
from tests.toys.teams import Masked, Shifts, Toy

MOVES = np.float32([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
STARTS = {"left": (-0.6, 0.02), "right": (0.6, 0), "far": (-0.6, 3)}


def push(action):
    return action if np.ndim(action) else MOVES[action]


def move(positions, actions):
    return {a: (positions[a] + 0.1 * push(actions[a])).astype(np.float32) for a in actions}


def touching(positions):
    return np.hypot(*positions["left"] - positions["right"]) < 0.25


class Crossing(Toy):
    """Points that move. `left` and `right` face each other, and `far` has a lane to itself."""

    length = 14

    def __init__(self, choosers=()):
        kinds = {a: spaces.Discrete(5) if a in choosers else vector(2) for a in STARTS}
        super().__init__(**{agent: (vector(2, 9), kind) for agent, kind in kinds.items()})
        self.collisions = 0

    def reset(self, seed=None, options=None):
        self.positions = {agent: np.float32(start) for agent, start in STARTS.items()}
        return super().reset(seed)

    def step(self, actions):
        self.positions, self.played = move(self.positions, actions), []
        self.collisions += touching(self.positions)
        return super().step(actions)

    def observe(self, agent):
        return self.positions[agent].copy()

    def straight_on(self, observations=None):
        chosen = {"left": 1, "right": 2, "far": 1}
        return {a: MOVES[k] if self.action_space(a).shape else k for a, k in chosen.items()}


def play(env, policy, seed=0):
    observations, steps = env.reset(seed=seed)[0], []
    while env.agents:
        observations, *_, infos = env.step(policy(observations))
        steps.append((observations, infos))
    return steps


def replaced(steps):
    return [{a for a, info in infos.items() if EXECUTED_ACTION in info} for _, infos in steps]


@pytest.mark.parametrize("model", [move, None], ids=["model", "copy"])
@pytest.mark.parametrize("choosers", [(), ("left", "far"), STARTS], ids=["box", "mixed", "choices"])
def test_agents_that_meet_head_on_do_not_collide_and_a_bystander_is_left_alone(model, choosers):
    bare, course = Crossing(choosers), Crossing(choosers)
    play(bare, bare.straight_on)
    layer = SafetyLayer(course, touching, model, course.straight_on, horizon=2, samples=16)
    steps = play(layer, course.straight_on)
    assert bare.collisions > 0 and course.collisions == 0
    changes = replaced(steps)
    assert not any(changes[:3]) and "far" not in set().union(*changes)
    assert steps[-1][1]["far"][FIGURES] == {"interventions": sum(map(bool, changes))}


@pytest.mark.parametrize("seed", range(3))
def test_two_agents_that_each_near_a_wall_both_give_up_only_what_they_must(seed):
    """With a bool for the team, neither's change helps alone."""

    def walled(positions):
        return positions["left"][0] > -0.57 or positions["far"][1] > 3.05

    layer = SafetyLayer(Crossing(), walled, move, horizon=1)
    layer.reset(seed=0)
    asked = {"left": [0.8, 0.1 * seed], "right": [1, 1], "far": [0.4, 1]}
    infos = layer.step({agent: np.float32(action) for agent, action in asked.items()})[-1]
    np.testing.assert_allclose(infos["left"][EXECUTED_ACTION], [0.3, 0.1 * seed], atol=0.15)
    np.testing.assert_allclose(infos["far"][EXECUTED_ACTION], [0.4, 0.5], atol=0.15)
    assert EXECUTED_ACTION not in infos["right"]


def test_with_no_safe_sequence_each_agent_does_the_least_harm():
    layer = SafetyLayer(Crossing(), lambda seen: {a: seen[a][1] + 9 for a in seen}, move, horizon=2)
    layer.reset(seed=0)
    infos = layer.step(Crossing().straight_on())[-1]
    assert [info[EXECUTED_ACTION][1] for info in infos.values()] == [-1, -1, -1]


def test_it_looks_along_the_policy_and_not_along_the_held_actions():
    def changes(policy):
        layer = SafetyLayer(Crossing(), touching, move, policy, horizon=7, samples=8)
        layer.reset(seed=0)
        return layer.step(Crossing().straight_on())[-1]["far"][FIGURES]["interventions"]

    assert (changes(None), changes(lambda seen: dict.fromkeys(seen, MOVES[0]))) == (1, 0)


def off_its_mark(positions):
    return positions["left"][0] > -0.55 or positions["right"][1] > 0.05


def test_replay_holds_the_executed_actions_and_fit_logs_the_interventions():
    team = tiny("MADDPG", learning_starts=20)

    def make():
        return SafetyLayer(Crossing(["right"]), off_its_mark, move, team, horizon=2, samples=8)

    history = fit(team, make, 56, num_envs=2)
    assert 0 < history["interventions"][0] <= 14
    assert 0 <= team.evaluate(make, 1)["interventions"] <= 14
    actions = stored(team, "action")
    for name, pushed in {"left": actions[:, :2], "right": actions[:, 2:7] @ MOVES}.items():
        moved = stored(team, f"next_observation/{name}") - stored(team, f"observation/{name}")
        np.testing.assert_allclose(moved[:, 0], 0.1 * pushed, atol=1e-5)
    assert stored(team, "next_observation/left")[:, 0, 0].max() <= -0.55
    unguarded = collect("MADDPG", Crossing(["right"]), 56)
    assert stored(unguarded, "next_observation/left")[:, 0, 0].max() > -0.55


@pytest.mark.parametrize("source", ["info", "observation"])
def test_it_never_takes_a_masked_action(source):
    class Watched(Masked):
        def observe(self, agent):
            found = super().observe(agent)
            last = self.played[-1][agent] if self.time else 0
            (found if source == "info" else found["observation"])[0] = last / 4
            return found

    def chose_high(seen):
        return {a: (o if source == "info" else o["observation"])[0] for a, o in seen.items()}

    team = tiny("MADDPG")
    layer = SafetyLayer(Watched(source), chose_high, policy=team, horizon=2, samples=4)
    assert fit(team, layer, 15)["interventions"][0] > 0  # the env fails on an illegal action


def test_agents_may_come_and_go():
    layer = SafetyLayer(Shifts(), lambda seen: len(seen) > 1, horizon=3, samples=4)
    steps = play(layer, lambda _: {a: layer.action_space(a).sample() for a in layer.agents})
    assert len(steps) == 6 and not any(replaced(steps))  # no action helps, so none is changed


def test_a_copy_of_a_particle_env_foresees_it_and_leaves_it_alone():
    def out(seen):
        return seen["agent_0"][2] - limit

    def right(seen):
        return dict.fromkeys(seen, 2)

    def make():
        return simple_spread_v4.parallel_env(N=2, max_cycles=8)

    limit = make().reset(seed=0)[0]["agent_0"][2] + 0.3
    steps = play(SafetyLayer(make(), out, horizon=4, samples=4), right)
    assert max(out(seen) for seen, _ in steps) <= 0 < max(out(s) for s, _ in play(make(), right))
    taken = iter({a: i.get(EXECUTED_ACTION, 2) for a, i in infos.items()} for _, infos in steps)
    np.testing.assert_equal(play(make(), lambda _: next(taken))[-1][0], steps[-1][0])


def test_it_passes_the_api_test():
    parallel_api_test(SafetyLayer(Crossing(), off_its_mark, move, horizon=1, samples=4), 20)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": PointAndDisc()}, "use `kerasrl.envs.SafetyLayer`"),
        ({"env": Crossing}, "wraps one env"),
        ({"env": Toy(a=(vector(1), spaces.MultiBinary(2)))}, "searches Discrete actions"),
        ({"unsafe": lambda seen: seen}, "a bool or one number"),
        ({"model": lambda seen, actions: [0]}, "must return {agent: observation}"),
        ({"model": lambda seen, _: {a: o * np.nan for a, o in seen.items()}}, "one finite"),
        ({"policy": lambda seen: {}}, "from `policy` must be {agent: action}"),
    ],
)
def test_bad_input_is_explained(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer = SafetyLayer(**{"env": Crossing(), "unsafe": touching, "model": move} | given)
        play(layer, Crossing().straight_on)


def test_the_single_agents_layer_points_to_this_one():
    with pytest.raises(TypeError, match="kerasrl.multiagent.SafetyLayer"):
        kerasrl.envs.SafetyLayer(Crossing(), touching)
