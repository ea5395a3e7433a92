"""What a team adds to `act` and `export`: fixed members, and one agent on its own."""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from types import EllipsisType
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mode, Nest, Tensors
from kerasrl.multiagent.chooser import TeamChooser
from kerasrl.multiagent.envs.tuples import agent_names
from kerasrl.multiagent.fixed import FixedPolicy
from kerasrl.multiagent.inputs import observe_group
from kerasrl.multiagent.networks import Moment
from kerasrl.multiagent.site import GroupActor, Learner
from kerasrl.multiagent.task import TeamTask
from kerasrl.policies.export import Served, Serving
from kerasrl.policies.traced import Owner, Question, TracedPolicy
from kerasrl.spaces import keys
from kerasrl.spaces.actions import concat
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.masks import MASK_KEY

ByAgent = Mapping[Hashable, Nest]


class TeamPolicy(TracedPolicy):
    task: TeamTask

    def __init__(
        self,
        chooser: TeamChooser,
        owner: Owner,
        fixed_policy: Callable[[str], FixedPolicy],
    ) -> None:
        super().__init__(chooser.task, chooser, owner)
        self._fixed_policy, actors = fixed_policy, chooser.actors.values()
        self._reads_observations = any(actor.reads_observations for actor in actors)
        self._reads_actions = any(actor.reads_actions for actor in actors)

    def fixed_state_sizes(self) -> dict[str, int]:
        """Of the fixed members that have a memory."""
        fixed = (agent for agent, (group, _) in self.task.places.items() if not group.learns)
        return {a: size for a in fixed if (size := self._fixed_policy(a).policy(a).state_size)}

    def act(self, observation: Nest, state: Nest, mask: Nest, mode: Mode) -> Nest:
        if state is None or not (sizes := self.fixed_state_sizes()):
            return super().act(observation, state, mask, mode)
        ends, state = np.cumsum([self.state_size, *sizes.values()]), np.array(state, np.float32)
        if state.shape[-1:] != (ends[-1],):
            raise ValueError(f"A state of this team has {ends[-1]} values. Use `initial_state()`.")
        own, *others = np.split(state, ends[:-1], -1)  # views, through which `state` is updated
        fixed = dict(zip(sizes, others, strict=True))
        view, batched, answer = self._read(observation, mask, fixed)
        if self.state_size:
            view["state"] = self._checked_state(own, (len(view["present"]),) * batched)
        outputs = self._run(view, mode)
        own[...] = outputs.get("state", own).reshape(own.shape)
        return answer(self.task.nest_action(self.leaves(outputs), None if batched else 0)), state

    def _read(self, observation: Any, mask: Any, states: Arrays | None = None) -> Question:
        """Fixed members are asked first, since a team's memory may hold what they do."""
        names = agent_names(len(self.task.agents))
        if set(names) == set(self.task.agents) and _is_one_each(observation, len(names)):
            masks: Any = None if mask is None else dict(zip(names, mask, strict=True))
            view, batched, by_name = self._read(
                dict(zip(names, observation, strict=True)), masks, states
            )
            return Question(view, batched, lambda a: tuple(cast(ByAgent, by_name(a)).values()))
        view, batched = self.task.read_view(observation, mask)
        fixed = self._fixed_actions(
            observation, mask, len(view["present"]) if batched else None, states or {}
        )
        for agent, action in fixed.items() if self.state_size else ():
            group, member = self.task.places[str(agent)]
            flat, bounded = group.task.actions.encode(action), group.task.actions.bounded
            view[group.fixed_action_name][:, member] = flat.clip(-1, 1) if bounded else flat

        def answer(actions: ByAgent) -> ByAgent:
            return {a: fixed[a] if a in fixed else actions[str(a)] for a in observation}

        return Question(view, batched, answer)

    def _fixed_actions(
        self, observations: ByAgent, masks: ByAgent | None, rows: int | None, states: Arrays
    ) -> ByAgent:
        found = {}
        for agent, observation in observations.items():
            name, mask = str(agent), (masks or {}).get(agent)
            if self.task.places[name][0].learns:
                continue
            policy = functools.partial(_ask, self._fixed_policy(name), name, states)
            if rows is None:
                found[agent] = policy(..., observation, mask)
            else:
                if isinstance(mask, list):  # of rows, or of choices
                    task = self.task.places[name][0].task
                    mask = task.find_mask(observation, {MASK_KEY: mask}).astype(np.int8)
                each = [policy(i, _row(observation, i), _row(mask, i)) for i in range(rows)]
                found[agent] = keras.tree.map_structure(lambda *parts: np.stack(parts), *each)
        return found

    def serving(self) -> Serving:
        """It takes {agent: observations}, and {agent: masks} if those that learn have any."""
        observations, masks = {}, {}
        for agent, (group, _) in self.task.places.items():
            observation, *mask = group.task.signature(agent)
            if group.learns or self._reads_observations:
                observations[agent] = observation
            if group.learns and mask:
                masks[agent] = mask[0]
            if not group.learns and self._reads_actions:
                key, shape = self._action_key(agent), (None, group.task.action_size)
                observations[key] = tf.TensorSpec(shape, name=re.sub(r"\W", "_", key))
        return Serving(self._served, [observations, *[masks] * bool(masks)], self.state_size)

    def _action_key(self, agent: str) -> str:
        """Where an export takes a fixed agent's action, among the agents' observations."""
        return keys.distinct([f"{agent}_action"], reserved=self.task.agents)[0]

    def _served(self, observation: ByAgent, memory: Tensors, mask: ByAgent | None) -> Served:
        """Every agent counts as present. What no actor reads is left at zero."""
        view = dict(memory)
        given, masks = ({str(a): x for a, x in (d or {}).items()} for d in (observation, mask))
        for group in self.task.groups:
            if group.learns or self._reads_observations:
                read = group.task.view_of_tensors
                each = [read(given[a], masks.get(a), group.learns) for a in group.agents]
                view |= {name: tf.stack([own[name] for own in each], 1) for name in each[0]}
            if not group.learns and self._reads_actions:
                taken = [given[self._action_key(agent)] for agent in group.agents]
                view[group.fixed_action_name] = tf.stack(taken, 1)
        rows = tf.shape(next(iter(view.values())))[0]
        for name, column in self.task.view_columns.items():
            if name not in view:
                fill = tf.ones if column.dtype == bool else tf.zeros
                view[name] = fill([rows, *column.shape], column.dtype)
        choice = self.choose(view, "best")
        actions = self.task.nest_action(choice.leaves)
        learned = {a: action for a, action in actions.items() if self.task.places[a][0].learns}
        return learned, choice.carried.get("state")


def _ask(
    policy: FixedPolicy,
    name: str,
    states: Arrays,
    row: int | EllipsisType,
    observation: Nest,
    mask: Nest,
) -> Nest:
    """A fixed member's action for one row. Its state is updated in place."""
    if not policy.policy(name).state_size:
        return policy(name, observation, mask, {})
    if name not in states:
        raise ValueError(
            f"The fixed member {name} has a recurrent state or frame stack. Use `team.player()`, "
            "or `actions, state = team.act(observations, state)` from `team.initial_state()` in "
            "each episode."
        )
    action = policy(name, observation, mask, memory := {name: states[name][row]})
    states[name][row] = memory[name]
    return action


def _is_one_each(given: object, count: int) -> bool:
    """Whether it is what a `TupleTeam`'s env observes, and not the pair that `reset` returns."""
    if not isinstance(given, tuple | list) or len(given) != count:
        return False
    first, last = (part if isinstance(part, Mapping) else None for part in (given[0], given[-1]))
    return last is None or (first is not None and "agent_0" not in first)


def actor_of(learner: Learner, agent: str) -> GroupActor:
    """A new actor for a group of one, with that member's weights alone."""
    if learner.actor.reads_observations or learner.actor.reads_actions:
        raise ValueError(
            f"{agent} needs the other agents' observations or actions to act, so it cannot be "
            "exported alone. Leave out `agent`."
        )
    member = learner.group.agents.index(agent)
    alone = dataclasses.replace(learner.group, agents=(agent,), start=0, action_start=0)
    actor = learner.make_actor(dataclasses.replace(learner.site, group=alone, state_start=0))
    for new, old in zip(actor.weights, learner.actor.get_weights(), strict=True):
        new.assign(old if new.shape == old.shape else old[member : member + 1])
    return actor


def serving_alone(actor: GroupActor) -> Serving:
    """For the actor of a group of one. It takes that agent's observations only."""
    site = actor.site()
    group, task = site.group, site.group.task

    def served(observation: Nest, memory: Tensors, mask: Nest) -> Served:
        view = memory | {k: v[:, None] for k, v in task.view_of_tensors(observation, mask).items()}
        seen, legal = observe_group(group, site.preprocessor, view)
        present = tf.ones([tf.shape(view[task.leaves[0].name])[0], 1])
        moment = Moment({group.name: seen}, {group.name: legal}, {}, present, None, view)
        policy, reading = actor.decide(moment, sampled=False)
        action = policy.mode()[0]
        state = site.remember(reading, action)
        return task.nest_action(task.actions.decode(action)), concat(state) if state else None

    return Serving(served, task.signature(), site.state_size)


def _row(batch: Nest, row: int) -> Nest:
    if isinstance(batch, dict):
        return {key: _row(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_row(part, row) for part in batch)
    return None if batch is None else batch[row]
