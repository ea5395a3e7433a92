"""What runs in a Ray process: a copy of the agent, its envs, and the usual collector."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence

import cloudpickle
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.types import State
from kerasrl.config import OnPolicyConfig
from kerasrl.distributed import cluster, gradients
from kerasrl.distributed.chunk import Chunk, Request
from kerasrl.envs.adapters.opening import Source
from kerasrl.replay.feeds import rollout_size
from kerasrl.rollouts.collector import Collector
from kerasrl.rollouts.endings import Episode
from kerasrl.spaces.columns import Arrays
from kerasrl.training.learner import Trainee


@dataclasses.dataclass(frozen=True)
class Job:
    """What a worker needs."""

    make_agent: Callable[[], Trainee]
    env: Source
    num_envs: int | None
    info_keys: Sequence[str]

    def packed(self) -> list[bytes]:
        """Pickled. Classes from a notebook or a script travel by value."""
        env = self.env
        if isinstance(env, str) and ":" not in env:  # it may be registered in this process alone
            env = functools.partial(gym.make, gym.registry.get(env, env))
        known = keras.saving.get_custom_objects().items()
        parts = {
            "registered Keras classes": {k: v for k, v in known if v.__module__ == "__main__"},
            "agent's class or settings": self.make_agent,
            "env": (env, self.num_envs, self.info_keys),
        }
        packed = []
        for name, part in parts.items():
            try:
                packed.append(cloudpickle.dumps(part))
            except Exception as error:
                raise TypeError(
                    f"The {name} cannot be sent to workers ({error}). Pass a function that makes "
                    "the env, and open any file, lock or connection within it."
                ) from error
        return packed


class Worker:
    def start(self, packed: list[bytes]) -> tuple[int, Arrays]:
        """Returns the number of copies, and for A3C a blank gradient."""
        tf.config.set_visible_devices([], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        if cluster.USERS_HOME in os.environ:
            os.environ["HOME"] = os.environ[cluster.USERS_HOME]
        keras.saving.get_custom_objects().update(cloudpickle.loads(packed[0]))
        make_agent, (env, num_envs, self._keys) = map(cloudpickle.loads, packed[1:])
        agent: Trainee = make_agent()
        learner = agent.learner
        self._policy, self._progress = agent.policy, learner.progress
        self._config, self._stack = learner.config, contextlib.ExitStack()
        self._copies = self._stack.enter_context(agent.open(env, num_envs))
        if self._copies.sources[0] is env:  # this process's own copy of an env object
            self._stack.callback(env.close)
        self._weights, self._version, count = shared_weights(agent), -1, self._copies.count
        self._policy.runner("explore", count)
        self._source: gradients.Source | None = None
        if not (isinstance(self._config, OnPolicyConfig) and self._config.sends_gradients):
            return count, {}
        self._source = gradients.Source(learner)
        return count, self._source.blank(rollout_size(self._config.rollout_steps, count))

    def begin(self, seed: int, journals: bool, state: State | None) -> list[int]:
        """Resets or restores the envs. Returns the saved episodes that go on."""
        progress, rng = self._progress, np.random.default_rng(seed)
        progress.seed, progress.episodes = seed, state["episodes"] if state else 0
        self._collector = Collector(
            self._policy, self._copies, progress, rng, self._keys, self._config.scaling_gamma
        )
        if journals:
            self._collector.keep_journals()
        if state is None:
            self._collector.reset()
            return []
        self._collector.set_state(copy.deepcopy(state))  # Ray's arrays are read-only
        return [number for number in self._collector.open_episodes() if number < state["episodes"]]

    def collect(self, request: Request, weights: list[np.ndarray]) -> Chunk:
        collector, copies = self._collector, self._copies
        vars(self._progress).update(request.progress)
        is_new, self._version = request.version != self._version, request.version
        if is_new:
            for variable, value in zip(self._weights, weights, strict=True):
                variable.value.assign(value)
        collector.use(request.mode, refresh=is_new)
        ticks: list[int] = []
        episodes: list[Episode] = []
        for tick in range(request.ticks):
            episodes += [episode | {"tick": tick} for episode in collector.step()]
            ticks += [tick] * (collector.pending - len(ticks))
        reports = copies.reports_success, list(copies.reported_figures)
        updates = self._progress.updates
        chunk = Chunk(collector.drain(), np.array(ticks), episodes, updates, *reports)
        if self._source and ticks:
            chunk.gradient = self._source(chunk.rows, [e["number"] for e in episodes])
            self._version = -1  # its normalisers have moved
        return chunk

    def state(self) -> State:
        return self._collector.get_state() | {"episodes": self._progress.episodes}

    def close(self) -> None:
        self._stack.close()


def shared_weights(agent: Trainee) -> list[keras.Variable]:
    """The weights that the learner sends."""
    weights = agent.model.weights
    return weights if agent.learner.config.sends_gradients else agent.policy.reads(weights)
