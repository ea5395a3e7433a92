"""All that a run did to its envs, with a checksum of all that they answered.

If another env gives the same answers to every step, the run would have been the same on it. So a
tape shows whether a run stands, whatever code, data or state the env depends on.
"""

import contextlib
import functools
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasrl.base.types import State
from kerasrl.callbacks.base import Callback, Run
from kerasrl.envs import signals
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.copies import Copies, Step
from kerasrl.envs.adapters.games import GameCopies, Turn
from kerasrl.spaces.columns import Arrays

_READ = ("is_success", signals.FIGURES, signals.RETURN)  # of an episode's last info
_STEPS_PER_CHECK = 256
_WORD = 2**64


class Tape(Callback):
    """It has a segment for each time that envs were opened: to train, to resume and to score."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[State] = []
        self._current: _Recorder | None = None

    def follow(self, copies: Copies, info_keys: Sequence[str] = (), scores: bool = False) -> None:
        self._earlier = self.get_state()["segments"]
        self._current = _Recorder(copies, info_keys, scores)

    @contextlib.contextmanager
    def attached(self, run: Run) -> Iterator[None]:
        self._run = run
        yield
        del self._run

    def on_train_begin(self, logs: object = None) -> None:
        if self._current is None:
            self.follow(self._run.copies)

    def get_state(self) -> State:
        return {"segments": self._earlier + ([self._current.segment()] if self._current else [])}

    def set_state(self, state: State) -> None:
        self._earlier = state["segments"]
        self.follow(self._run.copies)  # before they are brought back to the saved episodes


def first_seed(segment: State) -> int | None:
    return next((given[0] for name, given, _ in segment["calls"] if name == "reset"), None)


def reproduces(segment: State, copies: Copies, info_keys: Sequence[str] = ()) -> bool:
    """Whether these envs answer as the recorded ones did. It stops at the first difference."""
    checksum, actions = _Checksum(copies, info_keys), _Stream(segment["actions"])
    if isinstance(copies, GameCopies):
        opponents.seat(opponents.RANDOM, copies)
        if segment["moves"] is not None:
            copies.opponents = _TapedOpponents(None, _Stream(segment["moves"]), checksum)
    for name, given, expected in segment["calls"]:
        if name == "step":
            for _ in range(given[0]):
                checksum.add(copies.step(actions.read()))
        else:
            checksum.add(getattr(copies, name)(*given))
        if checksum.value != expected:
            return False
    return True


class _Recorder:
    """Stands between a collector and these very copies, whose class decides how a fit goes."""

    def __init__(self, copies: Copies, info_keys: Sequence[str], scores: bool) -> None:
        self._count, self._checksum = copies.count, _Checksum(copies, info_keys)
        self._scores = scores
        self._calls: list[list[Any]] = []  # a method's name, its arguments, and the checksum after
        self._actions, self._is_within = _Stream(), False
        self._moves: _Stream | None = None
        if isinstance(copies, GameCopies) and isinstance(copies.opponents, opponents.Itself):
            self._moves = _Stream()
            copies.opponents = _TapedOpponents(copies.opponents, self._moves, self._checksum)
        for name in ("reset", "step", "play_once", "retrace"):
            setattr(copies, name, functools.partial(self._call, name, getattr(copies, name)))

    def segment(self) -> State:
        return {
            "count": self._count,
            "scores": self._scores,
            "calls": [list(call) for call in self._calls],
            "actions": self._actions.get_state(),
            "moves": self._moves and self._moves.get_state(),
        }

    def _call(self, name: str, method: Callable[..., object], *given: Any) -> object:
        if self._is_within:  # as when `retrace` resets
            return method(*given)
        self._is_within = True
        try:
            result = method(*given)
        finally:
            self._is_within = False
        self._checksum.add(result)
        if name == "step":
            self._actions.write(given[0])
            goes_on = self._calls[-1][0] == "step" and self._calls[-1][1][0] < _STEPS_PER_CHECK
            given = (1 + (self._calls.pop()[1][0] if goes_on else 0),)
        self._calls.append([name, given, self._checksum.value])
        return result


class _Checksum:
    def __init__(self, copies: Copies, info_keys: Sequence[str]) -> None:
        self.value, self._copies = zlib.crc32(copies.task.to_text().encode()), copies
        self._asked = [getattr(name, "key", name) for name in info_keys]

    def add(self, answer: object) -> None:
        """What a method of `Copies` returned."""
        if isinstance(answer, Step):
            self._add_step(answer)
        elif isinstance(answer, dict):
            self._add_arrays(answer)
        elif isinstance(answer, tuple):
            self._add_arrays(answer[0] | {"restarted": np.array(answer[1])})

    def _add_step(self, step: Step) -> None:
        copies, flags = self._copies, {"terminated": step.terminated, "truncated": step.truncated}
        self._add_arrays(step.next_view | flags | {"reward": step.reward})
        if step.view is not step.next_view:
            self._add_arrays(step.view)
        if step.cost is not None:
            self._add_arrays({"cost": step.cost})
        if step.real is not None:
            self._add_arrays({"real": step.real})
        for action in step.executed.values():
            self._add_arrays({"executed": copies.task.actions.encode(action)})
        if step.ended and (copies.reports_success or copies.reports_figures or self._asked):
            infos = (step.means or step.ended).values()
            read = [[info.get(key) for key in (*_READ, *self._asked)] for info in infos]
            self.value = zlib.crc32(repr(read).encode(), self.value)

    def _add_arrays(self, arrays: Arrays) -> None:
        for array in arrays.values():
            self.value = zlib.crc32(array.tobytes(), self.value)


class _Stream:
    """Lists of arrays, which all have the first one's dtypes and shapes."""

    def __init__(self, state: State | None = None) -> None:
        self._layout = state["layout"] if state else None
        self._bytes = io.BytesIO(state["bytes"].tobytes() if state else b"")

    def get_state(self) -> State:
        return {"layout": self._layout, "bytes": np.frombuffer(self._bytes.getvalue(), np.uint8)}

    def write(self, arrays: Sequence[np.ndarray]) -> None:
        self._layout = self._layout or [(each.dtype.str, each.shape) for each in arrays]
        for each, (dtype, _) in zip(arrays, self._layout, strict=True):
            self._bytes.write(np.asarray(each, dtype).tobytes())

    def read(self) -> list[np.ndarray]:
        arrays = [np.empty(shape, dtype) for dtype, shape in self._layout or ()]
        for each in arrays:
            self._bytes.readinto(each.reshape(-1).view(np.uint8).data)
        return arrays


class _TapedOpponents:
    """In self-play the other seats' moves are the learner's doing too, so they are on the tape."""

    learn_too = True

    def __init__(self, own: opponents.Itself | None, moves: _Stream, checksum: _Checksum) -> None:
        """It records the moves of `own`, and without that plays them back."""
        self._own, self._moves, self._checksum = own, moves, checksum

    def draw(self, rng: np.random.Generator) -> int:
        return -1

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        self._checksum.add(turn.view)
        generator = turn.rng.bit_generator  # the next game's seed is drawn from it
        if self._own is not None:
            leaves, state = self._own.move(who, turn), generator.state
            words = [
                *divmod(state["state"]["state"], _WORD),
                state["has_uint32"],
                state["uinteger"],
            ]
            self._moves.write([*leaves, np.array(words, np.uint64)])
            return leaves
        *leaves, saved = self._moves.read()
        (high, low, has_half, half), now = saved.tolist(), dict(generator.state)
        now["state"]["state"] = high * _WORD + low
        generator.state = now | {"has_uint32": has_half, "uinteger": half}
        return [leaf[()] for leaf in leaves]

    def report(self, who: int, score: float) -> None:
        pass
