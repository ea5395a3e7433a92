"""Moves a fit's env copies into subprocesses, once those have shown that they are the same env."""

import contextlib
import pickle
import warnings
import zlib
from collections.abc import Iterator

import numpy as np

from kerasrl.base.types import Nest
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.copies import Copies, PlainCopies
from kerasrl.envs.simulators.subprocesses import as_set_here
from kerasrl.policies.players import RandomPlayer
from kerasrl.rollouts.playing import Trial, play
from kerasrl.spaces.columns import Arrays
from kerasrl.training.learner import Trainee

_STEPS_COMPARED = 30


@contextlib.contextmanager
def opened_apart(
    trainee: Trainee, env: opening.Source, num_envs: int | None, seed: int
) -> Iterator[Copies]:
    """As `trainee.open`, to which it falls back with a warning."""
    with contextlib.ExitStack() as stack:
        try:
            copies = _checked(trainee, env, num_envs or 1, stack)
        except Exception as error:
            stack.close()
            copies = stack.enter_context(trainee.open(env, num_envs, seed))  # if the env is sound
            warnings.warn(
                f"The parallel envs stay in this process, not in subprocesses: {error}",
                stacklevel=6,
            )
        yield copies


def _checked(
    trainee: Trainee, env: opening.Source, count: int, stack: contextlib.ExitStack
) -> Copies:
    if opening.is_instance(env) or not (isinstance(env, str) or callable(env)):
        raise TypeError("parallel envs are made only from an id or a function.")
    with trainee.open(env) as here:
        if not isinstance(here, PlainCopies):
            raise TypeError("`subprocesses` is only for a single agent's `gymnasium.Env`.")
        expected = _first_steps(here)
    vector = stack.enter_context(contextlib.closing(as_set_here(env, count)))
    copies = stack.enter_context(trainee.open(vector))
    found = _first_steps(copies)
    if not all(np.array_equal(found[name], rows) for name, rows in expected.items()):
        raise ValueError(
            "with the same seed and actions, the env gave different results there. Either it is "
            "not deterministic given its seed, or the script has changed an installed module."
        )
    return copies


def _first_steps(copies: Copies) -> Arrays:
    trial = Trial(1, seed=0, step_cap=_STEPS_COMPARED, warns_of_cap=False)
    player = _Repeatable(copies.task, np.random.default_rng(0))
    return play(player, copies, trial, keep_rows=True)[0].rows


class _Repeatable(RandomPlayer):
    """Its draws follow from the observation, and so not from the number of copies."""

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        self._rng = np.random.default_rng(zlib.crc32(pickle.dumps(observation)))
        return super().act_one(observation, mask, state)
