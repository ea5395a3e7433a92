"""PettingZoo parallel envs as `Copies`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrl.base.extras import require
from kerasrl.envs import signals
from kerasrl.envs.adapters.copies import EnvList, Step
from kerasrl.envs.adapters.first_reset import FirstReset
from kerasrl.envs.adapters.info import has_space_per_agent, is_parallelizable
from kerasrl.envs.adapters.mask_method import MasksOfTeam, method_of, with_masks
from kerasrl.envs.adapters.reading import Reader, as_number, one_number
from kerasrl.envs.adapters.snapshots import snapshot
from kerasrl.multiagent.envs.tuples import TupleTeam
from kerasrl.multiagent.fixed import FixedPolicy
from kerasrl.multiagent.task import Group, TeamTask
from kerasrl.spaces.columns import Arrays, Leaf, check_values


def as_parallel(env: Any, masks: bool = True) -> Any:
    """With `masks`, its infos have what an `action_masks` method returns."""
    if isinstance(env, TupleTeam | MasksOfTeam):
        return env
    if has_space_per_agent(env):
        return TupleTeam(with_masks(env) if masks else env)
    parallel, method = _of_pettingzoo(env), method_of(env)
    return MasksOfTeam(parallel, method) if masks and method else parallel


def _of_pettingzoo(env: Any) -> Any:
    pettingzoo = require("pettingzoo", "multiagent")
    if isinstance(env, pettingzoo.ParallelEnv):
        return env
    if not isinstance(env, pettingzoo.AECEnv):
        raise TypeError(
            f"A multi-agent algorithm needs a PettingZoo env, but got {type(env).__name__}. For a "
            "Gymnasium env with one reward, use a single agent such as kerasrl.PPO. If it has a "
            "reward for each agent, give it a Tuple of observation spaces and one of action spaces."
        )
    if not is_parallelizable(env):
        raise ValueError(
            "This env is turn-based: each move changes what the next player sees, so PettingZoo "
            "cannot convert it, and a team's agents act at once. Give it to a single agent, such "
            "as kerasrl.PPO, which learns by self-play."
        )
    return pettingzoo.utils.aec_to_parallel(env)


def reset_parallel(env: Any, seed: int | None = None) -> tuple[Any, Any]:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(
            "This env follows an old PettingZoo interface. Make its `reset(seed=, options=)` "
            "return (observations, infos)."
        )
    return result


class _Seat(NamedTuple):
    """Where one agent's values go, worked out once."""

    name: str
    number: int  # in the team
    member: int  # in its group
    group: Group
    action_leaves: slice  # of the team's
    nests_action: bool
    coded: list[Leaf]
    reader: Reader


class _Seats(dict[Any, _Seat]):
    def __missing__(self, agent: Any) -> _Seat:
        raise ValueError(f"The env has an agent {agent!r}. List it in its `possible_agents`.")


class TeamCopies(EnvList):
    """An episode lasts while any agent is left. Only those in `env.agents` are given actions.

    An agent that has ended but stays listed is absent, though the env still gets an action for it.

    An agent that a time limit cuts off is still `present` in the step's `next_view`, so that
    critics bootstrap as if it had stayed.

    `counted` [N] marks the agents whose rewards and successes are the team's. A fixed agent may
    be an opponent, so at first these are the ones that learn.
    """

    task: TeamTask

    def __init__(
        self,
        envs: Sequence[Any],
        first_reset: FirstReset,
        masks: bool,
        fixed_policy: Callable[[str], FixedPolicy] | None,
    ) -> None:
        super().__init__(envs, first_reset)
        task, self._reader = self.task, Reader(self.task, masks=False)  # of the env's state
        self._fixed_policy = fixed_policy  # by an agent's name
        self.counted = np.array([group.learns for group, _ in task.places.values()])
        self._last_infos: list[dict[Any, Any]] = [{} for _ in envs]  # of the agents that have left
        self._lingering: list[set[Any]] = [set() for _ in envs]  # ended, but in `env.agents`
        self._memories: list[Arrays] = [{} for _ in envs]  # of fixed members, by name
        self._seats, first = _Seats(), 0
        by_name = {str(agent): agent for agent in envs[0].possible_agents}
        for group in task.groups:
            leaves = group.task.actions.leaves
            span, nests = slice(first, first + len(leaves)), bool(leaves[0][0])
            coded = [leaf for leaf in group.task.leaves if leaf.is_coded]
            reader = Reader(group.task, masks)
            for i, name in enumerate(group.agents):
                seat = _Seat(name, group.start + i, i, group, span, nests, coded, reader)
                self._seats[by_name[name]] = seat
            first = span.stop

    def step(self, actions: list[np.ndarray]) -> Step:
        step = super().step(actions)
        if np.count_nonzero(step.truncated):
            present = step.next_view["present"] | step.truncated
            step.next_view = step.next_view | {"present": present}
        return step

    def reset_one(self, copy: int, view: Arrays, seed: int | None) -> None:
        env = self.sources[copy]
        observations, infos = reset_parallel(env, seed) if copy else self.first_reset(seed)
        self._last_infos[copy], self._lingering[copy], self._memories[copy] = {}, set(), {}
        for array in view.values():
            array[copy] = 0
        self._write(view, copy, env.agents, (), observations, infos)

    def step_one(self, copy: int, action: list[Any], step: Step) -> None:
        env, seats, actions = self.sources[copy], self._seats, {}
        given = [leaf.copy() for leaf in action]  # an env may change its action in place
        for agent in env.agents:
            seat = seats[agent]
            if seat.nests_action:
                own = [leaf[seat.member] for leaf in given[seat.action_leaves]]
                actions[agent] = seat.group.task.nest_action(own)
            else:
                actions[agent] = given[seat.action_leaves.start][seat.member]
        lingering = self._lingering[copy]
        acted = [agent for agent in actions if agent not in lingering] if lingering else [*actions]
        observations, rewards, terminations, truncations, infos = env.step(actions)
        if any(infos.values()):
            self._read_signals(copy, action, acted, infos, step)
        for agent, reward in rewards.items():
            value = reward if isinstance(reward, float) else one_number(reward)
            step.reward[copy, seats[agent].number] = value
        staying, cut_off = dict.fromkeys(env.agents), []
        if lingering or any(terminations.values()) or any(truncations.values()):
            self._remove_ended(copy, staying, terminations, truncations, observations)
        for agent in acted:
            if terminations.get(agent):
                step.terminated[copy, seats[agent].number] = True
            elif truncations.get(agent) or agent not in staying:
                step.truncated[copy, seats[agent].number] = True
                cut_off.append(agent)
            else:
                continue
            self._last_infos[copy][agent] = snapshot(infos.get(agent, {}))
        self._write(step.next_view, copy, staying, cut_off, observations, infos)
        if not staying:
            left = self._last_infos[copy]  # in order of leaving
            last = snapshot({a: info for a, info in infos.items() if a not in left}) | left
            ours = {a: info for a, info in last.items() if self._counts(a)}
            means = {k: v for k, v in _means(last).items() if k != "is_success"} | _means(ours)
            step.end(copy, means | last)
            step.means[copy] = means
            self.reports_success |= "is_success" in means

    def _counts(self, key: Any) -> bool:
        """An info may also be filed under a key that is no agent's."""
        return key not in self._seats or bool(self.counted[self._seats[key].number])

    def _remove_ended(
        self, copy: int, staying: dict[Any, None], terminations: Any, truncations: Any, seen: Any
    ) -> None:
        """One that is observed again, with both flags false, has come back."""
        before = self._lingering[copy]
        self._lingering[copy] = ended = {
            agent
            for agent in staying
            if terminations.get(agent)
            or truncations.get(agent)
            or (agent in before and not (agent in terminations and agent in seen))
        }
        for agent in ended:
            del staying[agent]
        if ended and staying:
            self._reader.warn_once(
                "lingering",
                f"The env has ended {min(map(str, ended))}, but keeps it in `env.agents`. It is "
                "taken as absent, and sent actions that mean nothing, until its flags are false "
                "again. Remove an agent from `agents` in the step that ends it.",
            )

    def _read_signals(self, copy: int, action: Any, acted: Any, infos: Any, step: Step) -> None:
        infos = {agent: infos[agent] for agent in acted if infos.get(agent)}
        for info in infos.values():
            self.read_figure_names(info)
        key = signals.EXECUTED_ACTION
        replaced = {str(agent): info[key] for agent, info in infos.items() if key in info}
        if replaced:
            chosen = self.task.nest_action([leaf[None] for leaf in action])
            step.executed[copy] = chosen | snapshot(replaced)

    def _write(
        self, view: Arrays, copy: int, staying: Any, cut_off: Any, observations: Any, infos: Any
    ) -> None:
        """Whatever the env says of any other agent is ignored."""
        seats, present = self._seats, view["present"]
        for agent in staying:
            present[copy, seats[agent].number] = True
        for agent in {**staying, **dict.fromkeys(cut_off)} if cut_off else staying:
            if agent not in observations:
                raise ValueError(f"The env gave no observation for {agent}, nor terminated it.")
            seat, observation, info = seats[agent], observations[agent], infos.get(agent) or {}
            at = copy, seat.member
            seat.reader.write(view, at, observation, info)
            for leaf in seat.coded:
                check_values(leaf, view[leaf.name][at])
            if not seat.group.learns:
                view[seat.group.fixed_action_name][at] = self._fixed(seat, view, at, observation)
        if self.task.leaves:
            self._reader.write_leaves(view, copy, self.sources[copy].state())

    def _fixed(self, seat: _Seat, view: Arrays, at: tuple[int, int], observation: Any) -> Any:
        """A fixed agent's flat action. It is not asked where it has no legal one."""
        task = seat.group.task
        mask = view[task.mask_name][at] if task.mask_source else None
        if mask is not None and task.actions.is_stuck(mask):
            return 0
        mask = mask.astype(np.int8) if mask is not None and task.mask_source == "info" else None
        assert self._fixed_policy is not None
        chosen = self._fixed_policy(seat.name)(seat.name, observation, mask, self._memories[at[0]])
        try:
            (flat,) = task.actions.encode(chosen)
            if not np.isfinite(flat).all():
                raise ValueError("it is not finite")
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"The fixed policy of {seat.name} returned {chosen!r:.100}. Make it return one "
                f"action of {task.action_space}."
            ) from error
        return flat.clip(-1, 1) if task.actions.bounded else flat  # as the env will get it


def _means(infos: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    """The mean of each number in the agents' last infos, and the figures that they report."""
    found: dict[str, list[float]] = {}
    figures: dict[str, Any] = {}  # a wrapper gives every agent the team's, so the last are right
    for info in infos.values():
        for key, value in info.items() if isinstance(info, dict) else ():
            if key == signals.FIGURES:
                figures |= value
            elif (number := as_number(value)) is not None:
                found.setdefault(key, []).append(number)
    means = {key: sum(values) / len(values) for key, values in found.items()}
    return means | ({signals.FIGURES: figures} if figures else {})
