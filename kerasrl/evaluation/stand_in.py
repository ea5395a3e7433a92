"""Lets the collector step a `Player` as it does an agent's policy."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from kerasrl.base.types import Mode, Nest
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.info import is_for_a_team
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.envs.copies import TeamCopies, as_parallel
from kerasrl.multiagent.envs.grouping import first_reset
from kerasrl.multiagent.task import TeamTask
from kerasrl.policies.players import ActionChecks, Player
from kerasrl.policies.traced import TracedPolicy
from kerasrl.spaces import padding, tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Task


def adapt(envs: list[opening.Env], num_envs: int | None, expected: opening.Expected) -> Copies:
    """For a single agent or a team, whichever the env is for."""
    if not is_for_a_team(envs[0]):
        copies = opening.as_copies(envs, num_envs, expected)
        _keep_precision(copies.task)
        return copies
    envs = [as_parallel(env) for env in envs]
    reset = first_reset(envs[0], TeamConfig(), expected)
    assert isinstance(reset.task, TeamTask)
    for group in reset.task.groups:
        _keep_precision(group.task)
    return TeamCopies(envs, reset, expected.masks, None)


def _keep_precision(task: Task) -> None:
    """A network takes float32, but a function is given what the env's space says."""
    task.leaves = [
        dataclasses.replace(leaf, column=dataclasses.replace(leaf.column, dtype=leaf.space.dtype))
        for leaf in task.leaves
    ]


class StandIn:
    """The part of `TracedPolicy` that a collector uses. It is its own runner."""

    scalars = staticmethod(TracedPolicy.scalars)

    def __init__(self, player: Player, task: Task, agents: Iterable[Hashable] = ()) -> None:
        self._player, self._task, self._agents = player, task, {str(a): a for a in agents}
        self._checks = ActionChecks()

    def memory(self, mode: Mode) -> dict[str, Column]:
        return {"state": Column((self._player.state_size,), np.dtype(np.float32))}

    def runner(self, mode: Mode, rows: int | None) -> "StandIn":
        return self

    def leaves(self, outputs: Arrays) -> list[np.ndarray]:
        return [array for name, array in outputs.items() if name.startswith("env/")]

    def __call__(self, view: Arrays, rng: np.random.Generator) -> Arrays:
        act = self._as_team if self._task.agents else self._alone
        actions, states = zip(*(act(view, row) for row in range(len(view["state"]))), strict=True)
        outputs = {f"env/{i}": np.stack(leaf) for i, leaf in enumerate(zip(*actions, strict=True))}
        flat = np.zeros((len(states), self._task.action_size), np.float32)  # a team's is not kept
        if not self._task.agents:
            flat = self._task.actions.encode(self._task.nest_action(self.leaves(outputs)))
        return outputs | {"action": flat, "state": np.stack(states)}

    def on_view(self, view: Arrays) -> list[np.ndarray]:
        """The leaves of the actions, each row as at an episode's start."""
        state = self.memory("best")["state"].zeros(len(next(iter(view.values()))))
        return self.leaves(self(view | {"state": state}, np.random.default_rng(0)))

    def _alone(self, view: Arrays, row: int) -> tuple[list[np.ndarray], np.ndarray]:
        action, state = self._player.choose(*_seen(self._task, view, row), view["state"][row])
        return self._checks.leaves(self._task, action), state

    def _as_team(self, view: Arrays, row: int) -> tuple[list[np.ndarray], np.ndarray]:
        task, observations, masks = self._task, {}, dict[Hashable, Nest]()
        assert isinstance(task, TeamTask)
        present = [a for a, here in zip(task.agents, view["present"][row], strict=True) if here]
        for name in present:
            (group, member), agent = task.places[name], self._agents[name]
            observations[agent], mask = _seen(group.task, view, (row, member))
            masks |= {} if mask is None else {agent: mask}
        given, state = self._player.choose(observations, masks, view["state"][row])
        actions = {str(a): each for a, each in given.items()} if isinstance(given, Mapping) else {}
        if not actions.keys() >= set(present):
            raise ValueError(
                f"A team's policy returns {{agent: action}} for {present}, but this one returned "
                f"{given!r:.100}. For a function of one member's observation, pass "
                "{agent or group: function}."
            )
        leaves: list[np.ndarray] = []
        for group in task.groups:
            idle = [np.zeros(space.shape, space.dtype) for _, space in group.task.actions.leaves]
            each = [
                self._checks.leaves(group.task, actions[a]) if a in present else idle
                for a in group.agents
            ]
            leaves += map(np.stack, zip(*each, strict=True))
        return leaves, state


def _seen(task: Task, view: Arrays, at: int | tuple[int, int]) -> tuple[Nest, Nest]:
    """The observation as the env gave it, and any mask as `Space.sample` takes one."""
    leaves = (view[leaf.name][at].copy() for leaf in task.leaves)
    mask = view[task.mask_name][at].astype(np.int8) if task.mask_source else None
    return padding.stripped(
        task.observation_space, tree.assemble(task.observation_space, leaves)
    ), mask
