"""The flat names of an export's inputs and outputs. Each runtime has its own rules for them."""

import keyword
import re
import unicodedata

import keras

from kerasrl.base.types import Nest, Tensors
from kerasrl.spaces import keys, tree


def of_inputs(wanted: list[str], outputs: list[str], format: str) -> list[str]:
    if format == "onnx":  # where inputs and outputs share one set of names
        return keys.distinct([name.replace(":", "_") for name in wanted], reserved=outputs)
    return keys.distinct([_as_argument(name) for name in wanted], str.lower)


def flat_outputs(outputs: Nest, has_state: bool, format: str) -> Tensors:
    """`outputs` is the action, or with a memory {"action", "state"}."""
    action = tree.pick(outputs, ("action",) * has_state)
    state = "state" if format == "tf_saved_model" else "next_state"
    paths, values = zip(*keras.tree.flatten_with_path(action)[::-1], strict=True)
    names = keys.distinct(["_".join(["action", *map(keys.text, path)]) for path in paths])
    flat = dict(zip(names, values, strict=True))
    if format == "litert":  # whose runner raises at an empty output
        flat = {name: value for name, value in flat.items() if 0 not in value.shape[1:].as_list()}
    # Programs written for the first release read the action `state` as `action_next_state`.
    aliases = {name.replace("state", state): value for name, value in flat.items()}
    return aliases | flat | ({state: tree.pick(outputs, ("state",))} if has_state else {})


def _as_argument(name: str) -> str:
    """TensorFlow needs a name that suits both a Python argument and a node of a graph."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    name = re.sub(r"\W", "_", "".join(c if c.isascii() else f"u{ord(c):04x}" for c in letters))
    return f"arg_{name}" if name.startswith("_") or keyword.iskeyword(name) else name
