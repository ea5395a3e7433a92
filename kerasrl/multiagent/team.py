"""The base class of every multi-agent algorithm."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.agent import Agent
from kerasrl.assembly import unused
from kerasrl.base.settings import Settings, whole_number
from kerasrl.base.types import Logs, Nest, Tensors
from kerasrl.envs.adapters.opening import Env, Expected, Source
from kerasrl.multiagent import recording
from kerasrl.multiagent.chooser import TeamChooser
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.envs.copies import TeamCopies, as_parallel
from kerasrl.multiagent.envs.grouping import first_reset
from kerasrl.multiagent.fixed import FixedPolicy
from kerasrl.multiagent.inputs import TeamInputs
from kerasrl.multiagent.networks import Moment, TeamEncoder, joint_action
from kerasrl.multiagent.policy import TeamPolicy, actor_of, serving_alone
from kerasrl.multiagent.replay import annotated, plan_for_memory, plan_for_parts
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.task import STATE, Group, TeamTask
from kerasrl.networks import Builder
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import Batch
from kerasrl.policies import export
from kerasrl.replay.between import MOST_STEPS
from kerasrl.replay.plan import StorePlan
from kerasrl.rollouts import playing
from kerasrl.saving import files
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task
from kerasrl.updates.inputs import Inputs
from kerasrl.updates.rewards import RewardScale


class GroupLearner(keras.Layer):
    """One group's `actor` and `critic`, and their losses."""

    actor: GroupActor
    critic: keras.Layer  # or None, where the team has one value

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site, self.group, self.config = site, site.group, site.config
        self.actor_role, self.critic_role = f"{site.group.name}_actor", f"{site.group.name}_critic"
        made = {key: part.make_layer(site) for key, part in site.parts.items()}
        site.layers.update({key: layer for key, layer in made.items() if layer is not None})
        self.part_layers = list(site.layers.values())
        self.built = True

    def make_actor(self, site: Site) -> GroupActor:
        raise NotImplementedError

    def policy(self, moment: Moment, training: bool = False) -> Any:
        return self.actor.decide(moment, training)[0]

    def weight(self, batch: Batch) -> tf.Tensor:
        """[n, B], scaled so that `ops.mean` is over the members that are present."""
        share = tf.reduce_mean(self.group.of(batch.observation.present))
        return tf.math.divide_no_nan(self.group.of(batch.weight), share)

    def named(self, logs: Logs) -> Logs:
        return {f"{self.group.name}_{name}": value for name, value in logs.items()}


class Team(Agent):
    """Agents that learn together on a PettingZoo parallel env.

    In a team's `Batch`, the observations are `Moment`s, `action` is the joint action [B, J], and
    `reward`, `discount` and `weight` are [B, N]. An absent agent has no weight and a zero action.
    """

    Config = TeamConfig
    task_type = TeamTask
    task: TeamTask

    def set_policy(self, name: str, policy: Callable[..., Nest] | files.PathLike) -> None:
        """Gives a fixed agent, and the rest of its group, another function or saved policy."""
        self.require_built()
        name = str(name)
        key = self.task.places[name][0].key if name in self.task.places else name
        if not isinstance((self.config.groups or {}).get(key), FixedPolicy):
            raise ValueError(f"{name!r} is not one of this team's fixed agents or groups.")
        self.config.groups[key] = FixedPolicy.of(policy)

    def export(
        self, filepath: files.PathLike, format: str | None = None, *, agent: str | None = None
    ) -> None:
        """Writes the policies of the agents that learn, or of `agent` alone. See `Agent.export`.

        The team's `serve` maps {agent: observations} to {agent: actions}. One agent's takes that
        agent's observations only.
        """
        if agent is None:
            return super().export(filepath, format)
        self.require_built()
        group = self.task.place(str(agent))[0]
        if not group.learns:
            raise ValueError(
                f"{agent} plays a fixed policy, so the team has none to export for it."
            )
        actor = actor_of(self.learner(group), str(agent))
        export.write(serving_alone(actor), [*self.weights, *actor.weights], filepath, format)

    def record(  # type: ignore[override]
        self,
        env: Source,
        path: files.PathLike,
        episodes: int = 10,
        *,
        seed: int | None = None,
        num_envs: int | None = None,
        deterministic: bool = True,
    ) -> Arrays:
        """Plays as `evaluate` does, and writes the steps to a new `.npz` file. Returns its arrays.

        They are named "<agent>/observation", "<agent>/action", "<agent>/reward" and so on.
        """
        trial = playing.Trial.checked(episodes, seed, deterministic)
        target = recording.unused_path(path)
        with self.open(env, num_envs, trial.first_seed(self.progress)) as copies:
            played = playing.record(self.policy, copies, trial)
        return recording.write(target, played, self.task)

    def initial_state(self, batch_size: int | None = None) -> np.ndarray | None:
        """As `Agent.initial_state`, with the states of any fixed members after the team's own."""
        self.require_built()
        assert isinstance(self.policy, TeamPolicy)
        size = self.state_size + sum(self.policy.fixed_state_sizes().values())
        rows = () if batch_size is None else (whole_number(batch_size, "batch_size"),)
        return np.zeros((*rows, size), np.float32) if size else None

    def gammas(self) -> np.ndarray:
        """Each agent's discount, [N]."""
        groups = (group for group, _ in self.task.places.values())
        return np.array([self.config.gamma_for(group.key) for group in groups], np.float32)

    def fixed_policy(self, agent: str) -> FixedPolicy:
        return self.config.groups[self.task.places[agent][0].key]

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle goes through a file, but may run the exports that this team may."""
        reduced, groups = super().__reduce__(), (self.config.groups or {}).items()
        chosen = [key for key, each in groups if getattr(each, "is_users_choice", False)]
        return (_with_choices, (reduced, chosen)) if chosen else reduced

    def learner(self, group: Group) -> GroupLearner:
        return next(learner for learner in self.learners if learner.group is group)

    def adapt(self, envs: list[Env], num_envs: int | None, expected: Expected) -> TeamCopies:
        envs = [as_parallel(env, expected.masks) for env in envs]
        reset = first_reset(envs[0], self.config, expected)
        return TeamCopies(envs, reset, expected.masks, self.fixed_policy)

    def build_layers(self, task: Task) -> None:
        assert isinstance(task, TeamTask)
        configs = {group.name: self.config.for_group(group.key) for group in task.groups}
        for group in task.groups:
            reason = group.learns and configs[group.name].refusal(group.task.actions)
            if reason:
                raise ValueError(
                    f"{group.agents[0]} has the action space {group.task.action_space}, which its "
                    f"algorithm cannot take: {reason}. Use MAPPO."
                )
        self.task, rng = task, self.progress.rng("weights")
        preprocessors, builders = [], {}
        for group in task.groups:
            config, space = configs[group.name], group.task.observation_space
            prefix = f"observation/{group.name}"
            preprocessors.append(config.preprocessor(space, prefix))
            builders[group.name] = Builder(config, preprocessors[-1], group.task.actions, rng)
        self.preprocessors, self.state_preprocessor, state = preprocessors, None, None
        if task.state_space is not None:
            how = bool(self.config.normalize_observations), STATE, self.config.smallest_image
            self.state_preprocessor = Preprocessor(
                task.state_space, *how, self.config.lossless_observations
            )
            plain = dataclasses.replace(self.config, encoder=None)
            state = Builder(plain, self.state_preprocessor, task.groups[0].task.actions, rng)
        self.encoder = TeamEncoder(task, builders, state)
        sites: list[Site] = []
        self.state_size = 0
        for group, preprocessor in zip(task.groups, preprocessors, strict=True):
            own = configs[group.name], task, self.encoder, builders[group.name], preprocessor
            sites.append(Site(self, group, *own, self.state_size))
            self.state_size += sites[-1].state_size
            self.encoder.stages.extend(
                sites[-1].stages("critic_stage", self.encoder.size_of(group))
            )
        self.sites = lambda: sites  # hidden from Keras's attribute tracking
        self.learners = [site.config.learner(site) for site in sites if site.group.learns]
        encoders = [
            layer for layer in self.encoder.in_use(self._is_central()) if layer.trainable_weights
        ]
        if encoders:
            self.add_role("encoder", *encoders)
        for learner in self.learners:
            site = learner.site
            for key, layer in site.layers.items():  # first, since an actor may hold one too
                if layer.trainable_weights:
                    self.add_role(site.role(site.parts[key]), layer, config=learner.config)
            if learner.critic is not None:
                self.add_role(learner.critic_role, learner.critic, config=learner.config)
            self.add_role(learner.actor_role, learner.actor, config=learner.config)

    @property
    def roles(self) -> list[str]:
        return list(self._tools.roles)

    @property
    def critic_roles(self) -> list[str]:
        shared = ["encoder"] * ("encoder" in self._tools.roles)
        return shared + [learner.critic_role for learner in self.learners]

    def joint_action(self, moment: Moment, chosen: Tensors) -> tf.Tensor:
        """[B, J] from the learning groups' actions, each [n, B, A]. Absent agents get zeros."""
        return joint_action(self.task, moment, chosen)

    def store_plan(self, plan: StorePlan) -> StorePlan:
        if ((gammas := self.gammas()) != np.float32(self.config.gamma)).any():
            if getattr(self.config, "n_step", 1) > MOST_STEPS + 1:
                raise ValueError(f"With a `gamma` per group, `n_step` is at most {MOST_STEPS + 1}.")
            plan = dataclasses.replace(plan, options={**plan.options, "gamma": gammas})
        if plan.on_policy:
            return plan_for_memory(plan, self.sites())
        return plan_for_parts(plan, self.sites(), self._annotate_rows)

    def _annotate_rows(self, rows: Arrays) -> Arrays:
        """Pickled replays name this method."""
        return annotated(rows, self.sites(), self._tools)

    def task_under(self, config: Settings, saved: str | None) -> Task:
        task, names = self.task, ("groups", "members", "use_state")
        if all(getattr(config, name) == getattr(self.config, name) for name in names):
            return task
        if saved is not None and (found := TeamTask.from_text(saved)).places.keys() == {
            *task.agents
        }:
            return found
        state = (
            None if config.values()["use_state"] is False else task.state_space or task.unused_state
        )
        return TeamTask(task.groups, state, task.position)

    def has_users_encoder(self) -> bool:
        return any(config.encoder is not None for config in self.config.with_groups())

    def chosen_in_vain(self) -> Iterator[tuple[str, str]]:
        actions = [learner.group.task.actions for learner in self.learners]
        yield from (shared := dict(unused.chosen_in_vain(self.config, actions))).items()
        for key in self.config.groups or ():
            own = [e.group.task.actions for e in self.learners if e.group.key == key]
            config, given = self.config.for_group(key), self.config.groups[key]
            for name, why in unused.chosen_in_vain(config, own) if own else ():
                if name not in shared and (not isinstance(given, dict) or name in given):
                    yield f"groups[{key!r}].{name}", why
        if self.config.use_state and not self._is_central():
            yield "use_state", "no critic is centralised"

    def _is_central(self) -> bool:
        critics = (learner.critic for learner in self.learners if learner.critic is not None)
        return self.config.is_central or any(getattr(each, "central", True) for each in critics)

    def make_inputs(self, scaled: RewardScale) -> TeamInputs:
        return TeamInputs(self.task, self.preprocessors, self.state_preprocessor, scaled)

    def make_policy(self, inputs: Inputs) -> TeamPolicy:
        assert isinstance(inputs, TeamInputs)
        chosen = {group.name: self.config.noise_for(group.key) for group in self.task.groups}
        noises = {name: noise for name, noise in chosen.items() if noise}
        actors = {learner.group.name: learner.actor for learner in self.learners}
        chooser = TeamChooser(self.task, self.clock, noises, inputs.observe, self.sites(), actors)
        return TeamPolicy(chooser, self._tools, self.fixed_policy)


def _with_choices(reduced: tuple[Callable[..., Team], tuple[object]], chosen: list[str]) -> Team:
    """Pickles name this function."""
    team = reduced[0](*reduced[1])
    for key in chosen:
        team.config.groups[key].is_users_choice = True
    return team
