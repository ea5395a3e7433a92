"""Loads TensorFlow and Keras quietly, and checks that Keras runs on TensorFlow."""

import contextlib
import gc
import os
import sys
import tempfile
from collections.abc import Iterator


def _require_tensorflow(backend: str) -> None:
    if backend != "tensorflow":
        raise ImportError(
            f"kerasrl needs Keras's TensorFlow backend, but the backend is {backend!r}. Set "
            "KERAS_BACKEND=tensorflow before importing keras, and restart a running notebook."
        )


@contextlib.contextmanager
def _stderr_shown_only_on_failure() -> Iterator[None]:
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
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    wants_logs = user_chose_level and os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0"
    quiet = contextlib.nullcontext() if wants_logs else _stderr_shown_only_on_failure()
    with quiet, _without_collections():
        import keras

        _require_tensorflow(keras.backend.backend())


_load()
