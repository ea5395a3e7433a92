"""An op on a variable runs where the variable is, so it needs a GPU kernel. Others can move."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_callbacks

import kerasrl
from kerasrl.callbacks import Checkpoint
from tests.marks import slow_except
from tests.tiny import busy, fit
from tests.toys import envs, tensor
from tests.toys.teams import Toy

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="it lists no GPU kernel")
CASES = {
    "tensor env": ("DQN", tensor.Doors(), {"n_step": 3, "prioritized": True}),
    "tensor env, on policy": ("PPO", tensor.Counter(), {}),
    "tensor env, continuous": ("SAC", tensor.Drift(), {"normalize_observations": True}),
    "tensor env, through the host": ("DQN", tensor.Counter(), {"recurrent": True}),
    "images": ("Rainbow", envs.Pictures, {}),
    "curiosity": ("PPO", envs.Counter, {"curiosity": kerasrl.options.RND()}),
    "hindsight": ("DQN", kerasrl.envs.BitFlipping, {"hindsight": True}),
    "TD7": ("TD7", envs.Drift, {}),
    "team": ("MADDPG", Toy, {}),
    "team, on policy": ("MAPPO", Toy, {}),
}


def has_gpu_kernel(kind, types):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            types[each.name] in each.allowed_values.list.type
            for each in kernel.constraint
            if each.name in types
        )
        for kernel in kernels.get_registered_kernels_for_op(kind).kernel
    )


@pytest.fixture
def on_variables():
    """The ops on variables, eager or traced, with their types."""
    used = set()

    def note(kind, inputs, attributes, outputs, op_name=None, graph=None):
        kind = tf.compat.as_str(kind)
        is_call = kind.startswith("__")  # of a function, whose ops were noted as it was traced
        if not is_call and any(getattr(each, "dtype", None) == tf.resource for each in inputs):
            pairs = zip(attributes[::2], attributes[1::2], strict=True)
            types = [(n, x) for n, x in pairs if n in ("T", "dtype", "Tindices")]
            types = [(n, getattr(x, "type", x)) for n, x in types if not isinstance(x, list)]
            used.add((kind, tuple((n, tf.as_dtype(x).as_datatype_enum) for n, x in types if x)))

    op_callbacks.add_op_callback(note)
    yield used
    op_callbacks.remove_op_callback(note)


@pytest.mark.parametrize("case", slow_except(CASES, ["tensor env"]))
def test_each_op_on_a_variable_has_a_gpu_kernel(case, on_variables, tmp_path):
    name, env, settings = CASES[case]
    agent = busy(name, **settings)
    fit(agent, env, 20, Checkpoint(tmp_path))
    fit(agent, env, 4)
    fit(busy(name, **settings), env, 24, Checkpoint(tmp_path))
    agent.save(tmp_path / "agent.keras")
    loaded = kerasrl.load(tmp_path / "agent.keras")
    loaded.evaluate(env, 1)
    if not (loaded.task.mask_source or loaded.state_size):
        loaded.act(Toy().reset()[0] if env is Toy else loaded.task.observation_space.sample())
    lacking = [each for each in on_variables if not has_gpu_kernel(each[0], dict(each[1]))]
    assert len(on_variables) > 3 and lacking == []
