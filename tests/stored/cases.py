"""The agents in `version_*/states/`, and what is recorded of each. Add cases, and change none."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pandas as pd
from gymnasium.spaces import GraphInstance
from pettingzoo.classic import tictactoe_v3

import kerasrl
from kerasrl import exploration, heads, multiagent, schedules
from kerasrl.callbacks import Checkpoint, SelfPlay
from kerasrl.envs import LabelledRows
from kerasrl.multiagent import parts
from kerasrl.options import ICM, RND, FrameStack, Hindsight, Imitation, Inheritance, Recurrent
from kerasrl.replay import Prioritized
from tests.stored.envs import Compound, Jobs, Point, Points, TensorPoint, Trail

STEPS = 27  # in the middle of an episode and of a rollout
COUNTERS = ("seed", "steps", "total_steps", "updates", "episodes", "learned_at", "observed_at")
PROGRAMS = Path(__file__).parent / "version_1/programs"


def run_program(name):
    """Runs a released program in the working directory, with short fits. Returns its globals."""
    whole_fit = kerasrl.Agent.fit

    def short_fit(agent, env, steps, **options):
        agent.compile(jit_compile=False)
        return whole_fit(agent, env, agent.config.learning_starts + 20, **options)

    path, names = PROGRAMS / f"{name}.py", {"__name__": "__main__"}
    with mock.patch.object(kerasrl.Agent, "fit", short_fit):
        exec(compile(path.read_text("utf-8"), path, "exec"), names)
    return names


def encoder():
    layers = keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)
    return keras.Sequential([keras.Input((3,)), *layers])


def table():
    rows = np.sin(np.arange(60.0).reshape(20, 3) ** 2)
    frame = pd.DataFrame(rows, columns=["amount", "Größe", "days open"])
    return LabelledRows(frame.assign(paid=rows[:, 0] > 0), "paid", top_ratio=0.2)


def scripted(observation):
    return observation[:2]


@dataclasses.dataclass
class Case:
    algorithm: str
    env: Callable
    settings: dict = dataclasses.field(default_factory=dict)
    live: Callable = dict  # makes the settings that are code or layers, which no record holds
    optimizer: Callable = lambda: None
    program: str | None = None  # defines classes that the files need
    checkpoint: bool = False
    pickled: bool = False
    callbacks: Callable = list
    baseline: Callable | None = None

    def agent(self, settings, program, env=None):
        names = program | vars(multiagent) | vars(kerasrl)
        agent = names[self.algorithm](env, **settings | self.live())
        agent.compile(self.optimizer(), jit_compile=False)
        return agent

    def fit(self, agent, steps, directory=None):
        callbacks = self.callbacks() + ([Checkpoint(directory, keep=1)] if directory else [])
        options = {"callbacks": callbacks, "baseline": self.baseline}
        return agent.fit(self.env(), steps, epochs=1, verbose=0, **options).history


CHOICE, CHOICES = partial(Point, True), partial(Points, True)
TWO_GROUPS = partial(Points, agents=("red_0", "red_1", "blue_0"))
MODEL = {"hidden_units": (3,), "features": 2}
WHOLE_ROLLOUT = {"batch_size": None}
AS_AUTO = {"body": "normalized", "normalize_rewards": True}
CASES = {
    "SAC": Case("SAC", Point, pickled=True),
    "SACV": Case("SACV", Point),
    "TQC": Case("TQC", Point, {"n_quantiles": 4}),
    "BC": Case("BC", Point),
    "DQN-settings-objects": Case(
        "DQN",
        partial(Point, True, masks=True),
        {
            "exploration": exploration.EpsilonGreedy(schedules.Linear(1.0, 0.1, fraction=0.5)),
            "learning_rate": schedules.Exponential(1e-2, 1e-3),
            "prioritized": Prioritized(0.5, schedules.Piecewise(((0.0, 0.4), (1.0, 1.0)))),
            "head": heads.Quantile(3),
            "buffer_size": 16,  # so the ring has gone round
        },
        checkpoint=True,
        pickled=True,
    ),
    "DQN-images": Case("DQN", partial(Point, True, "image"), checkpoint=True),
    "Rainbow": Case(
        "Rainbow",
        CHOICE,
        {"n_step": 3, "normalize_rewards": True, "head": heads.Categorical(-9.0, 1.0, 5)},
        checkpoint=True,
    ),
    "MaxSQN-n-step": Case("MaxSQN", CHOICE, {"n_step": 3}, checkpoint=True),
    "DQN-recurrent": Case("DQN", CHOICE, {"recurrent": Recurrent("gru", 3, 2, 1)}, checkpoint=True),
    "DDPG-teacher-rnd": Case(
        "DDPG",
        partial(Point, seen="goal"),
        {
            "hindsight": Hindsight(teacher_weight=0.1),
            "curiosity": RND(**MODEL),
            "exploration": exploration.OrnsteinUhlenbeck(0.3),
        },
        checkpoint=True,
    ),
    "TD3-encoder-rmsprop": Case(
        "TD3",
        Point,
        live=lambda: {"encoder": encoder()},
        optimizer=lambda: keras.optimizers.RMSprop(
            keras.optimizers.schedules.ExponentialDecay(1e-2, 10, 0.5), momentum=0.5
        ),
        checkpoint=True,
    ),
    "TD3-table": Case("TD3", table),
    "HIRO": Case("HIRO", Point, {"goal_steps": 2}, checkpoint=True),
    "REINFORCE": Case("REINFORCE", CHOICE, WHOLE_ROLLOUT),
    "ActorCritic": Case("ActorCritic", Point, WHOLE_ROLLOUT | {"rollout_steps": 1}),
    "A2C-shared": Case("A2C", Point, WHOLE_ROLLOUT | {"critic": "shared"}),
    "PPO-lstm-icm": Case(
        "PPO",
        Point,
        {"recurrent": Recurrent("lstm", 3, 2), "curiosity": ICM(**MODEL)},
        checkpoint=True,
    ),
    "PPG": Case("PPG", CHOICE, checkpoint=True),  # with a rollout kept for the auxiliary phase
    "MAPPO-state": Case("MAPPO", Points, {"use_state": True}, checkpoint=True, pickled=True),
    "COMA": Case("COMA", CHOICES),
    "MADDPG-fixed": Case(
        "MADDPG", TWO_GROUPS, live=lambda: {"groups": {"blue": scripted}}, checkpoint=True
    ),
    "MATD3-groups": Case(
        "MATD3",
        TWO_GROUPS,
        live=lambda: {"groups": {"blue": multiagent.IDDPG(hidden_units=(2,))}},
    ),
    "SoftMADDPG": Case("SoftMADDPG", Points, checkpoint=True),
    "RecurrentMADDPG": Case(
        "RecurrentMADDPG", Points, {"parts": [parts.Recurrence(3, 2, 1)]}, checkpoint=True
    ),
    "GraphMADDPG": Case(
        "GraphMADDPG",
        Points,
        {"parts": [parts.GraphAttention(4, 2), parts.AttentionCritic(4, 2), parts.Variance(0.1)]},
    ),
    "GroupMADDPG-capacity": Case(
        "GroupMADDPG", CHOICES, {"parts": [parts.CapacityLimit(), parts.InferredPolicies(rows=4)]}
    ),
    "IBMAC-intent-history": Case(
        "IBMAC",
        Points,
        {
            "parts": [
                *(parts.Channel(units=2), parts.Intent(2, rows=4), parts.History(1)),
                parts.CVaR(-1.0, quantiles=2),
            ]
        },
    ),
    "own-agent": Case("ExpectedSarsa", CHOICE, program="own_agent", checkpoint=True),
    "own-part": Case("MADDPG", Points, program="own_part", checkpoint=True),
    "TD7": Case("TD7", Point, {"embedding_size": 3, "target_update_interval": 4}, checkpoint=True),
    "PQN": Case("PQN", CHOICE, checkpoint=True),
    "IQL": Case("IQL", Point),
    "TD3BC": Case("TD3BC", Point),
    "SAC-held-normalized": Case(
        "SAC",
        Point,
        AS_AUTO | {"exploration": exploration.HeldSampling(), "n_step": 2, "policy_delay": 2},
        checkpoint=True,
    ),
    "DQN-sets-graphs": Case(
        "DQN",
        Trail,
        AS_AUTO | {"exploration": exploration.HeldEpsilonGreedy(0.5), "max_items": 8},
        checkpoint=True,
    ),
    "TD3-tensor-env": Case("TD3", TensorPoint, {"body": "residual"}, checkpoint=True),
    "PPO-inheritance": Case("PPO", Point, {"inheritance": Inheritance(2, 20)}, checkpoint=True),
    "DQN-self-play": Case(
        "DQN", tictactoe_v3.env, checkpoint=True, callbacks=lambda: [SelfPlay(every=8)]
    ),
    "QMIX-recurrent": Case(
        "QMIX", CHOICES, {"mixer_units": 2, "recurrent": Recurrent("gru", 3, 2, 1)}, checkpoint=True
    ),
    "MAPPO-recurrent": Case("MAPPO", Points, {"recurrent": Recurrent("gru", 3, 2)}),
    "MATD3-tags": Case("MATD3", Points, {"share_parameters": True, "parts": [parts.Tags()]}),
    "TD7-pickled": Case("TD7", Point, {"embedding_size": 3}, checkpoint=True, pickled=True),
    "QMIX-pickled": Case("QMIX", CHOICES, {"mixer_units": 2}, pickled=True),
    "M3DDPG-pickled": Case("M3DDPG", Points, checkpoint=True, pickled=True),
    "SAC-hindsight-pickled": Case(
        "SAC", partial(Point, seen="goal"), {"hindsight": True}, checkpoint=True, pickled=True
    ),
}
WHOLE = {"checkpoint": True, "pickled": True}
CASES |= {
    "DQN-mingru-prioritized": Case(
        "DQN",
        partial(Point, True, masks=True),
        {"recurrent": Recurrent("mingru", 3, 2, 1), "prioritized": True},
        **WHOLE,
    ),
    "DQN-choices-frames": Case("DQN", Compound, {"recurrent": FrameStack(2, True)}, **WHOLE),
    "DQN-images-overlap": Case("DQN", partial(Point, True, "image"), {"overlap": True}, **WHOLE),
    "DQN-graphs-items": Case("DQN", Trail, {"items": "path", "max_items": 8}, checkpoint=True),
    "PPO-items-costs": Case("PPO", Jobs, {"items": "jobs", "cost_limit": 9.0}, **WHOLE),
    "PPO-options-best": Case(
        "PPO", partial(Compound, True), {"values_by_option": True, "keep_best": True}, **WHOLE
    ),
    "SAC-mixed-costs": Case("SAC", partial(Compound, True), {"cost_limit": 9.0}, checkpoint=True),
    "SAC-imitation-typical": Case(
        "SAC",
        Point,
        {"imitation": Imitation(), "typical_actions": ((0.1, 0.5), (0.0, 1.0))},
        checkpoint=True,
        baseline=scripted,
    ),
    "SAC-hindsight-rnd": Case(
        "SAC",
        partial(Point, seen="goal"),
        {"hindsight": True, "curiosity": RND(**MODEL, until_rewarded=True)},
        **WHOLE,
    ),
    "TD3-tensor-env-best": Case("TD3", TensorPoint, {"keep_best": True}, checkpoint=True),
    "PPO-timed": Case("PPO", Point, {"budget_minutes": 5.0}, checkpoint=True),
    "HIRO-pickled": Case("HIRO", Point, {"goal_steps": 2}, **WHOLE),
    "PPO-self-play": Case(
        "PPO", tictactoe_v3.env, checkpoint=True, callbacks=lambda: [SelfPlay(every=8)]
    ),
    "MADDPG-choices-pickled": Case("MADDPG", CHOICES, **WHOLE),
    "MAPPO-recurrent-best": Case(
        "MAPPO", Points, {"recurrent": Recurrent("gru", 3, 2), "keep_best": True}, checkpoint=True
    ),
}
# Weights alone, of agents that were given no settings. `on_defaults.py` has more.
ON_DEFAULTS = {"DQN": CHOICE, "PPO": Point, "SAC": Point, "TD3": Point, "MADDPG": Points}
ON_DEFAULTS |= {"PQN": CHOICE, "QMIX": CHOICES}


def on_defaults(name):
    return (vars(multiagent) | vars(kerasrl))[name](ON_DEFAULTS[name]())


def digest(array):
    array = np.asarray(array)
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:8]}"


def learned(agent):
    """Exact, and in order, since opening a file involves no arithmetic."""
    others = {id(variable) for variable in [*agent.weights, *agent.metrics_variables]}
    return {
        "weights": [digest(weight.numpy()) for weight in agent.weights],
        "seed states": [digest(v.numpy()) for v in agent.variables if id(v) not in others],
        "optimizers": [digest(variable.numpy()) for variable in agent.optimizer.all_variables()],
        "counters": {name: getattr(agent.progress, name) for name in (*COUNTERS, "noise_scale")},
    }


def rows(replay):
    slots = replay.latest(len(replay))
    return {name: digest(replay.read(name, slots)) for name in replay.columns}


def drawn(replay):
    """A first batch. It shows what the rows do not: links between them, and priorities."""
    batch = replay.sample(6)
    return {name: np.ravel(batch[name]).tolist() for name in ("slot", "reward", "weight")}


def actions(agent, inputs):
    """For each (observation, mask) in turn, and followed by the state if there is one."""
    found, state = [], agent.initial_state()
    for observation, mask in inputs:
        if "path" in observation:  # JSON has made lists of the graph
            observation = observation | {"path": GraphInstance(*map(np.array, observation["path"]))}
        found.append(agent.act(observation, state, mask=mask))
        state = None if state is None else found[-1][1]
    return np.concatenate([np.ravel(leaf) for leaf in keras.tree.flatten(found)]).tolist()
