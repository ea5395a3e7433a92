"""Hashes short seeded runs, to compare two commits on one machine, bit for bit.

    PYTHONPATH=old python benchmarks/fingerprints.py old.json
    PYTHONPATH=new python benchmarks/fingerprints.py new.json [case ...] --against old.json

A case may be a pattern, such as "SAC*". A difference is named by its case, stage and part, and the
exit code is then 1. Hashes from different machines or library versions cannot be compared.
"""

import argparse
import dataclasses
import fnmatch
import hashlib
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import ParallelEnv
from threadpoolctl import threadpool_limits

import kerasrl
from kerasrl import envs, heads, multiagent
from kerasrl.callbacks import Checkpoint
from kerasrl.exploration import EpsilonGreedy, OrnsteinUhlenbeck
from kerasrl.multiagent import parts
from kerasrl.options import ICM, RND, Hindsight, Recurrent
from kerasrl.schedules import Linear

STEPS = 54  # several rounds of every kind of update, and part of a rollout left over
SMALL = {
    "seed": 7,
    "hidden_units": (8,),
    "critic_hidden_units": None,
    "batch_size": 8,
    "learning_starts": 12,
    "train_freq": 2,
    "gradient_steps": 1,
    "rollout_steps": 12,
    "n_epochs": 2,
    "value_epochs": 1,
    "auxiliary_epochs": 1,
    "policy_iterations": 2,
}
COUNTERS = ("steps", "total_steps", "updates", "episodes", "learned_at", "observed_at")
Hashes = dict[str, str]


def box(size: int = 2) -> spaces.Box:
    return spaces.Box(-1.0, 3.0, (size,))


def choice() -> spaces.Discrete:
    return spaces.Discrete(3)


def mixed() -> spaces.Tuple:
    return spaces.Tuple((box(1), choice()))


def moved(position: np.ndarray, action: Any) -> np.ndarray:
    push = np.resize(np.concatenate([np.ravel(a) for a in keras.tree.flatten(action)]), 3) - 1
    return np.clip(position + 0.3 * push, -1, 3).astype(np.float32)


class Walk(gym.Env):
    """Actions move a point. Episodes end both ways: at random, and at a time limit."""

    def __init__(
        self, actions: Callable[[], gym.Space] = box, masks: bool = False, camera: bool = False
    ) -> None:
        self.action_space, self.masks, self.camera = actions(), masks, camera
        image = spaces.Box(0, 255, (2, 5, 5), np.uint8)
        self.observation_space = spaces.Dict(at=box(3), camera=image) if camera else box(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(0, 2, 3).astype(np.float32), 0
        return self.seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.position, self.time = moved(self.position, action), self.time + 1
        observation, info = self.seen()
        reward = 1 - float(np.square(self.position).mean())
        return observation, reward, self.np_random.random() < 0.1, self.time == 7, info

    def seen(self) -> tuple[Any, dict]:
        info = {"action_mask": np.int8(np.arange(3) != self.time % 3)} if self.masks else {}
        if not self.camera:
            return self.position, info
        image = self.np_random.integers(256, size=(2, 5, 5), dtype=np.uint8)
        return {"at": self.position, "camera": image}, info


class Walkers(ParallelEnv):
    """Three points in two groups. One may leave before the time limit."""

    def __init__(self, actions: Callable[[], gym.Space] = box, masks: bool = False) -> None:
        self.metadata, self.render_mode, self.masks = {}, None, masks
        self.possible_agents = ["red_0", "red_1", "blue_0"]
        self.seen, self.done, self.state_space = box(3), actions(), box(9)
        self.np_random = np.random.default_rng(0)

    def observation_space(self, agent: str) -> gym.Space:
        return self.seen

    def action_space(self, agent: str) -> gym.Space:
        return self.done

    def state(self) -> np.ndarray:
        return np.concatenate(list(self.at.values()))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.at = {a: self.np_random.uniform(0, 2, 3).astype(np.float32) for a in self.agents}
        return dict(self.at), self.infos()

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        seen = {a: moved(self.at[a], actions[a]) for a in self.agents}
        self.at, self.time = self.at | seen, self.time + 1
        rewards = {a: float(at[0] - np.square(self.state()).mean()) for a, at in seen.items()}
        left = {a: a == "red_1" and self.np_random.random() < 0.1 for a in seen}
        cut, infos = dict.fromkeys(seen, self.time == 7), self.infos()
        self.agents = [a for a in seen if not (left[a] or cut[a])]
        return seen, rewards, left, cut, infos

    def infos(self) -> dict:
        mask = np.int8(np.arange(3) != self.time % 3)
        return {a: {"action_mask": mask} if self.masks else {} for a in self.agents}


class Reach(gym.Wrapper):
    """A `Walk` with a goal, for hindsight with continuous actions."""

    def __init__(self) -> None:
        super().__init__(Walk())
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: box(3) for key in keys})

    def compute_reward(self, achieved: np.ndarray, goal: np.ndarray, info: Any) -> np.ndarray:
        return -np.float32(np.linalg.norm(achieved - goal, axis=-1) > 0.5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        at, info = self.env.reset(seed=seed)
        self.goal = self.np_random.uniform(0, 2, 3).astype(np.float32)
        return {"observation": at, "achieved_goal": at, "desired_goal": self.goal}, info

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        at, _, _, truncated, info = self.env.step(action)
        seen = {"observation": at, "achieved_goal": at, "desired_goal": self.goal}
        return seen, float(self.compute_reward(at, self.goal, info)), False, truncated, info


def safe_walk() -> gym.Env:
    return envs.SafetyLayer(Walk(), lambda at: at[0] - 1.5, moved, horizon=2, samples=4)


def safe_walkers() -> ParallelEnv:
    def unsafe(seen: dict) -> dict:
        return {agent: at[0] - 1.8 for agent, at in seen.items()}

    return multiagent.SafetyLayer(Walkers(choice), unsafe, horizon=2, samples=4)


def table() -> gym.Env:
    rows = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    return envs.LabelledRows(rows, rows[:, 0] > 0.5, top_ratio=0.2)


def logs(env: gym.Env) -> kerasrl.data.Episodes:
    env.action_space.seed(0)
    rows, (seen, _) = [], env.reset(seed=0)
    for _ in range(STEPS):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((seen, action, reward, terminated, truncated, following))
        seen = env.reset()[0] if terminated or truncated else following
    *fields, following = map(np.array, zip(*rows, strict=True))
    return kerasrl.data.Episodes(
        *fields,
        next_observations=following,
        action_space=env.action_space,
        observation_space=env.observation_space,
    )


def encoder() -> keras.Model:
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(1))
    stateful = keras.layers.BatchNormalization(), keras.layers.Dropout(0.2, seed=2)
    return keras.Sequential([keras.Input((3,)), dense, *stateful])


@dataclasses.dataclass(frozen=True)
class Case:
    """`source` is "env", "copies", "vector" or "logs". `then` names stages of `run`."""

    algorithm: str
    env: Callable[[], Any]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    source: str = "env"
    then: tuple[str, ...] = ()
    xla: bool = False
    optimizer: Callable[[], Any] = lambda: None

    def agent(self) -> kerasrl.Agent:
        kind = getattr(kerasrl, self.algorithm, None) or getattr(multiagent, self.algorithm)
        settings = {key: value for key, value in SMALL.items() if key in kind.Config.defaults()}
        settings |= self.settings
        if "encoder" in settings:
            settings["encoder"] = settings["encoder"]()
        agent = kind(**settings)
        agent.compile(self.optimizer(), jit_compile=self.xla)
        return agent

    def fit(self, agent: kerasrl.Agent, steps: int, *callbacks: Any) -> keras.callbacks.History:
        options = {"epochs": 2, "verbose": 0, "callbacks": list(callbacks)}
        if "validated" in self.then:
            options |= {"validation_data": self.env(), "validation_episodes": 2}
        if self.source == "logs":
            return agent.fit(logs(self.env()), steps_per_epoch=5, **options)
        if self.source == "copies":
            return agent.fit(self.env, steps, num_envs=3, **options)
        if self.source == "vector":
            return agent.fit(gym.vector.SyncVectorEnv([self.env] * 2), steps, **options)
        return agent.fit(self.env(), steps, **options)


CHOOSE, MASKED = partial(Walk, choice), partial(Walk, choice, masks=True)
TEAM_CHOOSE, TEAM_MASKED = partial(Walkers, choice), partial(Walkers, choice, masks=True)
WHOLE_ROLLOUT = {"batch_size": None, "n_epochs": 1}
MEMORY = Recurrent(units=4, length=3, burn_in=1)
TINY_MODEL = {"hidden_units": (4,), "features": 3}
LONGER = ("second fit", "resume")
CASES = {
    "DQN-masks-xla": Case(
        "DQN", MASKED, {"exploration": EpsilonGreedy(Linear(1.0, 0.1))}, "copies", xla=True
    ),
    "DQN-hindsight-rnd": Case(
        "DQN",
        partial(envs.BitFlipping, 4),
        {"hindsight": True, "curiosity": RND(**TINY_MODEL), "head": heads.Quantile(4)},
        then=("resume",),
    ),
    "DQN-images": Case("DQN", partial(Walk, choice, camera=True), {"buffer_size": 32}),
    "DQN-recurrent": Case("DQN", CHOOSE, {"recurrent": MEMORY, "prioritized": True}, "copies"),
    "Rainbow": Case("Rainbow", CHOOSE, {"normalize_rewards": True}, then=(*LONGER, "dataset")),
    "MaxSQN-n-step": Case("MaxSQN", MASKED, {"n_step": 3}, "vector"),
    "DDPG-ou-safety": Case("DDPG", safe_walk, {"exploration": OrnsteinUhlenbeck(0.3)}),
    "DDPG-teacher": Case(
        "DDPG", Reach, {"hindsight": Hindsight(teacher_weight=0.1, action_penalty=0.1)}
    ),
    "TD3-table": Case("TD3", table, then=("validated",)),
    "TD3-encoder": Case(
        "TD3",
        partial(Walk, mixed),
        {"encoder": encoder, "n_step": 2, "prioritized": True},
        optimizer=lambda: keras.optimizers.RMSprop(1e-3),
    ),
    "SAC": Case(
        "SAC", Walk, {"learning_rate": Linear(1e-2, 0), "weight_decay": 0.1}, then=("second fit",)
    ),
    "SAC-recurrent": Case("SAC", Walk, {"recurrent": MEMORY, "n_step": 2}),
    "SAC-masks-icm": Case("SAC", MASKED, {"curiosity": ICM(**TINY_MODEL)}),
    "SACV": Case("SACV", partial(Walk, mixed), {"n_step": 3}),
    "TQC": Case("TQC", Walk, {"n_quantiles": 5, "gradient_steps": 2}, "vector"),
    "HIRO": Case("HIRO", Walk, {"goal_steps": 3}, "copies", then=("second fit",)),
    "BC-logs": Case("BC", CHOOSE, source="logs", then=("second fit", "validated")),
    "TD3BC-logs": Case("TD3BC", Walk, source="logs"),
    "REINFORCE": Case("REINFORCE", MASKED, WHOLE_ROLLOUT),
    "ActorCritic": Case("ActorCritic", CHOOSE, WHOLE_ROLLOUT | {"rollout_steps": 1}),
    "A2C-encoder-rnd": Case(
        "A2C", Walk, WHOLE_ROLLOUT | {"encoder": encoder, "curiosity": RND(**TINY_MODEL)}, "vector"
    ),
    "A3C": Case("A3C", partial(Walk, mixed), WHOLE_ROLLOUT),
    "PPO": Case(
        "PPO",
        MASKED,
        {"target_kl": 0.01, "rollout_steps": 5},
        "copies",
        (*LONGER, "dataset", "validated"),
    ),
    "PPO-xla": Case("PPO", Walk, {"clip_range_vf": 0.2}, xla=True),
    "PPO-lstm-icm": Case(
        "PPO", Walk, {"recurrent": Recurrent("lstm", 4, 3), "curiosity": ICM(**TINY_MODEL)}
    ),
    "PPG": Case("PPG", CHOOSE),
    "MADDPG-fixed-state": Case(
        "MADDPG",
        Walkers,
        {"use_state": True, "prioritized": True, "groups": {"blue": lambda at: at[:2]}},
        "copies",
        LONGER,
    ),
    "MATD3-masks": Case("MATD3", TEAM_MASKED, {"normalize_rewards": True}),
    "IDDPG-safety": Case("IDDPG", safe_walkers, {"share_parameters": True}),
    "MAPPO-state": Case("MAPPO", Walkers, {"use_state": True}, "copies", ("second fit",)),
    "IPPO-fixed-encoder": Case(
        "IPPO", TEAM_CHOOSE, {"groups": {"blue": lambda at: int(at[0] > 1)}, "encoder": encoder}
    ),
    "COMA-masks": Case("COMA", TEAM_MASKED),
}
# One learning group halves the time to trace a variant.
for _name, _env, _parts in [
    ("GroupMADDPG", Walkers, [parts.Neighbours(1)]),
    ("M3DDPG", Walkers, [parts.CVaR(-1.0, quantiles=4)]),
    ("LeaderMADDPG", Walkers, []),
    ("InferredMADDPG", TEAM_CHOOSE, [parts.InferredPolicies(rows=8)]),
    ("IntentMADDPG", Walkers, [parts.Intent(2, rows=8)]),
    ("IBMAC", Walkers, []),
    ("GraphMADDPG", Walkers, []),
    ("SoftMADDPG", Walkers, []),
    ("CapacityLimitedMADDPG", TEAM_CHOOSE, [parts.CapacityLimit(sleep=True, sleep_updates=2)]),
    ("RiskAverseMADDPG", Walkers, [parts.Variance(0.1)]),
    ("RecurrentMADDPG", Walkers, [parts.Recurrence(4, 2, 1)]),
    ("HistoryMADDPG", TEAM_CHOOSE, []),
]:
    CASES[_name] = Case(_name, _env, {"parts": _parts, "members": {"all": _env().possible_agents}})


def chunks(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for item in value:
            yield from chunks(item)
    else:
        array = np.asarray(value)
        if array.dtype == object:  # its bytes would be addresses
            raise TypeError(f"{value!r} cannot be hashed.")
        yield f"{array.dtype}{array.shape}".encode() + array.tobytes()


def digest(value: Any) -> str:
    return hashlib.sha256(b"".join(chunks(value))).hexdigest()[:16]


def played(agent: kerasrl.Agent, env: Any, deterministic: bool) -> list:
    """What `act` returns for a few first observations, with any state carried along."""
    results, state = [], agent.initial_state()
    for seed in range(4):
        seen, info = env.reset(seed=seed)
        mask = info.get("action_mask")
        if isinstance(env, ParallelEnv):
            mask = {
                a: own["action_mask"] for a, own in info.items() if "action_mask" in own
            } or None
        results.append(agent.act(seen, state, mask=mask, deterministic=deterministic))
        state = None if state is None else results[-1][1]
    return results


def hashes(case: Case, agent: kerasrl.Agent, history: keras.callbacks.History) -> Hashes:
    if not agent.progress.updates:
        raise RuntimeError("The case made no update, so it would show nothing.")
    replay, figures = agent.replay, history.history
    slots = replay.latest(10**6)
    found = {
        "weights": [weight.numpy() for weight in agent.weights],
        "optimizer": [variable.numpy() for variable in agent.optimizer.all_variables()],
        "counters": [getattr(agent.progress, name) for name in (*COUNTERS, "noise_scale")],
        **{f"replay {name}": replay.read(name, slots) for name in replay.columns},
        **{f"history {name}": figures[name] for name in figures if name != "steps_per_second"},
        "act": played(agent, case.env(), True),
        "act exploring": played(agent, case.env(), False),
        "evaluate": agent.evaluate(case.env(), 2, seed=3),
    }
    return {part: digest(value) for part, value in found.items()}


def run(case: Case) -> Iterator[tuple[str, Hashes]]:
    with tempfile.TemporaryDirectory() as directory:
        agent, saving = case.agent(), [Checkpoint(directory)] * ("resume" in case.then)
        yield "fit", hashes(case, agent, case.fit(agent, STEPS, *saving))
        if "second fit" in case.then:
            yield "second fit", hashes(case, agent, case.fit(agent, STEPS))
        if "dataset" in case.then:
            history = agent.fit(agent.replay.as_dataset(8).take(3), verbose=0)
            yield "dataset", hashes(case, agent, history)
        if "resume" in case.then:
            agent = case.agent()
            yield "resume", hashes(case, agent, case.fit(agent, 2 * STEPS, Checkpoint(directory)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("cases", nargs="*", default=["*"], help="default: all")
    parser.add_argument("--against", type=Path, help="an earlier output")
    options = parser.parse_intermixed_args()
    for pattern in options.cases:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"No case matches {pattern!r}. There are: {', '.join(CASES)}.")
    if options.against and options.against.resolve() == options.out.resolve():
        parser.error("The output would replace the file to compare with. Give another path.")
    old = json.loads(options.against.read_text()) if options.against else None
    tf.config.threading.set_intra_op_parallelism_threads(1)  # threads change the order of sums
    tf.config.threading.set_inter_op_parallelism_threads(1)
    threadpool_limits(1)
    print(f"Running {Path(kerasrl.__file__).parent}")
    results, bad = {}, []
    for name in (n for n in CASES if any(fnmatch.fnmatchcase(n, p) for p in options.cases)):
        start = time.process_time()
        try:
            new = {f"{s}: {part}": h for s, found in run(CASES[name]) for part, h in found.items()}
        except Exception:  # the other cases still tell how far the fault reaches
            traceback.print_exc()
            faults = ["it raised"]
        else:
            results[name], faults = new, []
            options.out.write_text(json.dumps(results, indent=1) + "\n")
            if old is not None and name not in old:
                faults = [f"it is not in {options.against}"]
            elif old is not None:
                faults = [part for part in new | old[name] if new.get(part) != old[name].get(part)]
        print(f"{name:24}{time.process_time() - start:5.1f} s", *faults, sep="\n    ", flush=True)
        bad += [name] * bool(faults)
    if bad:
        print(f"These differ or failed: {' '.join(bad)}")
    elif old is not None:
        print(f"All {len(results)} cases are equal.")
    return int(bool(bad))


if __name__ == "__main__":
    sys.exit(main())
