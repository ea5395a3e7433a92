"""Each method on its defaults, beside its control, on the smallest task where it should matter.

    python -m benchmarks.claims                     # every claim, on seeds 0 to 4
    python -m benchmarks.claims RND --seeds 10 11   # other seeds are for tuning, and are not kept

Results are kept in benchmarks/results/claims, and a run that is there is not made again.
"""

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium import spaces

import kerasrl
from benchmarks import claim_envs as tasks
from benchmarks import game_envs, keeping, safety
from kerasrl import DDPG, DQN, HIRO, PPG, PPO, SAC, TD3, TQC, envs
from kerasrl import multiagent as teams
from kerasrl.exploration import EpsilonGreedy, HeldEpsilonGreedy, OrnsteinUhlenbeck
from kerasrl.options import ICM, RND, Hindsight

SEEDS = range(5)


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


def played(env, steps, figure="return", episodes=100, scored_on=None, **settings):
    """The final policy's figure."""

    def score(make, seed):
        agent = trained(make, seed, env, steps, **settings)
        return agent.evaluate(scored_on or env, episodes, seed=10_000)[figure]

    return score


def from_logs(make, seed, logs, updates, **settings):
    agent = make(seed=seed, **settings)
    agent.fit(logs, steps_per_epoch=updates, verbose=0)
    return agent


def overestimate(action_space, updates, make, seed):
    logs = kerasrl.collect("random", tasks.Noise(action_space), 10, seed=10 * seed)
    logs.rewards[:] -= logs.rewards.mean()
    return -float(from_logs(make, seed, logs, updates, gamma=0.95).value(logs.observations).mean())


def teams_overestimate(make, seed):
    team = make(seed=seed, learning_starts=1000, train_freq=1000, gradient_steps=1500, n_step=1)
    return -team.fit(tasks.NoisyTeam, 2000, verbose=0).history["agent_q_mean"][-1]


def right_choices(env, episodes, updates, make, seed, **settings):
    """From random play and one good episode: the share of places with the right choice."""
    logs = kerasrl.collect("random", env, episodes, seed=seed * episodes)
    agent = make(env, seed=seed, **settings)
    agent.fill_replay(kerasrl.collect(lambda place: env.way[place], env, 1))
    agent.fit(logs, steps_per_epoch=updates, verbose=0)
    return float(np.mean(agent.act(np.arange(env.length)) == env.way))


def while_training(env, steps, make, seed):
    return make(seed=seed).fit(env, steps, epochs=4, verbose=0).history["return"][-1]


def after_reversed_controls(make, seed):
    """The manager's replay is filled while the worker has learned the opposite of what is right."""
    env, agent = tasks.Maze(), make(seed=seed)
    env.grip = -1.0
    agent.fit(env, 40_000, verbose=0)
    env.grip = 1.0
    agent.fit(env, 40_000, verbose=0)
    return agent.evaluate(env, 10)["success_rate"]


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


def worst_twentieth(make, seed):
    team = trained(make, seed, tasks.Gamble, 16_000)
    return float(np.quantile(kerasrl.evaluate(team, tasks.Gamble, 1000).returns, 0.05))


def undistracted(make, seed):
    team = trained(make, seed, tasks.Distractions, 12_000)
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
    return Claim(purpose, task, score, partial(kind, **on), partial(kind, **off), control_name)


CHOICES, VALUES = spaces.Discrete(20), tasks.box(8)
NOISE = "1,000 rows of `Noise`: minus the value, which should be 0"
CLIFF, NO_OPS = (
    tasks.Path(12, falls=True, shuffled=True),
    tasks.Path(10, 20, shuffled=True, limit=20),
)
PUSH, CORRIDOR = (
    played(tasks.Push, 30_000, "success_rate"),
    played(partial(envs.Corridor, 40), 30_000, episodes=1),
)
MAZE = "`Maze`: success"
_HIRO = partial(HIRO, goal_dims=(0, 1))
CLAIMS = {
    "double": option(
        DQN,
        "Values that do not run high",
        NOISE,
        partial(overestimate, CHOICES, 1500),
        {},
        {"double": False},
    ),
    "TD3": Claim("The same", NOISE, partial(overestimate, VALUES, 1500), TD3, DDPG, "DDPG"),
    "TQC": option(
        TQC,
        "The same",
        NOISE,
        partial(overestimate, VALUES, 1000),
        {},
        {"top_quantiles_to_drop_per_net": 0},
        "nothing dropped",
    ),
    "MATD3": variant("MATD3", "The same, in a team", NOISE, teams_overestimate),
    "prioritized": option(
        DQN,
        "A rare reward in a large replay",
        "A cliff walk's logs: right choices",
        partial(right_choices, CLIFF, 3000, 400),
        {"prioritized": True},
        {},
    ),
    "dueling": option(
        DQN,
        "Many actions that matter little",
        "A path with 18 no-ops: right choices",
        partial(right_choices, NO_OPS, 10, 600, n_step=1),
        {},
        {"dueling": False},
    ),
    "n_step": option(
        DQN,
        "A reward that lies far ahead",
        "A path of 30: right choices",
        partial(right_choices, tasks.Path(30, falls=True, shuffled=True), 100, 400),
        {},
        {"n_step": 1},
        "1",
    ),
    "noisy": option(
        DQN,
        "Exploring that fades where it is sure",
        "A cliff walk of 6: return while training",
        partial(while_training, tasks.Path(6, falls=True, shuffled=True), 8000),
        {"noisy": True, "exploration": None},
        {},
        "ε-greedy",
    ),
    "HeldEpsilonGreedy": option(
        DQN,
        "A goal at the end of a straight way",
        "A path of 25: return",
        played(tasks.Path(25), 6000, episodes=1),
        {"exploration": HeldEpsilonGreedy()},
        {},
        "ε-greedy",
    ),
    "PPG": Claim(
        "Features that the value teaches the policy",
        "`Haystack`: return",
        played(tasks.Haystack, 70_000, episodes=300),
        PPG,
        PPO,
        "PPO",
    ),
    "recurrent": option(
        PPO,
        "What was seen earlier",
        "`Recall`: success",
        played(envs.Recall, 8000),
        {"recurrent": True},
        {},
    ),
    "RND": option(
        DQN,
        "A reward that chance never finds",
        "`Corridor(40)`: return",
        CORRIDOR,
        {"curiosity": RND()},
        {},
    ),
    "ICM": option(DQN, "The same", "The same", CORRIDOR, {"curiosity": ICM()}, {}),
    "hindsight": option(
        TD3, "Goals that are seldom reached", "`Push`: success", PUSH, {"hindsight": True}, {}
    ),
    "teacher": option(
        TD3,
        "Hindsight, sooner",
        "The same",
        PUSH,
        {"hindsight": Hindsight(teacher_weight=0.01)},
        {"hindsight": True},
        "plain hindsight",
    ),
    "HIRO": Claim(
        "A long way round",
        MAZE,
        played(tasks.Maze, 80_000, "success_rate", 10),
        _HIRO,
        partial(TD3, exploration=OrnsteinUhlenbeck(0.3)),
        "TD3 with OU noise",
    ),
    "relabel": option(
        _HIRO,
        "A worker that has changed",
        f"{MAZE}, after reversed controls",
        after_reversed_controls,
        {},
        {"relabel": False},
    ),
    "penalty": Claim(
        "Staying safe once the safety layer is gone",
        "`PointAndDisc`, bare: success",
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
    "MAPPO": Claim("The same", "The same", aimed(16_000), teams.MAPPO, teams.IPPO, "IPPO"),
    "COMA": Claim(
        "Credit for a shared reward",
        "`Votes`: return",
        played(tasks.Votes, 6000),
        teams.COMA,
        teams.MAPPO,
        "MAPPO",
    ),
    "QMIX": Claim(
        "A team value that is no sum",
        "`TwoStep`, played at random: each agent's return",
        played(game_envs.TwoStep, 12_000, episodes=1, exploration=EpsilonGreedy(1.0)),
        teams.QMIX,
        teams.VDN,
        "VDN",
    ),
    "GroupMADDPG": variant(
        "GroupMADDPG",
        "Many agents, who affect only neighbours",
        "`Targets` for 20: minus the error",
        aimed(5000, size=20, noise=1.0),
    ),
    "M3DDPG": variant(
        "M3DDPG",
        "Others who act worse than in training",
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
        "Doing without the others' policies",
        "`Targets` for 5 steps: minus the error",
        aimed(12_000, noise=1.0, length=5),
        only_matches=True,
    ),
    "IntentMADDPG": variant(
        "IntentMADDPG",
        "Others whose past foretells them",
        "`Cycle`: return",
        played(tasks.Cycle, 12_000, groups={"agent_1": int}),
    ),
    "IBMAC": variant(
        "IBMAC",
        "What only another agent sees",
        "`Report`: minus the error",
        played(tasks.Report, 12_000),
    ),
    "GraphMADDPG": variant(
        "GraphMADDPG", "The same, among neighbours", "`Bits`: return", played(tasks.Bits, 7000)
    ),
    "SoftMADDPG": variant(
        "SoftMADDPG",
        "A better action, far from the first",
        "`TwoHills`: return",
        played(tasks.TwoHills, 20_000, episodes=1),
    ),
    "CapacityLimitedMADDPG": variant(
        "CapacityLimitedMADDPG",
        "Inputs that mean nothing",
        "`Distractions`: right choices",
        undistracted,
    ),
    "RiskAverseMADDPG": variant(
        "RiskAverseMADDPG",
        "Few bad outcomes",
        "`Gamble`: the 5% quantile of the return",
        worst_twentieth,
    ),
    "RecurrentMADDPG": variant(
        "RecurrentMADDPG",
        "What was seen earlier",
        "`Cue(4)`: return",
        played(partial(tasks.Cue, 4), 10_000),
    ),
    "HistoryMADDPG": variant(
        "HistoryMADDPG",
        "What was just seen",
        "`Cue(2)`: return",
        played(partial(tasks.Cue, 2), 8000),
    ),
    "Coordination": Claim(
        "Following a leader, with no other reward",
        "`Signals`: the skill",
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
