import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from IPython.lib.pretty import pretty
from matplotlib.figure import Figure
from mpe2 import simple_spread_v4

import kerasrl

LOG = "epoch,return,steps\n0,NA,10\n1,1.5,20\n2,9,30\nepoch,return,steps\n2,2.5,30\n"


def drawn(runs, **options):
    return kerasrl.plot(runs, ax=Figure().subplots(), **options)


def test_seeds_give_their_mean_in_a_band_over_the_steps_that_they_share():
    first = {"steps": [10, 20, 30], "return": [0, 2, 4]}
    second = {"steps": [5, 15, 25], "return": [np.nan, 5, 7]}
    ax = drawn({"_costs $5 or $": [first, second], "alone": first})
    assert ax.lines[0].get_xydata().tolist() == [[15, 3], [20, 4], [25, 5]]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 2, 3, 5, 6, 7}
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_costs $5 or $", "alone"]
    assert len(ax.collections) == 1


@pytest.mark.parametrize(
    "saved",
    [
        LOG.encode(),
        LOG.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LOG.replace(",", ";").replace(".", ",").encode(),
        LOG.replace(",", "\t").encode("utf-16"),
        ("Monday's run, second try\n\n" + LOG.upper()).encode(),
        LOG.replace("\n", ",note\n").encode(),
        (LOG + "3,7,\n").encode(),
    ],
)
def test_a_log_file_with_a_resume_in_it(saved, tmp_path):
    (tmp_path / "log.csv").write_bytes(saved)
    assert drawn(tmp_path / "log.csv").lines[0].get_xydata().tolist() == [[20, 1.5], [30, 2.5]]


def test_plot_says_what_is_wrong(tmp_path):
    for text, message in [
        (LOG + "3,4\n", "log.csv, line 7: this row has 2 cells"),
        (LOG + '3,4,"15,000"\n', "line 7, column 'steps': '15,000' is not"),
        ("epoch;return;steps\n0;1,5;15.000\n", "line 2, column 'steps': '15.000' is not"),
        ("epoch;loss;return\n0;0,5;1.250\n", "line 2, column 'return': '1.250' is not"),
        ("epoch;return\n0;1,250\n", "line 2, column 'return': '1,250' is not"),
        ("epoch;return;steps\n0;1,5;15,000\n", "line 2, column 'steps': '15,000' is not"),
        ("", "no line of column names"),
    ]:
        (tmp_path / "log.csv").write_text(text)
        with pytest.raises(ValueError, match=message):
            drawn(tmp_path / "log.csv")
    with pytest.raises(TypeError, match="Did you mean 'return'"):
        drawn({"loss": [1], "return": [1]}, metric="retrun")
    with pytest.raises(ValueError, match="no run to plot"):
        drawn([])


def test_a_video_shows_the_episodes_that_evaluate_plays(tmp_path):
    agent = kerasrl.PPO("CartPole-v1", seed=0)
    video = kerasrl.watch(agent, "CartPole-v1", tmp_path / "play.mp4", episodes=2, seed=4)
    assert np.mean(video.returns) == agent.evaluate("CartPole-v1", 2, seed=4)["return"]
    frames = list(imageio.get_reader(tmp_path / "play.mp4").iter_data())
    assert len(frames) == sum(video.returns) and (frames[0] != frames[-1]).any()
    assert video._repr_html_().startswith("<video") and agent.progress.episodes == 0
    with pytest.raises(ValueError, match="renders no frames"):
        kerasrl.watch(agent, gym.make("CartPole-v1"), tmp_path / "play.mp4")
    assert (tmp_path / "play.mp4").read_bytes() == video.data


def test_frames_with_odd_sides_are_filmed_without_a_complaint(tmp_path, caplog):
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.unwrapped.render = lambda: np.zeros((31, 45, 3), np.uint8)
    kerasrl.watch(kerasrl.PPO(env, seed=0), env, tmp_path / "play.mp4")
    assert imageio.get_reader(tmp_path / "play.mp4").get_data(0).shape == (32, 46, 3)
    assert "resizing" not in caplog.text


def test_a_team_is_filmed(tmp_path):
    team, env = kerasrl.multiagent.IPPO(seed=0), simple_spread_v4.parallel_env
    video = kerasrl.watch(team, env, tmp_path / "team.gif", max_episode_steps=5)
    assert len(imageio.mimread(tmp_path / "team.gif")) in (4, 5)  # a GIF merges equal frames
    assert video.returns[0] < 0


def test_an_agent_prints_what_sets_it_apart():
    agent = kerasrl.DQN(gamma=0.9)
    assert repr(agent) == pretty(agent) == "DQN(gamma=0.9)"
    agent = kerasrl.DQN("CartPole-v1", gamma=0.9)
    assert all(part in pretty(agent) for part in ("gamma=0.9", "Discrete(2)", "q_network"))
