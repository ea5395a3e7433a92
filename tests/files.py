"""Checks that an agent's files act as it does."""

import keras
import numpy as np
import tensorflow as tf
from gymnasium.vector.utils import batch_space

from kerasrl.spaces import keys, tree
from tests.agents.elsewhere import act, served
from tests.tiny import assert_same_actions


def batch_of(space, rows=3):
    """Without any text, which an export does not take."""
    leaves = [batch_space(leaf, rows) for _, leaf in tree.leaves(space)]
    for seed, leaf in enumerate(leaves):
        leaf.seed(seed)
    pairs = zip(leaves, tree.leaves(space), strict=True)
    return tree.assemble(space, [many.sample().astype(one.dtype) for many, (_, one) in pairs])


def assert_same(found, expected):
    found, expected = keys.with_text_keys(found), keys.with_text_keys(expected)
    tf.nest.assert_same_structure(found, expected, check_types=False)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-4, rtol=2e-3, strict=True)


def reloaded(agent, folder):
    agent.save(folder / "agent.keras")
    return keras.saving.load_model(folder / "agent.keras")


def exported(agent, folder, /, **options):
    agent.export(folder / "policy", **options)
    return tf.saved_model.load(folder / "policy")


def assert_files_act_alike(agent, folder, seen, rows=None):
    """Its saved file and its export give its own actions. Returns the loaded agent."""
    actions, loaded = act(agent, seen, rows), reloaded(agent, folder)
    assert_same_actions(act(loaded, seen, rows), actions)
    assert_same_actions(served(exported(agent, folder), seen, rows), actions)
    return loaded


def runtime(agent, path):
    """A function from named inputs to named outputs, which runs an export in its own runtime."""
    agent.export(path)
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter  # late: `make test-oldest` has neither

        run = Interpreter(str(path)).get_signature_runner()
        return lambda inputs: run(**inputs)
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))
    loaded = tf.saved_model.load(path)
    return lambda inputs: loaded.signatures["serving_default"](
        **{name: tf.constant(value) for name, value in inputs.items()}
    )
