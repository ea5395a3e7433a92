"""Actions that pick an item."""

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.spaces import items, padding
from kerasrl.spaces.actions import Actions
from tests.tiny import busy, fit, near, scramble
from tests.toys.work import ITEM, Pick


def scores(agent, seen, info):
    of = agent.q_values if isinstance(agent, kerasrl.DQN) else agent.action_probabilities
    return of(seen, mask=info["action_mask"])[: info["action_mask"].sum()]


@pytest.mark.filterwarnings("ignore:.*BC takes no env steps")
@pytest.mark.parametrize(
    ("name", "form"), [("PPO", "sequence"), ("DQN", "box"), ("BC", "graph"), ("SAC", "box")]
)
def test_in_the_order_free_form_shuffling_the_items_shuffles_their_scores(name, form):
    env, order = Pick(form, (5, 5)), [3, 0, 4, 1, 2]
    agent = busy(name, env, items="jobs", ordered_items=False)
    fit(agent, env, 18)
    scramble(agent.q_network if name == "DQN" else agent.actor)
    before = scores(agent, *env.reset(seed=0))
    assert np.ptp(before) > 1e-3
    assert scores(agent, *env.shown(env.items[order])) == near(before[order], 1e-3)


def test_by_default_an_items_place_can_matter():
    agent = busy("PPO", env := Pick("box", (5, 5)), items="jobs")
    scramble(agent.actor)
    env.reset(seed=0)
    assert np.ptp(scores(agent, *env.shown(env.items[[0] * 5]))) > 1e-3


@pytest.mark.parametrize("name", ["PPO", pytest.param("DQN", marks=pytest.mark.slow)])
def test_what_is_learned_on_few_items_holds_for_more_in_a_file_and_an_export(name, tmp_path):
    settings = {"items": "jobs", "ordered_items": False, "max_items": 12}
    agent = kerasrl.auto(Pick, 12_000, seed=0, algorithm=getattr(kerasrl, name), **settings)
    agent.fit(Pick, verbose=0)
    agent.save(tmp_path / "a.keras")
    agent.export(tmp_path / "export")
    for policy in (tmp_path / "a.keras", tmp_path / "export"):
        assert kerasrl.evaluate(policy, Pick(counts=(12, 12))).mean > 0.85  # at random, 0.08


ROWS, SET = spaces.Box(0, 1, (6, 3)), spaces.Sequence(ITEM)


@pytest.mark.parametrize(
    ("seen", "actions", "expected"),
    [
        (ROWS, spaces.Discrete(6), (True, 0, 6)),
        (spaces.Dict(a=ITEM, b=ROWS), spaces.MultiDiscrete([2, 7]), ("b", 2, 6)),
        (spaces.Tuple([SET, ITEM]), spaces.Tuple([ITEM, spaces.Discrete(20)]), ("0", 0, 20)),
        (ROWS, spaces.Discrete(9), None),
        (SET, spaces.Discrete(2), None),
        (spaces.Dict(a=ROWS, b=ROWS), spaces.Discrete(6), None),
    ],
)
def test_what_the_spaces_suggest(seen, actions, expected):
    found = items.suggested(padding.of_space(seen, padding.USUAL), Actions(actions))
    assert (found and (found.name, found.first, found.count)) == expected


def test_auto_takes_the_suggestion_unless_it_is_told_not_to():
    assert kerasrl.auto(Pick, 1000).config.items == "jobs"
    assert not kerasrl.auto(Pick, 1000, items=False).config.items
    assert not kerasrl.auto(Pick, 1000, algorithm=kerasrl.Rainbow).config.items
    assert kerasrl.auto(lambda: Pick(most=40), 1000).config.max_items == 40


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"items": "wish"}, "It has 'jobs'"),
        ({"items": "jobs", "recurrent": True}, "cannot be combined with a recurrent cell"),
        ({"items": "jobs", "noisy": True}, "cannot be combined with `noisy`"),
    ],
)
def test_what_is_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        kerasrl.DQN(Pick(), **settings)
