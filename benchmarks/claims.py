"""Each method on its defaults, beside its control, on the smallest task where it should matter.

    python -m benchmarks.claims                     # every claim, on seeds 0 to 4
    python -m benchmarks.claims RND --seeds 10 11   # other seeds are for tuning, and are not kept

Results are kept in benchmarks/results/claims, and a run that is there is not made again.
"""

import dataclasses
import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from gymnasium import spaces

import kerasrl
from benchmarks import claim_envs as tasks
from benchmarks import game_envs, keeping, safety
from kerasrl import DDPG, DQN, HIRO, PPG, PPO, SAC, TD3, TQC, envs
from kerasrl import multiagent as teams
from kerasrl.exploration import EpsilonGreedy, HeldEpsilonGreedy, OrnsteinUhlenbeck
from kerasrl.heads import Mean
from kerasrl.options import ICM, RND, Hindsight

SEEDS = range(5)
# Version 0.2's DQN. On today's, with its advantage learning, two options show no gain.
PLAIN_DQN = {"body": "plain", "normalize_rewards": False, "head": Mean(1.0), "gap_scale": 1.0}
PLAIN_DQN |= {"tau": 0.02, "anneal": 0.0}


@dataclasses.dataclass(frozen=True)
class Claim:
    """`score(make, seed)` is higher for better. `make(seed=, ...)` is the method or the control."""

    purpose: str
    task: str
    score: Callable[..., float]
    method: Callable[..., object]
    control: Callable[..., object]
    control_name: str
    only_matches: bool = False

    def __call__(self, seed):
        with warnings.catch_warnings(action="ignore"):
            return {side: self.score(getattr(self, side), seed) for side in ("method", "control")}


def trained(make, seed, env, steps, **settings):
    agent = make(seed=seed, **settings)
    agent.fit(env, steps, num_envs=8 if agent.task_type.__name__ == "TeamTask" else None, verbose=0)
    return agent


def played(env, steps, figure="return", episodes=100, scored_on=None, samples=False, **settings):
    """The final policy's figure."""

    @cache  # one row's method can be another's control
    def score(make, seed):
        agent = trained(make, seed, env, steps, **settings)
        how = {"seed": 10_000, "deterministic": not samples}
        return agent.evaluate(scored_on or env, episodes, **how)[figure]

    return score


def from_logs(make, seed, logs, updates, **settings):
    agent = make(seed=seed, **settings)
    agent.fit(logs, steps_per_epoch=updates, verbose=0)
    return agent


def overestimate(action_space, episodes, updates, make, seed, **settings):
    logs = kerasrl.collect("random", tasks.Noise(action_space), episodes, seed=episodes * seed)
    logs.rewards[:] -= logs.rewards.mean()
    agent = from_logs(make, seed, logs, updates, gamma=0.95, **settings)
    return -float(agent.value(logs.observations[:2000]).mean())


def teams_overestimate(make, seed):
    team = make(seed=seed, learning_starts=1000, train_freq=1000, gradient_steps=1500, n_step=1)
    return -team.fit(tasks.NoisyTeam, 2000, verbose=0).history["agent_q_mean"][-1]


def value_error(env, episodes, updates, make, seed, on_the_way=False, each_slip=False, **settings):
    """From one log of random play and a good episode: minus the mean error of Q."""
    logs = kerasrl.collect("random", env, episodes, seed=0)
    agent = make(env, seed=seed, **settings)
    for last in range(env.length * each_slip):
        agent.fill_replay(kerasrl.collect(partial(env.slipping_at, last), env, 1))
    agent.fill_replay(kerasrl.collect(lambda place: env.way[place], env, 1))
    agent.fit(logs, steps_per_epoch=updates, verbose=0)
    places = np.arange(env.length)
    errors = np.abs(agent.q_values(places) - env.best_q(agent.config.gamma))
    return -float(np.mean(errors[places, env.way] if on_the_way else errors))


def error_in_markets(make, seed):
    """From logs too few to show each action in each market."""
    agent = from_logs(make, seed, kerasrl.collect("random", tasks.Markets, 1000, seed=0), 500)
    return -float(np.abs(agent.q_values(np.arange(20)) - tasks.Markets.rewards).mean())


def without_the_layer(penalty, seed):
    agent, course = SAC(seed=seed, gamma=0.95), safety.PointAndDisc()
    env = envs.SafetyLayer(course, safety.in_disc, safety.move, horizon=1, penalty=penalty())
    agent.fit(env, 4000, verbose=0)
    return agent.evaluate(safety.PointAndDisc(), 100, seed=10_000)["success_rate"]


def with_a_worse_partner(make, seed):
    rng, mean = np.random.default_rng(seed), [0.5]
    partner = {"agent_1": lambda _: np.clip(rng.normal(mean, 0.15), -1, 1)}
    team = trained(make, seed, tasks.Stake, 16_000, groups=partner)
    mean[0] = 0.3
    return team.evaluate(tasks.Stake, 400, seed=0)["return"]


def beside_a_gambler(make, seed):
    rng = np.random.default_rng(seed)
    team = trained(make, seed, tasks.Credit, 32_000, groups={"agent_1": lambda _: rng.integers(2)})
    return team.evaluate(type("Quiet", (tasks.Credit,), {"noise": 0.0}), 200, seed=0)["return"]


@cache
def worst_twentieth(make, seed):
    team = trained(make, seed, tasks.Gamble, 16_000)
    return float(np.quantile(kerasrl.evaluate(team, tasks.Gamble, 1000).returns, 0.05))


def on_the_other_hill(make, seed):
    team = trained(make, seed, tasks.TwoHills, 16_000)
    played = np.ravel(team.act(tuple(np.zeros((2, 2000, 1))), deterministic=False)[0])
    return min(np.mean(np.abs(played - top) < 0.25) for top in (-0.5, 0.5))


def undistracted(make, seed):
    team = trained(make, seed, tasks.Distractions, 12_000, gradient_steps=5)
    seen = np.random.default_rng(0).normal(size=(2, 2000, 40))
    return float(np.mean(team.act(tuple(seen))))


def coordinated(reward, seed):
    def env():
        return teams.Coordination(tasks.Signals(), "agent_0", reward(), dimensions=1, episodes=10)

    team = trained(teams.MAPPO, seed, env, 24_000, groups={"agent_0": int})
    return team.evaluate(env, 100, deterministic=False)["coordination"]


def targets(size=2, noise=10.0, length=1):
    return type("Targets", (tasks.Targets,), {"size": size, "noise": noise, "length": length})


def aimed(steps, **task):
    return played(targets(**task), steps, scored_on=targets(**task | {"noise": 0.0}))


def variant(name, purpose, task, score, **options):
    return Claim(purpose, task, score, getattr(teams, name), teams.MADDPG, "MADDPG", **options)


def option(kind, purpose, task, score, on, off, control_name="without"):
    sides = (partial(kind, **settings) if settings else kind for settings in (on, off))
    return Claim(purpose, task, score, *sides, control_name)


CHOICES, VALUES = spaces.Discrete(50), tasks.box(8)
NOISE = "`Noise`: minus the value, which should be 0"
CLIFF = tasks.Path(16, falls=True, shuffled=True)
PUSH, CORRIDOR = (
    played(tasks.Push, 12_000, "success_rate"),
    played(partial(envs.Corridor, 50), 70_000, episodes=20, samples=True, ent_coef=0.01),
)
MAZE = played(tasks.Maze, 14_000, "success_rate", 10)
_HINDSIGHT = partial(TD3, hindsight=True)
_HIRO = partial(HIRO, goal_dims=(0, 1))
CLAIMS = {
    "double": option(
        DQN,
        "Overestimation bias",
        NOISE,
        partial(overestimate, CHOICES, 200, 1000, n_step=1, **PLAIN_DQN),
        {},
        {"double": False},
    ),
    "TD3": Claim("The same", NOISE, partial(overestimate, VALUES, 10, 3000), TD3, DDPG, "DDPG"),
    "TQC": option(
        TQC,
        "The same",
        NOISE,
        partial(overestimate, VALUES, 100, 500),
        {},
        {"top_quantiles_to_drop_per_net": 0},
        "nothing dropped",
    ),
    "MATD3": variant("MATD3", "The same, multi-agent", NOISE, teams_overestimate),
    "prioritized": option(
        DQN,
        "Rare rewards in a large buffer",
        "A cliff walk, offline: minus the error in Q",
        partial(
            value_error, CLIFF, 6000, 1800, each_slip=True, n_step=1, **PLAIN_DQN | {"tau": 0.1}
        ),
        {"prioritized": True},
        {},
    ),
    "dueling": option(
        DQN,
        "Many actions that matter little",
        "`Markets`, offline: minus the error in Q",
        error_in_markets,
        {},
        {"dueling": False},
    ),
    "n_step": option(
        DQN,
        "Delayed rewards",
        "A path of 30: minus the error in Q(forward)",
        partial(value_error, tasks.Path(30, falls=True, shuffled=True), 100, 400, on_the_way=True),
        {},
        {"n_step": 1},
        "1",
    ),
    "noisy": option(
        DQN,
        "Deeper exploration than ε-greedy",
        "A cliff walk of 11: return",
        played(tasks.Path(11, falls=True, shuffled=True), 8000, episodes=1),
        {"noisy": True, "exploration": None},
        {},
        "ε-greedy",
    ),
    "HeldEpsilonGreedy": option(
        DQN,
        "A goal down a long corridor",
        "A path of 40: return",
        played(tasks.Path(40, 4), 16_000, episodes=1),
        {"exploration": HeldEpsilonGreedy()},
        {},
        "ε-greedy",
    ),
    "PPG": Claim(
        "Sharing the critic's features",
        "`Haystack`: correct actions",
        played(tasks.Haystack, 70_000, "success_rate", 1000),
        PPG,
        PPO,
        "PPO",
    ),
    "recurrent": option(
        PPO,
        "Partial observability",
        "`Recall`: success",
        played(envs.Recall, 16_000),
        {"recurrent": True},
        {},
    ),
    "RND": option(
        PPO,
        "Sparse rewards",
        "`Corridor(50)`: success of sampled actions",
        CORRIDOR,
        {"curiosity": RND()},
        {},
    ),
    "ICM": option(PPO, "The same", "The same", CORRIDOR, {"curiosity": ICM()}, {}),
    "hindsight": Claim("Rarely reached goals", "`Push`: success", PUSH, _HINDSIGHT, TD3, "without"),
    "teacher": Claim(
        "Faster HER",
        "The same",
        PUSH,
        partial(TD3, hindsight=Hindsight(teacher_weight=0.01)),
        _HINDSIGHT,
        "plain HER",
    ),
    "HIRO": Claim(
        "A distant goal, with hard low-level control",
        "`Maze`: success",
        MAZE,
        _HIRO,
        partial(TD3, exploration=OrnsteinUhlenbeck(0.3)),
        "TD3 with OU noise",
    ),
    "relabel": option(
        _HIRO,
        "HIRO's off-policy correction",
        "`Room`, from a random worker's steps: return",
        played(tasks.Room, 8000, random_steps=8000, learning_starts=5000),
        {},
        {"relabel": False},
    ),
    "penalty": Claim(
        "Staying safe once the safety layer is gone",
        "`PointAndDisc`, without the layer: success",
        without_the_layer,
        lambda: 2.0,
        lambda: 0.0,
        "the layer alone",
    ),
    "MADDPG": Claim(
        "Rewards that others' observations explain",
        "`Targets`: minus the error",
        aimed(8000),
        teams.MADDPG,
        teams.IDDPG,
        "IDDPG",
    ),
    "MAPPO": Claim(
        "The same",
        "The same, with ten times the noise",
        aimed(16_000, noise=100.0),
        teams.MAPPO,
        teams.IPPO,
        "IPPO",
    ),
    "COMA": Claim(
        "Multi-agent credit assignment",
        "`Credit`, beside a random partner: correct actions",
        beside_a_gambler,
        teams.COMA,
        teams.MAPPO,
        "MAPPO",
    ),
    "QMIX": Claim(
        "A non-additive team value",
        "`TwoStep`, played at random: each agent's return",
        played(game_envs.TwoStep, 12_000, episodes=1, exploration=EpsilonGreedy(1.0)),
        teams.QMIX,
        teams.VDN,
        "VDN",
    ),
    "GroupMADDPG": variant(
        "GroupMADDPG",
        "Many agents, with local interactions",
        "`Targets` for 40: minus the error",
        aimed(5000, size=40, noise=1.0),
    ),
    "M3DDPG": variant(
        "M3DDPG",
        "Robustness to worse partners",
        "`Stake`, with a worse partner: return",
        with_a_worse_partner,
    ),
    "LeaderMADDPG": variant(
        "LeaderMADDPG",
        "Trusting a leader",
        "`StagHunt`: return",
        played(tasks.StagHunt, 24_000, episodes=1),
    ),
    "InferredMADDPG": variant(
        "InferredMADDPG",
        "Opponent modelling",
        "`Targets` for 5 steps: minus the error",
        aimed(12_000, noise=1.0, length=5),
        only_matches=True,
    ),
    "IntentMADDPG": variant(
        "IntentMADDPG",
        "Predicting the others' actions",
        "`Cycle`: return",
        played(tasks.Cycle, 12_000, groups={"agent_1": int}),
    ),
    "IBMAC": variant(
        "IBMAC",
        "Communication",
        "`Report`: minus the error",
        played(tasks.Report, 12_000),
    ),
    "GraphMADDPG": variant(
        "GraphMADDPG", "The same, among neighbours", "`Bits`: return", played(tasks.Bits, 7000)
    ),
    "SoftMADDPG": variant(
        "SoftMADDPG",
        "Keeping actions that are equally good",
        "`TwoHills`: the share of the rarer one",
        on_the_other_hill,
    ),
    "CapacityLimitedMADDPG": variant(
        "CapacityLimitedMADDPG",
        "Irrelevant inputs",
        "`Distractions`: correct actions",
        undistracted,
    ),
    "RiskAverseMADDPG": variant(
        "RiskAverseMADDPG",
        "Risk aversion",
        "`Gamble`: the 5% quantile of the return",
        worst_twentieth,
    ),
    "CVaR": Claim(
        "The same",
        "The same",
        worst_twentieth,
        partial(teams.RiskAverseMADDPG, parts=[teams.parts.CVaR()]),
        teams.MADDPG,
        "MADDPG",
    ),
    "RecurrentMADDPG": variant(
        "RecurrentMADDPG",
        "Partial observability",
        "`Cue(4)`: return",
        played(partial(tasks.Cue, 4), 10_000),
    ),
    "HistoryMADDPG": variant(
        "HistoryMADDPG",
        "Short-term partial observability",
        "`Cue(2)`: return",
        played(partial(tasks.Cue, 2), 8000),
    ),
    "Tags": option(
        partial(teams.MADDPG, share_parameters=True),
        "Roles, with parameter sharing",
        "`Roles`: return",
        played(tasks.Roles, 8000, episodes=1),
        {"parts": [teams.parts.Tags()]},
        {},
    ),
    "Coordination": Claim(
        "Following a leader, with no other reward",
        "`Signals`: `coordination`",
        coordinated,
        lambda: 1.0,
        lambda: 0.0,
        "`reward=0`",
    ),
}


def row(name, runs):
    claim = CLAIMS[name]
    method, control = (np.array([run[side] for run in runs]) for side in ("method", "control"))
    verdict = "gain" if method.min() > control.max() else "**no gain found**"
    if claim.only_matches:
        verdict = "matches" if method.max() >= control.min() else "**falls short**"
    cells = (f"{np.median(s):.3g} ({s.min():.3g} to {s.max():.3g})" for s in (method, control))
    return "| {} | {} | {} | {} | {}: {} | {} |".format(
        f"`{name}`",
        claim.purpose,
        claim.task,
        next(cells),
        claim.control_name,
        next(cells),
        verdict,
    )


if __name__ == "__main__":
    keeping.main("claims", {name: (c,) for name, c in CLAIMS.items()}, __doc__, SEEDS, row)
