"""Each variant is trained until it gives an answer worked out on paper. Its control does not."""

import functools

import numpy as np
import pytest
from pytest import approx

from kerasrl import multiagent
from kerasrl.multiagent import parts
from kerasrl.schedules import Linear, Piecewise
from tests.files import exported
from tests.tiny import fit, prepared
from tests.toys import games

pytestmark = [pytest.mark.slow, pytest.mark.optimized_graphs]


def trained(kind, env, steps, *given, rate=3e-3, **settings):
    """An update for each 4 steps, with rates that fall to nothing, so that the result is steady."""
    small = {"seed": 0, "hidden_units": (32, 32), "batch_size": 128, "tau": 0.05}
    small |= {"learning_starts": 400, "train_freq": 40, "gradient_steps": 10, "parts": given}
    small |= {"learning_rate": Linear(rate, 0), "critic_learning_rate": Linear(1e-2, 0)}
    team = getattr(multiagent, kind)(**small | settings)
    team.compile(jit_compile=False)
    team.logs = fit(team, env, steps, num_envs=8, epochs=4)
    return team


def score(team, env, name="return", episodes=400, **options):
    return team.evaluate(env, episodes, seed=0, num_envs=8, **options)[name]


def estimates(team, batch):
    return team.learners[0].critic(team.encoder(batch.observation), batch.action[None])[0].numpy()


def test_a_critic_of_one_size_fits_random_pairs_among_6_and_60_if_it_sees_the_partner():
    def unexplained(size, steps, distances):
        env, rule = functools.partial(games.Pairs, size), parts.Neighbours(1, distances)
        team = trained("GroupMADDPG", env, steps, rule, share_parameters=True, batch_size=32)
        batch = prepared(
            team, team.replay.batch_at(np.arange(400), np.ones(400, "f"), None)
        )  # of random actions
        error = estimates(team, batch)[..., 0].T - batch.reward
        return np.mean(error**2) / np.var(batch.reward), team.learners[0].critic.count_params()

    few, many = unexplained(6, 2000, games.to_partner), unexplained(60, 2000, games.to_partner)
    assert few[0] < 0.03 and many[0] < 0.03 and few[1] == many[1]
    assert unexplained(6, 2000, None)[0] > 0.6


def giver_first(observations):
    return {agent: seen[:, 0] * (agent == "giver") for agent, seen in observations.items()}


@pytest.mark.parametrize(
    ("kind", "part", "expected"),
    [
        ("M3DDPG", parts.Minimax(0.2), 0.9),
        ("LeaderMADDPG", parts.FollowLeaders(0.2, giver_first), 1.1),
        ("LeaderMADDPG", parts.FollowLeaders(0.2), 1.0),  # the taker comes first: it has no leader
    ],
)
def test_the_value_of_a_gift_follows_what_the_giver_is_assumed_to_do(kind, part, expected):
    still = {"learning_rate": 0, "critic_learning_rate": Linear(1e-2, 0), "gamma": 0.5}
    team = getattr(multiagent, kind)(
        games.Gift,
        seed=0,
        parts=[part],
        tau=0.1,
        learning_starts=0,  # an n-step return would count the gifts of a random giver
        train_freq=2,
        **still,
    )
    team.compile(jit_compile=False)
    for learner, action in zip(team.learners, (0.0, 0.5), strict=True):
        head = learner.actor.head
        head.kernels[-1].assign(0 * head.kernels[-1])
        head.biases[-1].assign([[np.arctanh(action)]])
        learner.target_actor.move(1)
    fit(team, games.Gift, 1600, num_envs=8)
    batch = prepared(team, team.replay.sample(1) | {"action": np.float32([[0, 0.5]])})
    assert estimates(team, batch).item() == approx(expected, abs=0.02)


@pytest.mark.parametrize(("rows", "second"), [(1000, 0.1), (10**6, 0.45)])
def test_a_model_of_the_latest_rows_follows_a_partner_that_changes(rows, second):
    rng, chance = np.random.default_rng(0), [0.8]

    def modelled(team):
        site, moment = team.learners[0].site, prepared(team, team.replay.sample(1)).observation
        model = site.layer(site.parts["InferredPolicies"]).policy(team.task.groups[1], moment)
        return model.probabilities().numpy()[0, 0, 0]

    partner = {"partner": lambda seen: int(rng.random() > chance[0])}
    given = parts.InferredPolicies(rows)
    team = trained("InferredMADDPG", games.Choices, 2000, given, groups=partner, learning_rate=1e-3)
    assert modelled(team) == approx(0.8, abs=0.05)
    chance[0] = 0.1
    fit(team, games.Choices, 2000, num_envs=8)
    assert modelled(team) == approx(second, abs=0.05)


@pytest.mark.parametrize(("kind", "expected"), [("IntentMADDPG", 1), ("MADDPG", 1 / 3)])
def test_intent_matches_a_partner_that_cycles(kind, expected):
    team = trained(kind, games.Cycle, 2400, groups={"partner": int}, gamma=0.5)
    assert score(team, games.Cycle, "learner_return", 100) == approx(expected, abs=0.03)


@pytest.mark.parametrize(("weight", "error"), [(0.4, 0.2), (1.0, 0.5), (None, 1.0)])
def test_the_listeners_error_is_half_the_price_of_a_nat(weight, error):
    kind, given = ("IBMAC", [parts.Channel(weight, 4)]) if weight else ("MADDPG", [])
    quiet = {"groups": {"speaker": lambda seen: 0}, "learning_starts": 3000, "exploration": None}
    team = trained(kind, games.Report, 9000, *given, **quiet)
    found = -score(team, games.Report, "listener_return", 4000, deterministic=False)
    assert found == approx(error, rel=0.15)


@pytest.mark.parametrize(("distances", "expected"), [(None, 1), (games.to_nobody, 0.5)])
def test_a_graph_repeats_a_neighbours_private_bit(distances, expected):
    team = trained("GraphMADDPG", games.Bits, 2400, parts.Neighbours(1, distances), batch_size=32)
    assert score(team, games.Bits) == approx(expected, abs=0.05)


def two_peaks(action, rng):
    return np.logaddexp(*(-0.5 * ((action - peak) / 0.1) ** 2 for peak in (-0.5, 0.5)))


@pytest.mark.parametrize("components", [4, 1])
def test_a_mixture_puts_half_its_samples_in_each_mode(components):
    env, given = functools.partial(games.Bandit, two_peaks), parts.MixtureActor(components)
    wide = {"critic_hidden_units": (96, 96), "max_grad_norm": None}
    # The actor waits for the critic. Under a flat Q it would spread out, and stay over both modes.
    waiting = {
        "learning_starts": 1000,
        "learning_rate": Piecewise(((0.6, 0), (0.65, 5e-3), (1, 0))),
    }
    team = trained("SoftMADDPG", env, 7000, parts.SoftValue(1.0), given, **waiting | wide)
    drawn = team.act({"a": np.zeros((4000, 1))}, deterministic=False)["a"]
    near = sorted(np.mean(np.abs(drawn - peak) < 0.3) for peak in (-0.5, 0.5))
    if components == 1:  # it takes one mode, or from the middle it spreads over the gap as well
        assert near[0] < 0.4
    else:
        assert near == approx([0.5, 0.5], abs=0.05)
        assert np.std(np.abs(drawn)) == approx(0.1, abs=0.02)


def test_a_soft_value_adds_the_entropy_of_every_later_step():
    """With nothing to earn the policy is uniform on ±1, so Q = γ α log 2 before the last step."""
    env = functools.partial(games.Bandit, lambda action, rng: 0, length=2)
    team = trained("SoftMADDPG", env, 2400, parts.SoftValue(1.0), gamma=0.9)
    batch = prepared(team, team.replay.sample(256))
    first = batch["observation/a"].numpy().ravel() == 0
    assert estimates(team, batch)[0, first].mean() == approx(0.9 * np.log(2), abs=0.04)
    assert estimates(team, batch)[0, ~first].mean() == approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("same", "given", "accuracy"),
    [(False, [], 0.881), (True, [], 1), (False, [parts.ExactChoices(most=1)], 0.99)],
    ids=["two contexts", "one best action", "through Gumbel-softmax"],
)
def test_a_capacity_limit_sets_the_accuracy(same, given, accuracy):
    env, limit = functools.partial(games.Contexts, same), parts.CapacityLimit(0.5)
    team = trained("CapacityLimitedMADDPG", env, 3000, limit, *given)
    contexts = np.arange(20_000) % 2
    chosen = team.act({"a": contexts}, deterministic=False)["a"]
    if given:  # the relaxation's gradient is biased, which is why the loss sums over choices
        assert abs(np.mean(chosen == contexts) - 0.881) > 0.03
    else:
        assert np.mean(chosen == contexts * (not same)) == approx(accuracy, abs=0.015)


def test_the_variance_critic_learns_the_variance_of_the_return():
    env = functools.partial(games.Bandit, lambda action, rng: 1 + rng.normal(), length=3)
    # An actor that learned would seek out the critic's errors, which raises Q.
    team = trained("RiskAverseMADDPG", env, 24_000, rate=0, gamma=0.9, learning_starts=20_000)
    rows = team.replay.sample(1024)
    q, variance = estimates(team, prepared(team, rows))[0, rows["observation/a"].ravel() == 0].T
    assert q.mean() == approx(2.71, abs=0.06)
    assert variance.mean() == approx(2.466, abs=0.12)


@pytest.mark.parametrize(
    ("part", "expected"),
    [(parts.Variance(1.0), 0.5), (parts.CVaR(-1.0), 0.4), (parts.Variance(penalty=0.01), 1.0)],
    ids=["variance", "CVaR", "no bound"],
)
def test_a_bound_on_risk_sets_the_stake(part, expected):
    env = functools.partial(games.Bandit, lambda a, rng: a * (1 + 2 * rng.normal()), low=0.0)
    team = trained("RiskAverseMADDPG", env, 14_000, part, learning_starts=8000, rate=1e-3)
    assert team.act({"a": np.zeros(1)})["a"].item() == approx(expected, abs=0.04)


@pytest.mark.parametrize(
    ("kind", "given", "delay", "expected"),
    [
        ("RecurrentMADDPG", [], 4, 1),
        ("MADDPG", [], 4, 0.5),
        ("HistoryMADDPG", [parts.History(2)], 2, 1),
        ("HistoryMADDPG", [parts.History(1)], 2, 0.5),
    ],
)
def test_a_cue_is_recalled_by_the_team_and_by_one_members_export(
    kind, given, delay, expected, tmp_path
):
    env = functools.partial(games.Cue, delay)
    team = trained(kind, env, 2400, *given, n_step=3)
    assert score(team, env) == approx(expected, abs=0.05)
    if expected == 1:
        policy = exported(team, tmp_path, agent="a_1")
        result = {"state": policy.initial_state(2)}
        for time in range(delay + 1):
            seen = [[cue * (time == 0), time / (delay + 1)] for cue in (-1, 1)]
            result = policy.serve(np.float32(seen), result["state"])
        assert result["action"].numpy().tolist() == [0, 1]
