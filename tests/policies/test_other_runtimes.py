"""LiteRT and ONNX exports, run in their own runtimes."""

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.options import FrameStack
from tests.cases import observations, toy
from tests.files import runtime
from tests.tiny import busy, fit

POLICIES = {
    "vector": ("SAC", None, {}),
    "image": ("DDPG", spaces.Box(0, 255, (2, 12, 12), np.uint8), {}),
    "stacked": ("PPO", None, {"recurrent": FrameStack(first=True)}),
    "recurrent": ("PPO", None, {"recurrent": True}),
    "choice": ("DQN", None, {}),
}


@pytest.fixture(scope="module", params=POLICIES)
def trained(request):
    name, space, settings = POLICIES[request.param]
    agent, env = busy(name, **settings), toy(name, space)
    fit(agent, env, 16)
    return agent, env


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_the_runtime_gives_the_agents_actions(trained, suffix, tmp_path):
    agent, env = trained
    run = runtime(agent, tmp_path / f"policy.{suffix}")
    for rows in (1, 7):
        inputs = {"observation": observations(env, rows)}
        if agent.state_size:
            _, inputs["state"] = agent.act(inputs["observation"], agent.initial_state(rows))
            expected = dict(zip(("action", "next_state"), agent.act(*inputs.values()), strict=True))
        else:
            expected = {"action": agent.act(inputs["observation"])}
        found = run(inputs)
        assert set(found) == set(expected)
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5, strict=True)


def test_a_wrong_format_or_suffix_is_explained(trained, tmp_path):
    with pytest.raises(ValueError, match="litert"):
        trained[0].export(tmp_path / "policy", format="tflite")
    with pytest.raises(ValueError, match="must end in .onnx"):
        trained[0].export(tmp_path / "policy", format="onnx")
    with pytest.raises(ValueError, match="use `save`"):
        trained[0].export(tmp_path / "agent.keras")
