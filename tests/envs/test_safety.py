import itertools
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from benchmarks.safety import GOAL, SPEED, PointAndDisc, in_disc, move
from kerasrl.envs.safety.layer import SafetyLayer
from kerasrl.envs.signals import DISCARD_STEP, EXECUTED_ACTION, FIGURES
from tests.files import exported
from tests.tiny import Episodes, collect, fit, output_only, stored, tiny

MOVES = np.array([[1, 0], [0, 1], [0, -1], [-1, 0]], np.float32)
RIGHT = MOVES[0]
pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")


class Grid(PointAndDisc):
    """The same course, with four moves that are numbered from 1."""

    def __init__(self, mask=None):
        super().__init__()
        self.action_space = spaces.Discrete(4, start=1)
        self.info = {} if mask is None else {"action_mask": np.array(mask, np.int8)}

    def reset(self, **options):
        return super().reset(**options)[0], self.info

    def step(self, action):
        *result, info = super().step(MOVES[action - 1])
        return *result, info | self.info


class Windy(PointAndDisc):
    def step(self, action):
        return super().step(action + self.np_random.normal(0, 0.2, 2).astype(np.float32))


class Car(gym.Env):
    """Observes [position, speed], and accelerates. From full speed it takes five steps to stop."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, start=(0, 0)):
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array(self.start, np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state, self.time = drive(self.state, action), self.time + 1
        return self.state.copy(), 0.0, False, self.time == 25, {}


def drive(state, action):
    speed = np.clip(state[1] + 0.2 * action[0], -1, 1)
    return np.array([state[0] + speed, speed], np.float32)


def grid_move(position, action):
    return move(position, MOVES[action - 1])


def to_goal(position):
    return ((GOAL - position) / np.hypot(*GOAL - position)).astype(np.float32)


def play(env, policy, seed):
    """The observations and infos of an episode's steps."""
    observation, _ = env.reset(seed=seed)
    path, infos, over = [], [], False
    while not over:
        observation, _, terminated, truncated, info = env.step(policy(observation))
        path.append(observation), infos.append(info)
        over = terminated or truncated
    return np.array(path), infos


def first_action(env, action):
    """What the layer does with `action`, at the start of an episode."""
    env.reset(seed=0)
    return env.step(action)[-1].get(EXECUTED_ACTION, action)


@pytest.mark.parametrize("model", [move, None], ids=["model", "copy"])
@pytest.mark.parametrize("policy", [to_goal, None], ids=["policy", "held"])
def test_a_policy_that_drives_through_the_disc_goes_round_it(model, policy):
    bare, course = PointAndDisc(), PointAndDisc()
    layer = SafetyLayer(course, in_disc, model, policy, horizon=3, samples=32)
    for seed in range(4):
        play(bare, to_goal, seed)
        _, infos = play(layer, to_goal, seed)
        assert infos[-1]["is_success"]
        changes = np.cumsum([EXECUTED_ACTION in info for info in infos])
        assert [info[FIGURES]["interventions"] for info in infos] == changes.tolist()
    assert (course.collisions, bare.collisions) == (0, 4)


@pytest.mark.parametrize("model", [grid_move, None], ids=["model", "copy"])
@pytest.mark.parametrize("horizon", [2, 4], ids=["every sequence", "sampled"])
def test_discrete_actions_avoid_the_disc(model, horizon):
    bare, course = Grid(), Grid()
    layer = SafetyLayer(course, in_disc, model, horizon=horizon)
    for seed in range(2):
        play(bare, lambda _: 1, seed)
        play(layer, lambda _: 1, seed)
    assert (course.collisions, bare.collisions) == (0, 2)


def test_a_clear_path_costs_one_rollout_and_leaves_the_action_alone():
    calls, taken = [], []
    course = gym.wrappers.TransformAction(PointAndDisc(), lambda a: taken.append(a) or a, None)
    layer = SafetyLayer(course, in_disc, lambda *both: calls.append(1) or move(*both), horizon=4)
    up = np.array([0.0, 0.7], np.float32)
    _, infos = play(layer, lambda _: up, 0)
    assert len(taken) == 50 and all(action is up for action in taken)
    assert len(calls) == 4 * 50
    assert infos[-1] == {"is_success": False, FIGURES: {"interventions": 0}}


@pytest.mark.parametrize("seed", range(5))
def test_the_sequence_is_close_to_the_projection_onto_a_wall(seed):
    """Three steps of (0.8, 0.4) pass the wall by 0.15, so each must give up 0.5 of its x."""
    course = PointAndDisc()
    wall = course.reset(seed=seed)[0][0] + 0.09
    layer = SafetyLayer(course, lambda position: position[0] > wall, move, horizon=3)
    layer.reset(seed=seed)
    executed = layer.step(np.array([0.8, 0.4], np.float32))[-1][EXECUTED_ACTION]
    np.testing.assert_allclose(executed, [0.3, 0.4], atol=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_a_discrete_action_changes_only_if_every_nearest_safe_sequence_changes_it(seed):
    def is_safe(position, sequence):
        return not any(map(in_disc, itertools.accumulate(sequence, grid_move, initial=position)))

    layer = SafetyLayer(Grid(), in_disc, grid_move, horizon=3)
    position, _ = layer.reset(seed=seed)
    for _ in range(10):
        safe = [s for s in itertools.product(range(1, 5), repeat=3) if is_safe(position, s)]
        most_kept = max(sequence.count(1) for sequence in safe)
        firsts = {sequence[0] for sequence in safe if sequence.count(1) == most_kept}
        position, *_, info = layer.step(1)
        assert info.get(EXECUTED_ACTION, 1) in ({1} if 1 in firsts else firsts)


@pytest.mark.parametrize(("horizon", "crashes"), [(7, False), (1, True)])
def test_a_car_stops_in_time_if_the_horizon_covers_its_braking(horizon, crashes):
    layer = SafetyLayer(Car(), lambda state: state[0] - 8, drive, horizon=horizon, samples=16)
    path, _ = play(layer, lambda _: np.ones(1, np.float32), 0)
    assert (path[:, 0].max() > 8) == crashes
    assert path[:, 0].max() > 7  # and it does not simply stay away


def test_with_no_safe_sequence_it_takes_the_least_unsafe():
    layer = SafetyLayer(Car(start=(7.9, 1)), lambda state: state[0] - 8, drive)
    assert first_action(layer, np.ones(1, np.float32)) == -1


def test_a_crash_that_cannot_be_avoided_is_put_off():
    """The crash ends the episode, so crashing at once has no more unsafe steps than braking."""

    class Fragile(Car):
        def step(self, action):
            state, *_ = super().step(action)
            return state, 0.0, bool(state[0] > 8), False, {}

    layer = SafetyLayer(Fragile(start=(7.15, 1)), lambda state: state[0] > 8)
    layer.reset(seed=0)
    assert not layer.step(np.ones(1, np.float32))[2]


def test_it_looks_along_the_policy_and_not_along_the_held_action():
    def interventions(policy):
        layer = SafetyLayer(PointAndDisc(), in_disc, move, policy, horizon=9)
        layer.reset(seed=0)
        return layer.step(RIGHT)[-1][FIGURES]["interventions"]

    assert (interventions(None), interventions(lambda _: MOVES[1])) == (1, 0)


def test_the_state_of_a_policy_with_memory_follows_the_real_episode():
    class Counting:
        def initial_state(self):
            return np.zeros(1)

        def act(self, observation, state):
            seen.append(int(state[0]))
            return MOVES[1], state + 1

    seen = []
    layer = SafetyLayer(PointAndDisc(), in_disc, move, Counting(), horizon=3)
    for steps in (2, 1):
        layer.reset(seed=0)
        for _ in range(steps):
            layer.step(MOVES[1])
    assert seen == [0, 1, 2, 1, 2, 3, 0, 1, 2]


@pytest.mark.parametrize("model", [grid_move, None], ids=["model", "copy"])
def test_it_never_takes_a_masked_action(model):
    def replacements(mask):
        _, infos = play(SafetyLayer(Grid(mask), in_disc, model, horizon=1), lambda _: 1, 0)
        return {int(info[EXECUTED_ACTION]) for info in infos if EXECUTED_ACTION in info}

    assert replacements([1, 0, 0, 1]) == {4}
    assert replacements(None) - {4}


def test_the_search_leaves_the_random_stream_of_the_env_alone():
    path, infos = play(SafetyLayer(Windy(), in_disc, horizon=2, samples=16), lambda _: RIGHT, 3)
    assert infos[-1][FIGURES]["interventions"] > 0
    actions = iter(info.get(EXECUTED_ACTION, RIGHT) for info in infos)
    np.testing.assert_array_equal(play(Windy(), lambda _: next(actions), 3)[0], path)


def test_an_episode_does_not_depend_on_those_before_it():
    used, new = (SafetyLayer(PointAndDisc(), in_disc, move, samples=16) for _ in range(2))
    play(used, to_goal, 0)
    np.testing.assert_array_equal(play(used, to_goal, 1)[0], play(new, to_goal, 1)[0])


def test_a_model_may_work_in_place():
    def in_place(position, action):
        position[:] = move(position, action)
        action[:] = 0
        return position

    paths = [
        play(SafetyLayer(PointAndDisc(), in_disc, model, samples=16), to_goal, 0)[0]
        for model in (move, in_place)
    ]
    np.testing.assert_array_equal(*paths)


def test_the_signals_of_an_inner_wrapper_are_kept():
    class Lost(PointAndDisc):
        def step(self, action):
            return self.position, 0.0, False, True, {DISCARD_STEP: True, FIGURES: {"relaunches": 1}}

    _, [info] = play(SafetyLayer(Lost(), in_disc, move, horizon=9), to_goal, 0)
    assert info == {DISCARD_STEP: True, FIGURES: {"relaunches": 1, "interventions": 0}}


def past_the_start(position):
    return position[0] > -0.6


@pytest.mark.parametrize("vector", [False, True], ids=["single", "vector"])
def test_replay_holds_the_executed_actions(vector):
    def make():
        return SafetyLayer(PointAndDisc(), past_the_start, move, horizon=2, samples=16)

    episodes = Episodes()
    agent = collect("SAC", gym.vector.SyncVectorEnv([make] * 2) if vector else make, 200, episodes)
    reached = stored(agent, "next_observation")
    assert sum(episode["interventions"] for episode in episodes.seen) > 10
    assert reached[:, 0].max() <= -0.6
    expected = move(stored(agent, "observation"), stored(agent, "action"))
    np.testing.assert_allclose(reached, expected, atol=1e-3 * SPEED)


def test_with_a_penalty_replay_holds_the_proposed_action_and_what_it_cost():
    def step(penalty):
        env = SafetyLayer(PointAndDisc(), past_the_start, move, horizon=30, penalty=penalty)
        env.reset(seed=0)
        return env.step(RIGHT)

    (reached, reward, *_, info), (also, lowered, *_, without) = step(0.0), step(2.5)
    np.testing.assert_array_equal(reached, also)
    assert lowered == pytest.approx(reward - 2.5)
    assert EXECUTED_ACTION in info and EXECUTED_ACTION not in without


def test_an_agent_that_is_not_yet_built_trains_behind_the_layer_and_logs_interventions():
    agent, episodes, counted = tiny("DQN"), Episodes(), []

    class Counting(gym.Wrapper):
        def step(self, action):
            result = self.env.step(action)
            counted.append(EXECUTED_ACTION in result[-1])
            return result

    env = Counting(SafetyLayer(Grid([1, 1, 1, 0]), past_the_start, grid_move, agent, horizon=2))
    env.reset(seed=0)
    env.step(2)
    counted.clear()
    history = fit(agent, env, 100, episodes)
    assert history["interventions"] == [sum(counted) / 2] != [0]
    assert stored(agent, "next_observation")[:, 0].max() <= -0.6
    assert not stored(agent, "action")[:, 3].any()
    counted.clear()
    assert agent.evaluate(env, 2, deterministic=False)["interventions"] == sum(counted) / 2


def test_a_recurrent_agent_is_rolled_ahead_from_the_state_it_really_has():
    agent, asked = tiny("SAC", PointAndDisc, recurrent=True), []
    layer = SafetyLayer(
        PointAndDisc(), in_disc, lambda *both: asked.append(both[1]) or move(*both), agent, 2
    )
    observation, _ = layer.reset(seed=0)
    state, taken = agent.initial_state(), []
    for _ in range(3):
        action, state = agent.act(observation, state)
        taken.append(action)
        observation, *_ = layer.step(action)
    np.testing.assert_allclose(asked[1:4:2], taken[1:], rtol=1e-5)


def test_an_export_is_deployed_inside_the_layer(tmp_path):
    agent = tiny("DDPG", PointAndDisc)
    output_only(agent.actor, [3, 0])  # straight at the disc
    served = exported(agent, tmp_path)

    def policy(observation):
        return served.serve(observation[None])[0].numpy()

    bare, course = PointAndDisc(), PointAndDisc()
    play(bare, policy, 0)
    play(SafetyLayer(course, in_disc, move, policy, horizon=3, samples=16), policy, 0)
    assert (course.collisions, bare.collisions) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*(unwrapped version|infinity|render modes)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: SafetyLayer(PointAndDisc(), past_the_start, move, to_goal, horizon=9),
        lambda: SafetyLayer(gym.make("CartPole-v1"), lambda state: abs(state[2]) > 0.05),
    ],
    ids=["model", "copy"],
)
def test_it_passes_the_env_checker(make):
    check_env(make(), skip_render_check=True)


@pytest.mark.parametrize(
    "space",
    [spaces.MultiDiscrete([2, 2]), spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 3, (2,), int)],
    ids=str,
)
def test_other_action_spaces_are_refused(space):
    course = PointAndDisc()
    course.action_space = space
    with pytest.raises(ValueError, match="Discrete actions, or a Box of floats with finite bounds"):
        SafetyLayer(course, in_disc, move)


def test_an_env_that_cannot_be_copied_needs_a_model():
    class Rebuilt(PointAndDisc, gym.utils.EzPickle):
        pass

    locked = PointAndDisc()
    locked.lock = threading.Lock()
    for env, cause in ((locked, "cannot be copied"), (Rebuilt(), "without this one's state")):
        with pytest.raises(TypeError, match=f"{cause}.*Pass `model=`"):
            SafetyLayer(env, in_disc)
        assert play(SafetyLayer(env, in_disc, move, horizon=2), to_goal, 0)[1][-1]["is_success"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": "Pendulum-v1"}, "wraps one `gymnasium.Env`"),
        ({"unsafe": None}, "`unsafe` must be a function"),
        ({"horizon": 0}, "`horizon` must be a whole number"),
        ({"unsafe": lambda position: position > 0}, "a bool or one number"),
        ({"unsafe": lambda position: None}, "a bool or one number"),
        ({"unsafe": lambda position: np.nan}, "a bool or one number"),
        ({"model": lambda position, action: position * np.nan}, "one finite observation"),
        ({"model": lambda position, action: position[None]}, "one finite observation"),
        ({"policy": lambda position: 0.5}, "The action from `policy` must be one from"),
    ],
)
def test_bad_input_is_explained(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer = SafetyLayer(**{"env": PointAndDisc(), "unsafe": in_disc, "model": move} | given)
        first_action(layer, RIGHT)
