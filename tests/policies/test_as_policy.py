"""Each holder of a policy has its own rule for masks, and a batch is what its rows would give."""

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.policies.sources import as_policy
from kerasrl.rollouts.playing import on_views
from kerasrl.spaces.task import Task

TASK = Task(spaces.Box(-1, 1, (2,)), spaces.Discrete(3), "info")


@pytest.mark.parametrize(
    ("rule", "expected"), [("named", [1, 0, 0]), ("accepted", [1, 1, 0]), ("never", [0, 0, 0])]
)
def test_the_rule_says_which_functions_get_the_mask(rule, expected):
    functions = [
        lambda _, mask=None: int(mask is not None),
        lambda _, **options: len(options),
        lambda _: 0,
    ]
    policies = [as_policy(function, TASK, masks=rule) for function in functions]
    assert [p.act_one(np.zeros(2), np.ones(3, np.int8), None)[0] for p in policies] == expected


def test_an_agent_and_its_files_act_alike_on_a_batch_and_on_its_rows(tmp_path):
    agent = kerasrl.DDPG("Pendulum-v1", hidden_units=(4,), seed=0)
    agent.save(tmp_path / "agent.keras")
    agent.export(tmp_path / "export")
    seen = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    expected = agent.act(seen)
    for source in (agent, tmp_path / "agent.keras", tmp_path / "export", lambda x: agent.act(x)):
        policy = as_policy(source, agent.task)
        (batch,) = on_views(policy, policy.progress, "best")({"observation": seen})
        rows = [policy.act_one(row, None, None)[0] for row in seen]
        np.testing.assert_allclose([batch, rows], [expected] * 2, rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match="was built for"):
        as_policy(agent, TASK)
