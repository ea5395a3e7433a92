"""Each method beats a bar that its control, which lacks the method's own term, misses."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import claim_envs, keeping
from benchmarks.claims import CLAIMS, SEEDS, row


def recorded(name):
    runs = keeping.recorded("claims", name)
    return [runs[seed] for seed in SEEDS]


def gap(name):
    """From the control's best seed to the method's worst."""
    runs = recorded(name)
    return max(run["control"] for run in runs), min(run["method"] for run in runs)


# Listed here, since a list drawn from the records would drop a gain that a new record had lost.
GAINS = """
    double TD3 TQC MATD3 prioritized dueling n_step HeldEpsilonGreedy recurrent RND ICM hindsight
    HIRO relabel penalty MADDPG MAPPO COMA QMIX GroupMADDPG M3DDPG LeaderMADDPG IntentMADDPG IBMAC
    GraphMADDPG SoftMADDPG CapacityLimitedMADDPG RiskAverseMADDPG CVaR RecurrentMADDPG
    HistoryMADDPG Tags Coordination
""".split()  # noqa: SIM905
MATCHES, WITHOUT_GAIN = ["InferredMADDPG"], ["noisy", "PPG", "teacher"]


def test_the_records_show_the_listed_verdicts():
    expected = dict.fromkeys(GAINS, "gain") | dict.fromkeys(MATCHES, "matches")
    expected |= dict.fromkeys(WITHOUT_GAIN, "no gain found")
    verdicts = {name: row(name, recorded(name)).split("|")[-2].strip(" *") for name in CLAIMS}
    assert verdicts == expected


@pytest.mark.long_run
@pytest.mark.parametrize("name", GAINS)
def test_the_method_clears_the_bar_and_its_control_does_not(name):
    found = CLAIMS[name](0)
    assert found["control"] < np.mean(gap(name)) < found["method"]


def test_the_page_holds_the_recorded_rows():
    page = (Path(__file__).parents[1] / "docs/claims.md").read_text("utf-8").splitlines()
    assert [name for name in CLAIMS if row(name, recorded(name)) not in page] == []


@pytest.mark.parametrize(
    "method, control, only_matches, verdict",
    [
        ([3, 4], [1, 2], False, "| gain |"),
        ([2, 9], [1, 2], False, "no gain found"),
        ([1, 3], [2, 4], True, "| matches |"),
        ([1, 2], [3, 4], True, "falls short"),
    ],
)
def test_only_seeds_that_do_not_overlap_are_a_gain(method, control, only_matches, verdict):
    name = next(name for name, claim in CLAIMS.items() if claim.only_matches == only_matches)
    runs = [{"method": m, "control": c} for m, c in zip(method, control, strict=True)]
    assert verdict in row(name, runs)


@pytest.mark.parametrize("falls", [False, True])
def test_the_best_values_of_a_path_follow_from_its_steps(falls):
    env = claim_envs.Path(4, 3, falls=falls, shuffled=True)
    q = env.best_q(0.9)
    for place, action in np.ndindex(q.shape):
        env.reset()
        env.place = place
        then, reward, ended, *_ = env.step(action)
        assert q[place, action] == pytest.approx(reward if ended else 0.9 * q[then].max())
