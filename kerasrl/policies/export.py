"""A policy as a SavedModel, LiteRT or ONNX file that runs without kerasrl."""

import contextlib
import functools
import io
import keyword
import logging
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf

from kerasrl.base import replicas
from kerasrl.base.extras import require
from kerasrl.base.types import Nest, Tensors
from kerasrl.policies.policy import groups_of
from kerasrl.saving import files
from kerasrl.spaces import keys, precision, tree
from kerasrl.spaces.task import Task

FORMATS = ("tf_saved_model", "litert", "onnx")
BY_SUFFIX = {".tflite": "litert", ".onnx": "onnx"}
NEXT_STATE = "next_state"  # the output, in LiteRT and ONNX


Served = tuple[Nest, tf.Tensor | None]  # the action, and any next state


class Serving(NamedTuple):
    """A policy on tensors."""

    served: Callable[..., Served]  # from observation, memory and mask
    inputs: list[Nest]  # the observation's `TensorSpec`s, and then the mask's if it takes one
    state_size: int

    def function(self) -> tuple[Callable[..., Nest], list[Nest]]:
        """A function of just the arguments that an export has, and their signature."""

        def serve(observation: Nest, state: tf.Tensor | None, mask: Nest) -> Nest:
            if state is None:
                return self.served(observation, {}, mask)[0]
            action, state = self.served(observation, {"state": state}, mask)
            return {"action": action, "state": state}

        masks = self.inputs[1:]
        if self.state_size:
            specs = with_state(self.inputs, self.state_size)
            return serve if masks else lambda observation, state: serve(
                observation, state, None
            ), specs
        if masks:
            return lambda observation, mask: serve(observation, None, mask), self.inputs
        return lambda observation: serve(observation, None, None), self.inputs


def with_state(inputs: list[Nest], state_size: int) -> list[Nest]:
    """An export's arguments: the observation, any state, and any mask."""
    first, *masks = inputs
    return [first, *[tf.TensorSpec((None, state_size), name="state")] * bool(state_size), *masks]


def inputs_of(task: Task) -> list[Nest]:
    """`Serving.inputs`, for a policy that plays all of an env and uses its masks."""
    if not task.agents:
        return task.signature()
    ours = {a: group.task.signature(a) for group in groups_of(task) for a in group.agents}
    return [{a: own[i] for a, own in ours.items() if len(own) > i} for i in (0, 1)]


def actions_of(task: Task) -> Nest:
    """The `TensorSpec`s of the actions that such a policy's export gives."""
    if task.agents:
        by_agent = {a: actions_of(group.task) for group in groups_of(task) for a in group.agents}
        return keys.with_text_keys(by_agent)
    specs = [tf.TensorSpec((None, *space.shape), space.dtype) for _, space in task.actions.leaves]
    return keys.with_text_keys(tree.assemble(task.action_space, specs))


def how_to_fit(task: Task) -> str:
    advice = " For one member's export, pass {agent: policy}." * bool(task.agents)
    return f"Use the env and wrappers that it trained with.{advice}"


def write(
    serving: Serving, all_weights: list[keras.Variable], path: files.PathLike, format: str | None
) -> None:
    """Writes a policy with the weights that it reads, and no others, as constants.

    Variables would be freed under `tf.saved_model.load(path).serve(...)` written on one line.
    """
    (serve, arguments), state_size = serving.function(), serving.state_size
    signature = tuple(arguments)
    if format is None:
        if str(path).endswith((".keras", ".h5")):
            raise ValueError(f"An export holds only the policy. To write {path}, use `save`.")
        format = BY_SUFFIX.get(Path(path).suffix.lower(), "tf_saved_model")
    if format not in FORMATS:
        raise ValueError(f"`format` must be one of {FORMATS}, but got {format!r}.")

    @functools.wraps(serve)  # keeps the names of its arguments
    def by_text(*inputs: Nest) -> Nest:
        """A SavedModel holds no keys but strings."""
        return keys.with_text_keys(serve(*keys.with_keys_of(signature, inputs)))

    def nested(flat: Sequence[Nest]) -> Nest:
        return keys.with_text_keys(tf.nest.pack_sequence_as(signature, flat))

    wanted = tf.nest.flatten(signature)
    unnamed = [tf.TensorSpec(spec.shape, spec.dtype) for spec in wanted]
    traced = tf.function(by_text, autograph=False).get_concrete_function(*nested(unnamed))
    weights = [(weight, weight.numpy()) for weight in replicas.read_by(traced, all_weights)]
    outputs = flat_outputs(traced.structured_outputs, bool(state_size), format)
    names = input_names([spec.name for spec in wanted], list(outputs), format)
    specs = [tf.TensorSpec(s.shape, s.dtype, name) for s, name in zip(wanted, names, strict=True)]

    @functools.wraps(serve)
    def frozen(*inputs: Nest) -> Nest:
        with keras.StatelessScope(weights, initialize_variables=False):
            return by_text(*inputs)

    module = tf.Module()
    module.serve = tf.function(frozen, input_signature=nested(specs), autograph=False)
    if state_size:
        module.initial_state = tf.function(
            lambda batch_size: tf.zeros([batch_size, state_size]), [tf.TensorSpec([], tf.int32)]
        )

    def flat(*inputs: tf.Tensor) -> Tensors:
        """Runtimes outside Python take and give flat, named tensors."""
        return flat_outputs(module.serve(*nested(inputs)), bool(state_size), format)

    if format == "tf_saved_model":
        _write_saved_model(module, flat, specs, Path(path).expanduser())
    else:
        _convert(flat, specs, path, format)


def input_names(wanted: list[str], outputs: list[str], format: str) -> list[str]:
    """Each runtime has its own rules for them."""
    if format == "onnx":  # where inputs and outputs share one set of names
        return keys.distinct([name.replace(":", "_") for name in wanted], reserved=outputs)
    return keys.distinct([_as_argument(name) for name in wanted], str.lower)


def flat_outputs(outputs: Nest, has_state: bool, format: str) -> Tensors:
    """`outputs` is the action, or with a memory {"action", "state"}."""
    action = tree.pick(outputs, ("action",) * has_state)
    state = "state" if format == "tf_saved_model" else NEXT_STATE
    paths, values = zip(*keras.tree.flatten_with_path(action)[::-1], strict=True)
    names = keys.distinct(["_".join(["action", *map(keys.text, path)]) for path in paths])
    flat = dict(zip(names, values, strict=True))
    if format == "litert":  # whose runner raises at an empty output
        flat = {name: value for name, value in flat.items() if 0 not in value.shape[1:].as_list()}
    return flat | ({state: tree.pick(outputs, ("state",))} if has_state else {})


def _as_argument(name: str) -> str:
    """TensorFlow needs a name that suits both a Python argument and a node of a graph."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    name = re.sub(r"\W", "_", "".join(c if c.isascii() else f"u{ord(c):04x}" for c in letters))
    return f"arg_{name}" if name.startswith("_") or keyword.iskeyword(name) else name


def _write_saved_model(
    module: tf.Module, flat: Callable[..., Tensors], specs: list[tf.TensorSpec], path: Path
) -> None:
    is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    if not is_free and not _is_saved_model(path):
        raise FileExistsError(
            f"{path} holds something other than a SavedModel, and an export would replace it. "
            "Export to a new directory."
        )
    default = tf.function(flat, input_signature=specs, autograph=False)
    with files.replacing(path) as draft, _quiet():
        tf.saved_model.save(module, str(draft), signatures=default)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The libraries would announce the draft's path, which is gone a moment later."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.INFO))
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _is_saved_model(path: Path) -> bool:
    parts = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
    return (path / "saved_model.pb").is_file() and {p.name for p in path.iterdir()} <= parts


class _FlatPolicy(keras.Model):
    def __init__(self, flat: Callable[..., Tensors]) -> None:
        super().__init__(name="policy", autocast=False)
        self._flat = flat
        self.built = True

    def call(self, inputs: list[tf.Tensor]) -> Tensors:
        return self._flat(*inputs)


def _convert(
    flat: Callable[..., Tensors], specs: list[tf.TensorSpec], path: files.PathLike, format: str
) -> None:
    suffix = ".tflite" if format == "litert" else ".onnx"
    if not str(path).endswith(suffix):
        raise ValueError(f"The path of a {format} export must end in {suffix}: {path}")
    if format == "onnx":
        require("tf2onnx", "onnx")
    with files.replacing(path) as draft, _quiet():
        if format == "litert":
            with precision.without_float64():
                draft.write_bytes(_as_litert(_FlatPolicy(flat), specs))
        else:
            _FlatPolicy(flat).export(str(draft), format, verbose=False, input_signature=[specs])


def _as_litert(policy: keras.Model, specs: list[tf.TensorSpec]) -> bytes:
    """By way of a SavedModel, since Keras 3.13's own converter ignores the signature."""
    with tempfile.TemporaryDirectory() as folder:
        policy.export(folder, verbose=False, input_signature=[specs])
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        return converter.convert()
