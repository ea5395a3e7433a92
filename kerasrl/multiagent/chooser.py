"""A whole team's actions in one traced step."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from kerasrl.base.progress import Clock
from kerasrl.base.types import Mode, Tensors
from kerasrl.exploration import Noise, Step, explore
from kerasrl.multiagent.networks import Moment, Reading, joint_action
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.task import Group, TeamTask, side_by_side, swap
from kerasrl.policies.chooser import Choice
from kerasrl.spaces.actions import concat


@dataclasses.dataclass(frozen=True)
class TeamChooser:
    task: TeamTask
    clock: Clock
    noises: Mapping[str, Noise]  # of the groups that have any. They share one scale
    observe: Callable[[Tensors], tuple[Moment, None]]
    sites: Sequence[Site]
    actors: Mapping[str, GroupActor]  # of the groups that learn

    @property
    def noise(self) -> Noise | None:
        return next(iter(self.noises.values()), None)

    @property
    def state_size(self) -> int:
        return sum(site.state_size for site in self.sites)

    def __call__(self, view: Tensors, mode: Mode) -> Choice:
        moment, leaves, joint, readings = self.observe(view)[0], [], [], []
        noise: dict[str, list[tf.Tensor]] = {name: [] for name in self._memory(mode)}
        for group in self.task.groups:
            action, own, reading = self._choose(group, moment, mode)  # [n, B, A]
            leaves += group.task.actions.decode(swap(action))
            joint.append(side_by_side(action))
            for name, parts in noise.items():
                parts.append(side_by_side(own.get(name, action)))
            readings.append(reading)
        flat, carried = concat(joint), {name: concat(parts) for name, parts in noise.items()}
        if self.state_size:
            taken = joint_action(
                self.task, moment, {g.name: g.actions_in(flat) for g in self.task.groups}
            )
            pairs = zip(self.sites, readings, strict=True)
            carried["state"] = concat([x for s, read in pairs for x in s.remember(read, taken)])
        return Choice(flat, leaves, carried)

    def _choose(
        self, group: Group, moment: Moment, mode: Mode
    ) -> tuple[tf.Tensor, Tensors, Reading]:
        actions, view, seed = group.task.actions, moment.view, self.clock.next_seed
        if not group.learns:
            return moment.fixed_actions[group.name], {}, Reading(moment, None, None)
        # The actor runs during the warm-up too, for the sake of its memory.
        policy, reading = self.actors[group.name].decide(moment, sampled=mode != "best")
        own = view | {name: group.actions_in(view[name]) for name in self._memory(mode)}
        rows = [group.size, tf.shape(view["present"])[0]]
        step = Step(actions, rows, moment.masks[group.name], own, seed)
        action, carried = explore(
            self.noises.get(group.name),
            mode,
            step,
            lambda: policy.choose(mode == "explore", seed()),
        )
        return action, carried, reading

    def _memory(self, mode: Mode) -> tuple[str, ...]:
        return self.noise.memory(mode) if self.noise else ()
