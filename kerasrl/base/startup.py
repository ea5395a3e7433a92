"""Loads TensorFlow and Keras quietly, and checks that Keras runs on TensorFlow."""

import contextlib
import gc
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator

GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"  # or TensorFlow takes nearly all of a GPU's memory
chose_growth = GROWTH not in os.environ
_UNUSABLE_GPU = re.compile(rb".*(?:GPU librar|registering GPU).*\n?")


def _require_tensorflow(backend: str) -> None:
    if backend != "tensorflow":
        raise ImportError(
            f"kerasrl needs Keras's TensorFlow backend, but the backend is {backend!r}. Set "
            "KERAS_BACKEND=tensorflow before importing keras, and restart a running notebook."
        )


@contextlib.contextmanager
def _without_banner() -> Iterator[None]:
    """TensorFlow's C++ code prints a banner before it reads its log level."""
    try:
        original = os.dup(2)
    except OSError:  # a process without stderr
        yield
        return
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        else:
            held.seek(0)
            os.write(original, b"".join(_UNUSABLE_GPU.findall(held.read())))
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """The import makes many lasting objects, which Python would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # which makes them the oldest generation, unsearched
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


def _load() -> None:
    if "keras" not in sys.modules:
        _require_tensorflow(os.environ.setdefault("KERAS_BACKEND", "tensorflow") or "tensorflow")
    user_chose_level = "TF_CPP_MIN_LOG_LEVEL" in os.environ and "tensorflow" not in sys.modules
    # With a GPU, TensorFlow's warnings matter. Without one, they only say that it is missing.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if shutil.which("nvidia-smi") else "3")
    os.environ.setdefault(GROWTH, "true")
    wants_logs = user_chose_level and os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0"
    quiet = contextlib.nullcontext() if wants_logs else _without_banner()
    with quiet, _without_collections():
        import keras

        _require_tensorflow(keras.backend.backend())


_load()
