"""A digest of objects and code that is the same after a restart, as a pickle is not."""

import contextlib
import dis
import functools
import hashlib
import inspect
import pickle
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterator

import keras
import numpy as np
from gymnasium import Space

from kerasrl.agent import Agent
from kerasrl.saving import identity

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PLAIN = (type(None), bool, int, float, complex, str, range, np.generic, np.dtype)
# Use changes these, and a run seeds its own.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_BOOKKEEPING = ("_abc_impl", "__slotnames__", "__doc__", "__firstlineno__", "__annotations__")


def fingerprint(value: object) -> str:
    """Follows the user's own code into what it refers to. A library's counts by name alone."""
    digest, seen, pending = hashlib.sha256(), dict[int, tuple[int, object]](), [value]
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            digest.update(ascii(value).encode())
        elif isinstance(value, bytes):
            digest.update(value)
        elif id(value) in seen and not isinstance(value, tuple | frozenset):
            digest.update(b"#%d" % seen[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset):  # Python shares equal ones as it likes
                seen[id(value)] = len(seen), value  # held, so that its id is not used again
            parts = list(_parts(value))
            digest.update(f"{type(value).__name__}:{len(parts)}".encode())
            pending += parts
        digest.update(b",")
    return digest.hexdigest()[:16]


def _parts(value: object) -> Iterator[object]:
    if type(value) is list or type(value) is tuple:  # a subclass may hold more
        yield from value
    elif type(value) is dict or type(value) is types.MappingProxyType:
        yield from value.items()
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest())
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.FunctionType):
        yield from _of_function(value)
    elif isinstance(value, type):
        yield value.__qualname__
        if _is_users(value.__module__):
            yield value.__bases__
            yield from sorted(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)
    elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
        yield from (getattr(value, name, None) for name in ("fget", "func", "__func__"))
    elif isinstance(value, Space):
        yield {name: part for name, part in vars(value).items() if name != "_np_random"}
    elif isinstance(value, Agent) and not value.built:
        yield from _reduced(value)
    elif isinstance(value, keras.Layer | keras.Optimizer):  # their pickles hold the time of day
        config = identity.essential(keras.saving.serialize_keras_object(value))
        yield from (type(value), config, [weight.numpy() for weight in value.variables])
    elif not isinstance(value, _GENERATORS):
        yield from _reduced(value)


def _of_function(function: types.FunctionType) -> Iterator[object]:
    yield function.__qualname__
    if _is_users(function.__module__):
        steps, known = _instructions(function.__code__), function.__globals__
        names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used = {name: known[name] for name in names if name in known}
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, used)
        attributes = [step.argval for step in steps if step.opcode in dis.hasname]
        for module in filter(inspect.ismodule, used.values()):
            if _is_users(module.__name__):
                yield {name: vars(module)[name] for name in attributes if name in vars(module)}
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    inner = filter(inspect.iscode, code.co_consts)
    return [*dis.get_instructions(code), *(step for each in inner for step in _instructions(each))]


def _reduced(value: object) -> Iterator[object]:
    """What pickle would keep. Of a lock or an open file, that is nothing."""
    try:
        reduced = value.__reduce_ex__(4)
    except (TypeError, pickle.PicklingError):
        return
    if isinstance(reduced, str):
        yield from (reduced, getattr(value, "__wrapped__", None))
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _is_users(module: str | None) -> bool:
    name = module or "__main__"
    if name.partition(".")[0] in ("kerasrl", *sys.stdlib_module_names):
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or not (path and path.startswith(_INSTALLED))
