"""Nothing piles up: not traces, not agents, not pixels."""

import collections
import gc
import re
import tracemalloc
import types
import weakref

import keras
import numpy as np
import psutil
import pytest

import kerasrl
from kerasrl.callbacks import TargetUpdate
from kerasrl.replay import Replay
from kerasrl.saving import archive
from kerasrl.spaces.task import Task
from tests.tiny import collect, fit, stored, tiny
from tests.toys.envs import At, Counter, Crash, Drift, Pictures, crash
from tests.toys.spaces import box


@pytest.mark.parametrize("kind", [kerasrl.DQN, kerasrl.PPO])
def test_fifty_fits_trace_no_more_than_one(kind):
    traces = collections.Counter()

    class Counting(kind):
        def train_step(self, batch):
            traces["train_step"] += 1
            return super().train_step(batch)

        def choose_action(self, observation, mask, explore):
            traces["choose_action"] += 1
            return super().choose_action(observation, mask, explore)

        def annotate(self, rollout):
            traces["annotate"] += 1
            return super().annotate(rollout)

    agent = tiny(Counting)

    def use(steps):
        fresh = [TargetUpdate(tau=0.1)] if kind is kerasrl.DQN else []
        fit(agent, Drift(), steps, *fresh, validation_data=Drift, validation_episodes=1)
        agent.predict(np.zeros((steps + 1, 3), np.float32))

    use(16)
    first, updates = traces.copy(), agent.progress.updates
    for call in range(49):
        use(1 + call % 7)
    assert first["train_step"] == 1 and agent.progress.updates > 10 * updates
    assert traces == first


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_agents_in_a_loop_are_freed_with_their_replay_and_weights(name):
    references = []
    for _ in range(2):
        agent = tiny(name)
        fit(agent, Drift(), 16, validation_data=Drift, validation_episodes=1)
        agent.predict(np.zeros((2, 3), np.float32))
        references += map(weakref.ref, [agent, agent.replay, agent.trainable_weights[0].value])
    del agent
    for _ in range(3):  # freeing a graph frees further cycles
        gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_a_buffer_larger_than_memory_is_refused_at_the_start_with_a_size_that_fits(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=10**6))

    def start(size):
        fit(tiny("DQN", buffer_size=size, run_eagerly=True), At(Counter(), 1, crash), 10**9)

    with pytest.raises(MemoryError, match="buffer_size") as refusal:
        start(10**9)
    needed, fitting = re.search(r"needs ([\d,]+) bytes.* to ([\d,]+)", str(refusal.value)).groups()
    assert int(needed.replace(",", "")) >= 10**9 * 4 * 7  # two observations, action and reward
    with pytest.raises(Crash):  # it reaches its first step
        start(int(fitting.replace(",", "")))


def test_a_short_run_does_not_pay_for_a_huge_buffer():
    assert len(collect("DQN", Counter(), 10, buffer_size=10**12).replay) == 10


def test_images_stay_uint8_and_reach_the_encoder_scaled():
    env, seen = Pictures(), []

    class Watching(keras.layers.Flatten):
        def call(self, images):
            if hasattr(images, "numpy"):
                seen.append(images.numpy())
            return super().call(images)

    agent = collect("DQN", env, 4, encoder=Watching())
    batch = agent.replay.sample(8)
    assert batch["observation"].dtype == batch["next_observation"].dtype == np.uint8
    assert agent.replay.as_dataset(8).element_spec["observation"].dtype == np.uint8
    np.testing.assert_array_equal(stored(agent, "observation"), env.shown[-5:-1])
    np.testing.assert_array_equal(stored(agent, "next_observation"), env.shown[-4:])
    agent.train_on_batch(batch)
    np.testing.assert_allclose(seen[-1], batch["observation"] / 255, atol=1e-6)


def test_writing_a_large_replay_makes_no_second_copy(tmp_path):
    columns = Task(box(shape=(2**12,)), box(), None).row_columns
    replay = Replay(columns, 2**12, gamma=0.9)  # two columns of 64 MiB
    replay.add({name: column.zeros(2**12) for name, column in columns.items()})
    tracemalloc.start()
    try:
        archive.write(tmp_path / "replay.zip", replay.get_state())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "replay.zip").stat().st_size > 2**27
    (tmp_path / "replay.zip").unlink()
    assert peak < 2**26
