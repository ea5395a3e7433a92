"""`fit(dataset)` is stock Keras: one update for each batch."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.callbacks import Checkpoint
from tests.tiny import collect, flat, transitions
from tests.toys.envs import Counter, Drift


def filled(name="DQN", **settings):
    agent = collect(name, Drift(), 20, **settings)
    agent.compile(jit_compile=False)
    return agent


def test_a_replay_dataset_trains_networks_and_targets_and_takes_no_steps(capsys):
    agent = filled(learning_rate=0.02, gamma=0.5)
    target = flat(agent.target_network)
    history = agent.fit(
        agent.replay.as_dataset(16), steps_per_epoch=30, epochs=3, validation_data=Drift
    ).history
    assert (agent.progress.updates, agent.progress.steps) == (90, 20)
    assert history["loss"][-1] < history["loss"][0] / 2
    assert len(history["val_return"]) == 3
    assert (flat(agent.target_network) != target).any()
    assert "Epoch 3/3" in capsys.readouterr().out


def test_a_dataset_equals_its_batches_one_by_one():
    agent, other = filled(anneal=0), filled(anneal=0)  # which a lone batch never is
    rows = transitions(agent)
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(10).filter(lambda _: True)
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    history = agent.fit(dataset, epochs=2, verbose=0).history
    losses = [other.train_on_batch(batch)["loss"] for _ in range(2) for batch in dataset]
    np.testing.assert_array_equal(flat(agent), flat(other))
    assert history["loss"] == pytest.approx([np.mean(losses[:2]), np.mean(losses[2:])])


def test_only_the_agents_own_dataset_updates_its_priorities():
    agent, other = filled(prioritized=True), filled(prioritized=True)
    agent.fit(other.replay.as_dataset(8), steps_per_epoch=3, verbose=0)
    assert agent.replay.sample(99)["weight"].min() == other.replay.sample(99)["weight"].min() == 1
    agent.fit(agent.replay.as_dataset(8), steps_per_epoch=3, verbose=0)
    assert agent.replay.sample(99)["weight"].min() < 1


def test_a_rollout_dataset_is_one_pass_over_its_rows():
    agent = filled("PPO")
    dataset, before = agent.replay.as_dataset(8), flat(agent.actor)
    seen = [row for b in dataset.as_numpy_iterator() for row in b["observation"][b["weight"] > 0]]
    assert len(seen) == len(np.unique(seen, axis=0)) == 20
    history = agent.fit(dataset, epochs=2, verbose=0).history
    assert agent.progress.updates == 6 and len(history["approx_kl"]) == 2
    assert (flat(agent.actor) != before).any()


def test_misuse_is_refused(tmp_path):
    agent = collect("DQN", Counter(), 4)
    dataset, rows = agent.replay.as_dataset(4), transitions(agent)
    with pytest.raises(ValueError, match="endless.*steps_per_epoch"):
        agent.fit(dataset)
    with pytest.raises(ValueError, match="give `steps_per_epoch`"):
        agent.fit(dataset, 100)
    with pytest.raises(ValueError, match="ModelCheckpoint"):
        agent.fit(dataset, steps_per_epoch=1, callbacks=[Checkpoint(tmp_path)])
    with pytest.raises(ValueError, match="lacks discount"):
        agent.train_on_batch({name: rows[name] for name in rows if name != "discount"})
    with pytest.raises(ValueError, match=r"`reward` must have shape \(4,\)"):
        agent.train_on_batch(rows | {"reward": rows["reward"][:, None]})
    assert agent.progress.updates == 0
