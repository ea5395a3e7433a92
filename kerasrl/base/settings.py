"""Typed, checked and documented settings, each declared once."""

import collections
import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import types
import typing
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, Self, dataclass_transform

import keras
import numpy as np


def setting(
    default: Any,
    doc: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    needs: Literal["choices", "values", "mixed"] | None = None,
    shapes: bool = False,
    meaning: bool = False,
    hidden: bool = False,
) -> Any:
    """Declares a field of a `Settings` class. `low` and `high` are inclusive, `above` is not.

    `needs` says that it acts only on discrete actions, on continuous actions, or on a mix.

    `shapes` says that it decides which weights there are, and `meaning` that the same weights would
    act differently under another value. `load_weights` takes both kinds from the file, unless they
    were given. A `hidden` setting is stored like any other, but is not for users.
    """
    limits = {"low": low, "above": above, "high": high}
    marks = {"needs": needs, "shapes": shapes, "meaning": meaning, "hidden": hidden}
    more: dict[str, Any] = {"kw_only": True, "repr": False} if hidden else {}
    return dataclasses.field(default=default, metadata={"doc": doc} | limits | marks, **more)


def register(cls: type) -> None:
    """Lets `keras.saving.load_model` find `cls`, in safe mode."""
    package = "kerasrl" if cls.__module__.startswith("kerasrl.") else "Custom"
    name = cls.__qualname__.split(">.")[-1]
    other = keras.saving.get_registered_object(f"{package}>{name}") or cls
    if package == "kerasrl" and other.__module__ != cls.__module__:  # files hold the name alone
        raise TypeError(f"{other.__module__} already has a class {name}. Choose another name.")
    keras.saving.register_keras_serializable(package, name)(cls)


def refuse_unknown(given: Iterable[str], known: Iterable[str], owner: str, kind: str) -> None:
    """Raises for the first name that is not known, and suggests the closest."""
    known = list(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(_OTHER_NAMES.get(name, str(name)), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(known)}."
            if name == "policy_kwargs" and "hidden_units" in known:
                hint = _POLICY_KWARGS
            raise TypeError(f"{owner} has no {kind} {name!r}. {hint}")


def warn_unused(name: str, why: str) -> None:
    warnings.warn(f"`{name}` has no effect here: {why}. Leave it out.", stacklevel=2)


def whole_number(value: Any, name: str, low: int = 1) -> int:
    """Checks a count. `1e5` is accepted as 100000."""
    count = _coerce(value, int)
    if count is _MISMATCH or count < low:
        raise ValueError(f"`{name}` must be a whole number of at least {low}, but got {value!r}.")
    return count


def positive_number(value: object, name: str) -> float:
    number = _coerce(value, float)
    if number is _MISMATCH or not 0 < number < math.inf:
        raise ValueError(f"`{name}` must be a number above 0, but got {value!r}.")
    return number


# What other libraries call our settings.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "n_steps": "rollout_steps",
    "net_arch": "hidden_units",
    "action_noise": "exploration",
    "discount": "gamma",
}
_POLICY_KWARGS = (
    "Pass each as its own keyword argument: `hidden_units` for `net_arch`, `activation` for "
    "`activation_fn`, and `encoder` for `features_extractor_class`."
)
_MISMATCH: Any = object()


@dataclass_transform(frozen_default=True)
class Settings:
    """Subclasses become frozen dataclasses that check their values and save with an agent.

    A subclass changes a default by declaring the field again; its doc and range carry over.
    """

    keyword_only: ClassVar[bool] = False
    given: ClassVar[tuple[str, ...]]  # on each object: the fields that were not left out

    def __init_subclass__(cls) -> None:
        _keep_nearest_defaults(cls)
        dataclasses.dataclass(frozen=True, kw_only=cls.keyword_only)(cls)
        setattr(cls, "__signature__", cls.signature())  # noqa: B010
        register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        refuse_unknown(kwargs, cls.defaults(), cls.__qualname__.split(".")[0], "setting")
        self, in_order = super().__new__(cls), list(cls.docs()) if args else []
        object.__setattr__(self, "given", tuple(sorted([*in_order[: len(args)], *kwargs])))
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unless a pickle says which fields were given, all of them were."""
        vars(self).update({"given": tuple(sorted(state))} | state)

    def __post_init__(self) -> None:
        kind: Any = type(self)
        for name, annotation in _annotations(kind).items():
            given = getattr(self, name)
            value = _coerce(given, annotation)
            if value is _MISMATCH:
                raise TypeError(f"`{name}` must be {_describe(annotation)}, but got {given!r}.")
            _check_range(name, value, _metadata(type(self), name))
            object.__setattr__(self, name, value)
        self.check()

    def check(self) -> None:
        """Override to refuse combinations of values."""

    def unused(self) -> Iterator[tuple[str, str]]:
        """Override to yield (why, "name name ...") for settings that the others make idle."""
        return iter(())

    def numbers(self) -> Iterable[float]:
        """The values that this object stands for, where it is given in place of a number."""
        return ()

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in dataclasses.fields(cls)}  # type: ignore[arg-type]

    @classmethod
    def signature(cls) -> inspect.Signature:
        empty, kinds, shown = inspect.Parameter.empty, inspect.Parameter, cls.docs()
        kind = kinds.KEYWORD_ONLY if cls.keyword_only else kinds.POSITIONAL_OR_KEYWORD
        return inspect.Signature(
            [
                inspect.Parameter(name, kind, default=empty if d is dataclasses.MISSING else d)
                for name, d in cls.defaults().items()
                if name in shown
            ]
        )

    @classmethod
    def docs(cls) -> dict[str, str]:
        """Of the settings that users may give."""
        found = ((name, _metadata(cls, name)) for name in cls.defaults())
        return {name: said.get("doc", "") for name, said in found if not said.get("hidden")}

    @classmethod
    def marked(cls, *marks: str) -> dict[str, Any]:
        """The settings that were declared with any of these arguments, and the value of that."""
        found = ((name, _metadata(cls, name)) for name in cls.defaults())
        return {name: said[mark] for name, said in found for mark in marks if said.get(mark)}

    @classmethod
    def declarer(cls, name: str) -> type:
        """The class that its default comes from."""
        return next((base for base in cls.__mro__ if name in vars(base).get("_declared", ())), cls)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.defaults()}

    def given_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.given}

    def chosen(self) -> dict[str, Any]:
        """The values that were given, and differ from the defaults."""
        defaults = self.defaults()
        return {k: v for k, v in self.values().items() if k in self.given and v != defaults[k]}

    def changed(self, values: Mapping[str, object], given: Iterable[str] | None = None) -> Self:
        """A copy with these values. The same fields count as given, or else those in `given`."""
        copy = type(self).__new__(type(self))
        object.__setattr__(copy, "given", tuple(sorted(self.given if given is None else given)))
        copy.__init__(**self.values() | dict(values))  # type: ignore[misc]
        return copy

    def filled(self, *sources: Mapping[str, object]) -> Self:
        """A copy in which each field that was left out has the first value that a source offers."""
        offered = collections.ChainMap(*map(dict, sources))
        return self.changed({k: v for k, v in offered.items() if k not in self.given})

    def get_config(self) -> dict[str, Any]:
        return {name: self.write(name) for name in self.defaults()}

    def write(self, name: str) -> Any:
        return keras.saving.serialize_keras_object(getattr(self, name))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: cls.read(name, stored) for name, stored in config.items()})

    @classmethod
    def read(cls, name: str, stored: Any) -> Any:
        """One setting, from what `write` made of it."""
        return keras.saving.deserialize_keras_object(stored)


def _keep_nearest_defaults(cls: type) -> None:
    """Dataclasses let the first base's inherited default hide one that a later base changed."""
    declared = inspect.get_annotations(cls)
    setattr(cls, "_declared", dict(declared))  # noqa: B010
    if len(cls.__bases__) > 1:
        for base in cls.__mro__[1:]:
            for name, annotation in vars(base).get("_declared", {}).items():
                if name not in declared:
                    declared[name] = annotation
        cls.__annotations__ = declared


@functools.cache
def _annotations(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {name: hints[name] for name in cls.defaults()}


def _metadata(cls: type, name: str) -> Mapping[str, Any]:
    for base in cls.__mro__:
        field = getattr(base, "__dataclass_fields__", {}).get(name)
        if field is not None and field.metadata:
            return field.metadata
    return {}


def _coerce(value: Any, annotation: Any) -> Any:
    """Returns `value` as the plain Python form of `annotation`, or `_MISMATCH`."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin in (types.UnionType, typing.Union):
        if value is True and args[0] is bool and hasattr(args[1], "defaults"):
            return args[1]()  # `recurrent=True` is stored as all that it stands for
        options = (_coerce(value, option) for option in args)
        return next((option for option in options if option is not _MISMATCH), _MISMATCH)
    if origin is Literal:
        return value if isinstance(value, str) and value in args else _MISMATCH
    if origin is tuple:
        if not isinstance(value, list | tuple | np.ndarray):
            return _MISMATCH
        items = tuple(_coerce(item, args[0]) for item in value)
        fits = args[-1] is ... or len(items) == len(args)
        return items if fits and all(item is not _MISMATCH for item in items) else _MISMATCH
    if annotation in (int, float):
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return _MISMATCH
        return (
            annotation(value) if math.isfinite(value) and annotation(value) == value else _MISMATCH
        )
    return value if isinstance(value, origin or annotation) else _MISMATCH


def _describe(annotation: Any) -> str:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union, Literal):
        return " or ".join(repr(a) if isinstance(a, str) else _describe(a) for a in args)
    if origin is tuple:
        return f"a tuple{'' if args[-1] is ... else f' of {len(args)}'}, each {_describe(args[0])}"
    words = {int: "a whole number", float: "a finite number", bool: "a bool", type(None): "None"}
    return words.get(annotation) or f"a {(origin or annotation).__name__}"


def _check_range(name: str, value: Any, limits: Mapping[str, Any]) -> None:
    if isinstance(value, tuple | Settings):
        for item in value if isinstance(value, tuple) else value.numbers():
            _check_range(name, item, limits)
    elif isinstance(value, int | float):
        low, above, high = (limits.get(key) for key in ("low", "above", "high"))
        if (
            (low is not None and value < low)
            or (above is not None and value <= above)
            or (high is not None and value > high)
        ):
            rules = {"at least": low, "above": above, "at most": high}
            wanted = " and ".join(f"{k} {v}" for k, v in rules.items() if v is not None)
            raise ValueError(f"`{name}` must be {wanted}, but got {value}.")
