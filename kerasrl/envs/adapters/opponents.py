"""Who plays the other seats of a game: the learner itself, or something fixed."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from kerasrl.base.types import Nest
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import GameCopies, Turn
from kerasrl.policies.players import RandomPlayer, Trained
from kerasrl.policies.policy import Policy
from kerasrl.policies.runners import Runner
from kerasrl.policies.sources import RANDOM, as_policy
from kerasrl.policies.traced import TracedPolicy
from kerasrl.spaces.task import Task

Opponent: TypeAlias = Trained | Callable[..., Nest] | str | None


class Itself:
    """The learner's current policy, exploring as the learner does."""

    learn_too = True

    def __init__(self, policy: TracedPolicy) -> None:
        self.policy = policy

    def draw(self, rng: np.random.Generator) -> int:
        return -1

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        return self.move_with(self.policy.current("explore", 1), turn)

    def move_with(self, runner: Runner, turn: Turn) -> list[np.ndarray]:
        policy, memory = self.policy, turn.memory
        if not memory:
            memory.update({name: c.zeros(1) for name, c in policy.memory("explore").items()})
        outputs = runner({**turn.view, **memory, **policy.current_scalars()}, turn.rng)
        memory.update({name: outputs[name] for name in memory})
        return [leaf[0] for leaf in policy.leaves(outputs)]

    def report(self, who: int, score: float) -> None:
        pass


class Fixed:
    """Random play, an agent's best actions, or a function of the game's observation."""

    learn_too = False

    def __init__(self, opponent: Opponent, task: Task) -> None:
        self._task, self._policy = task, None  # random play draws from each game's own generator
        if callable(opponent) and not isinstance(opponent, type):
            self._policy = as_policy(opponent, task)
        elif opponent != RANDOM:
            raise TypeError(
                '`opponent` must be "random", an agent, or a function of the observation, but got '
                f"{opponent!r:.100}."
            )

    def draw(self, rng: np.random.Generator) -> int:
        return -1

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        task, policy = self._task, self._policy or RandomPlayer(self._task, turn.rng)
        mask = turn.view[task.mask_name][0].astype(np.int8) if task.mask_source else None
        action = policy.act_from(turn.memory, "state", turn.observation, mask)
        leaves = policy.checks.leaves(task, action)
        if mask is not None and self._policy is not None:
            codes = task.actions.encode(task.nest_action(leaves))[0, -len(mask) :]
            if (codes > mask).any():
                raise ValueError(f"The opponent chose {action!r:.100}, which the mask forbids.")
        return [leaf[()] for leaf in leaves]

    def report(self, who: int, score: float) -> None:
        pass


def seat(opponent: Opponent, copies: Copies) -> None:
    """Gives a game the opponent that a user named, if any."""
    if opponent is None:
        return
    if not isinstance(copies, GameCopies):
        raise ValueError(
            "`opponent` is for a single agent on a turn-based PettingZoo env. Leave it out; in a "
            "multi-agent algorithm, fixed policies go in the `groups` setting."
        )
    copies.opponents = Fixed(opponent, copies.task)


def seat_by_default(copies: Copies, policy: Policy, in_fit: bool) -> None:
    """A learner trains against itself, and is scored against random play."""
    if isinstance(copies, GameCopies) and copies.opponents is None:
        if in_fit:
            assert isinstance(policy, TracedPolicy)
            copies.opponents = Itself(policy)
        else:
            copies.opponents = Fixed(RANDOM, copies.task)
