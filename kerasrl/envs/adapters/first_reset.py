"""Learns an env's task without costing it an episode. Only a reset shows if `info` has masks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from gymnasium import Space

from kerasrl.spaces import padding
from kerasrl.spaces.task import MASK_KEY, Task, mask_source

Result: TypeAlias = tuple[Any, Any]  # of a reset


@dataclasses.dataclass(frozen=True)
class Expected:
    """What the agent knows as it opens an env."""

    masks: bool  # its `action_masks` setting
    task: Task | None = None  # once it is built
    seed: int | None = None  # of the first episode, if one is to be played
    limits: padding.Limits = padding.USUAL

    def asks_for_masks(self, observation_space: Space, action_space: Space) -> bool:
        """Whether to call an env's `action_masks` method, if it has one."""
        return (
            mask_source(observation_space, action_space, lambda: [MASK_KEY], self.masks) == "info"
        )


class FirstReset:
    """The `reset` of the first copy, or of a whole vector env.

    A new agent resets it early, with the seed of the first episode, which then starts from that
    result. For a built agent, the task is `assumed`, and checked when the first episode starts.
    """

    def __init__(
        self,
        reset: Callable[[int | None], Result],
        describe: Callable[[Callable[[], Result]], Task],
        expected: Expected,
        assumed: Result,
    ) -> None:
        """`describe` calls its argument only if it needs the result of a reset."""
        self._reset, self._describe, self._unchecked = reset, describe, expected.task
        self._early: dict[int | None, Result] = {}  # by seed

        @functools.cache
        def shown() -> Result:
            if expected.task is not None:
                return assumed
            return self._early.setdefault(expected.seed, reset(expected.seed))

        self.task = describe(shown)

    def __call__(self, seed: int | None) -> Result:
        result = self._early.get(seed) or self._reset(seed)
        self._early.clear()
        if self._unchecked is not None:
            self._unchecked.require_same(self._describe(lambda: result))
            self._unchecked = None
        return result


def assumed_info(task: Task | None) -> dict[str, None]:
    return {MASK_KEY: None} if task is not None and task.mask_source == "info" else {}


def for_one_agent(
    reset: Callable[[int | None], Result], spaces: tuple[Any, Any], expected: Expected
) -> FirstReset:
    spaces = padding.of_space(spaces[0], expected.limits), spaces[1]

    def describe(shown: Callable[[], Result]) -> Task:
        return Task.detect(*spaces, lambda: shown()[1], expected.masks)

    return FirstReset(reset, describe, expected, (None, assumed_info(expected.task)))
