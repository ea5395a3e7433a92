"""Checks that an agent's files act as it does."""

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.vector.utils import batch_space

from kerasrl.spaces import keys, tree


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


def exported(agent, folder, **options):
    agent.export(folder / "policy", **options)
    return tf.saved_model.load(folder / "policy")


def run_flat(agent, path, inputs):
    """The outputs of an export by name, in its own runtime."""
    agent.export(path)
    if path.suffix == ".tflite":
        return Interpreter(str(path)).get_signature_runner()(**inputs)
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))
    loaded = tf.saved_model.load(path)
    return loaded.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
