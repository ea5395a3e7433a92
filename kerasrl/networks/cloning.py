"""Copies a user's encoder, for a network that does not share it."""

import inspect

import keras


def clone(encoder: keras.Layer) -> keras.Layer:
    """Its structure, with new weights. No class or function in it need be registered."""
    try:
        return _clone(encoder)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            "Each network needs a copy of `encoder`, and Keras could not make one. Give its "
            f"layers a `get_config`, or set `share_encoder=True`. {error!s:.500}"
        ) from error


def _clone(layer: keras.Layer) -> keras.Layer:
    if isinstance(layer, keras.Sequential | keras.Function):
        return keras.models.clone_model(layer, clone_function=_clone)
    if isinstance(layer, keras.layers.Lambda):  # it has no weights, and its code is no config
        return layer
    own = (value for value in vars(layer).values() if callable(value))  # activations and the like
    named = {k.__name__: k for k in (v if inspect.isfunction(v) else type(v) for v in own)}
    foreign = {name: k for name, k in named.items() if not k.__module__.startswith("keras.")}
    with keras.saving.custom_object_scope(foreign):
        return type(layer).from_config(layer.get_config())
