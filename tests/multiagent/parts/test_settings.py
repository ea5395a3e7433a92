"""Every setting of every part changes what it claims to, and leaves the rest alone."""

import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.multiagent import parts
from tests.tiny import collect, prepared, scramble
from tests.toys.teams import two_kinds

FIRST_IS_FAR = np.float32([9, 2, 1])


def by_first_entry(observations):
    return {agent: seen[:, 0] for agent, seen in observations.items()}


def fixed_distances(observations):
    return {agent: 0 * seen[:, :1] + FIRST_IS_FAR for agent, seen in observations.items()}


NEAR = parts.Neighbours(count=1)
SLEEP = parts.CapacityLimit(weight=1.0, sleep=True, sleep_updates=2, tolerance=1e6)
# A part, changes to it, and the first of `OUTCOMES` that each reaches. Later ones may follow.
OUTCOMES = ("action", "critic", "actor", "layer")
CLAIMS = [
    (NEAR, {"count": 2, "distances": fixed_distances, "position": (0, 1)}, "critic"),
    (NEAR, {"within_group": True}, "critic"),
    (parts.AttentionCritic(4), {"units": 6, "heads": 1}, "critic"),
    (parts.GraphAttention(4), {"units": 6, "heads": 1, "rounds": 1}, "action"),
    (parts.Minimax(), {"rate": 0.3}, "critic"),
    (parts.FollowLeaders(0.1), {"rate": 0.3, "rank": by_first_entry}, "critic"),
    (parts.InferredPolicies(), {"rows": 2, "entropy": 1.0}, "layer"),
    (parts.Intent(), {"steps": 1}, "action"),
    (parts.Intent(), {"rows": None}, "layer"),
    (parts.Channel(units=4), {"units": 2, "within_group": True}, "action"),
    (parts.Channel(units=4), {"weight": 1.0}, "actor"),
    (parts.Channel(units=4), {"deviation": 1e-3}, "action"),
    (parts.MixtureActor(2), {"components": 1}, "action"),
    (parts.SoftValue(), {"alpha": 1.0}, "actor"),
    (parts.ExactChoices(), {"most": 2}, "actor"),
    (parts.CapacityLimit(), {"weight": 1.0, "deviation": 1.0, "sleep": True}, "critic"),
    (parts.CapacityLimit(), {"rate": 0.5}, "layer"),
    (SLEEP, {"weight": 9.0, "sleep_updates": 1}, "actor"),
    (dataclasses.replace(SLEEP, weight=1e4), {"tolerance": 0.0}, "actor"),
    (parts.Variance(), {"penalty": 1.0, "bound": 1e-3}, "actor"),
    (parts.Variance(1e-3), {"damping": 5.0}, "actor"),
    (parts.Variance(1e-3), {"rate": 0.5}, "layer"),
    (parts.CVaR(quantiles=4), {"level": 0.9, "penalty": 1.0}, "actor"),
    (parts.CVaR(quantiles=4), {"quantiles": 5}, "critic"),
    (parts.CVaR(50.0, quantiles=4), {"bound": -50.0, "damping": 5.0}, "actor"),
    (parts.CVaR(50.0, quantiles=4), {"rate": 0.5}, "layer"),
    (parts.History(), {"steps": 1}, "action"),
    (parts.Tags(), {"size": 2, "spread": 2.0}, "action"),
    (parts.Recurrence(4, 2, 1), {"units": 3}, "action"),
    (parts.Recurrence(4, 2, 1), {"length": 3, "burn_in": 0}, "critic"),
    (parts.Recurrence(4, 2, 1), {"prediction": 5.0}, "actor"),
]
TESTED_WITH_MADDPG = {"DelayedActor", "LogitPenalty", "Smoothing"}


@functools.cache
def outcomes(part):
    """What the team does, its critics' loss, and its weights after one plain gradient step."""
    given = [part, parts.NeighbourCritic()] if isinstance(part, parts.Neighbours) else [part]
    team = collect("MADDPG", two_kinds, 10, parts=given, max_grad_norm=None)
    team.compile("sgd", run_eagerly=True)
    for learner in team.learners:  # whatever was drawn for the networks built before them
        for layer in (learner.actor.head, learner.critic):
            scramble(layer)
    for target in team.targets:
        target.move(1)
    batch = team.replay.sample(8)
    moment = prepared(team, batch).observation
    action = team.learners[0].actor.decide(moment, sampled=False)[0].mode().numpy()
    loss = team.train_on_batch(batch)["loss"]
    layers = [w for learner in team.learners for x in learner.part_layers for w in x.weights]
    actors = [w for learner in team.learners for w in learner.actor.trainable_weights]
    own = set(map(id, layers))
    return {
        "action": action,
        "critic": loss,
        "actor": [w.numpy() for w in actors if id(w) not in own],
        "layer": [w.numpy() for w in layers],
    }


def same(first, second):
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=False)
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 0, 1e-7) for a, b in pairs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "name", "value", "reaches"),
    [
        pytest.param(part, name, value, reaches, id=f"{type(part).__name__}.{name}")
        for part, changes, reaches in CLAIMS
        for name, value in changes.items()
    ],
)
def test_a_setting_reaches_what_it_claims_and_nothing_before(part, name, value, reaches):
    before, after = outcomes(part), outcomes(dataclasses.replace(part, **{name: value}))
    changed = [key for key in OUTCOMES if not same(before[key], after[key])]
    if name in ("length", "burn_in"):  # other rows are drawn, and so other actions are seen
        changed.remove("action")
    assert changed[:1] == [reaches]


def test_every_setting_has_a_claim():
    claimed = {(type(part).__name__, name) for part, changes, _ in CLAIMS for name in changes}
    kinds = set(parts.__all__) - TESTED_WITH_MADDPG - {"Stage"}  # a layer, and no part
    assert claimed == {(kind, name) for kind in kinds for name in getattr(parts, kind).docs()}
