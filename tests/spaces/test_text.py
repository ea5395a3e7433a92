"""Text in an observation is left out, and the agent says so."""

import gymnasium as gym
import minari
import minigrid  # noqa: F401  registers its envs
import pytest
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.spaces.task import Task
from tests.files import assert_same, batch_of, exported, reloaded
from tests.tiny import assert_same_run, fit, tiny
from tests.toys.envs import Sampled
from tests.toys.spaces import vector
from tests.toys.teams import Apart

pytestmark = pytest.mark.filterwarnings("ignore:The agent cannot read text")
WORDS = spaces.Text(5)


def grid():
    return gym.make("MiniGrid-Fetch-5x5-N2-v0", max_steps=6)


def test_minigrid_as_it_comes(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    agent, resumed = tiny("DQN"), tiny("DQN")
    with pytest.warns(UserWarning, match="does not see `observation/mission`") as said:
        fit(
            agent,
            grid,
            16,
            Checkpoint(tmp_path / "run"),
            validation_data=grid,
            validation_episodes=1,
        )
        agent.record(grid(), "grid-v0", 1)
    assert sum("mission" in str(each.message) for each in said) == 1
    fit(resumed, grid, 16, Checkpoint(tmp_path / "run"))
    assert_same_run(agent, resumed)
    loaded, one, seen = (
        reloaded(agent, tmp_path),
        grid().reset(seed=0)[0],
        batch_of(grid().observation_space),
    )
    assert loaded.act(one) == agent.act(one)
    assert loaded.evaluate(grid, 1, seed=0) == agent.evaluate(grid, 1, seed=0)
    assert_same(exported(agent, tmp_path).serve(seen), agent.act(seen))
    logs = minari.load_dataset("grid-v0")
    assert loaded.fill_replay(logs) == logs.total_steps > 0


def test_text_is_left_out_at_any_depth_and_when_stacked():
    sees = spaces.Dict(a=spaces.Dict(say=WORDS), b=spaces.Tuple([WORDS, vector(1)]), c=WORDS)
    env = gym.wrappers.FrameStackObservation(Sampled(sees), 2)
    with pytest.warns(UserWarning, match="`observation/a`, `observation/b/0`, `observation/c`"):
        agent = tiny("PPO", env)
    assert list(Task.from_text(agent.task.to_text()).view_columns) == ["observation/b/1"]
    assert agent.act(env.reset()[0]) in env.action_space


def test_a_team_leaves_text_out(tmp_path):
    sees = spaces.Dict(say=WORDS, x=vector(2))
    env, team = Apart({name: Sampled(sees) for name in ("a_0", "a_1")}), tiny("IPPO")
    with pytest.warns(UserWarning, match="`observation/a/say`"):
        fit(team, env, 16)
    seen = env.reset()[0]
    assert_same(reloaded(team, tmp_path).act(seen), team.act(seen))


@pytest.mark.parametrize(
    ("sees", "does", "words"),
    [
        (WORDS, vector(1), "No agent takes the space Text"),
        (spaces.Dict(say=WORDS), vector(1), "holds no numbers"),
        (vector(1), spaces.Dict(say=WORDS, go=vector(1)), "Text actions are not supported"),
    ],
)
def test_text_that_cannot_be_left_out_is_refused(sees, does, words):
    with pytest.raises(ValueError, match=words):
        tiny("PPO", Sampled(sees, does))
