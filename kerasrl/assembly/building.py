"""An agent's weights and parts are made later than the agent, but as it was asked for."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import keras

from kerasrl.assembly import rows, unused
from kerasrl.assembly.choice import Choice
from kerasrl.base import devices, internals
from kerasrl.base.settings import warn_unused
from kerasrl.base.types import Logs, State, Tensors
from kerasrl.config import Config, OffPolicyConfig
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.networks import Target
from kerasrl.networks.normalizer import Normalizer
from kerasrl.policies.sources import Playable
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import RolloutHooks, StorePlan
from kerasrl.saving import restoring, stored_settings
from kerasrl.saving.kept import Kept
from kerasrl.spaces.task import Task
from kerasrl.training.learner import Learner
from kerasrl.training.surveyed import Surveyed
from kerasrl.training.verdict import Verdict
from kerasrl.updates.compiling import Compilation
from kerasrl.updates.optimizers import RoleOptimizers
from kerasrl.updates.rewards import RUNNING_RETURN, BoundedRewardScale, RewardScale
from kerasrl.updates.tools import UpdateTools


class Assembly:
    """Builds an agent through its hooks, and holds the parts. It is no layer, so Keras leaves it.

    A setting that was left out takes the first value there is: one that is `settled` (by a file,
    `auto` or `warm_start`), that for a table or a game, one that other settings imply, the class's.
    """

    learner: Learner  # once it is built
    policy: TracedPolicy

    def __init__(self, tools: UpdateTools, base: type[keras.Model]) -> None:
        """`base` has the hooks that an algorithm may override."""
        self.model, self.tools, self._base = tools.model, tools, base
        self.compilation, self.is_under_way = Compilation(), False
        self.settled: State = {}
        self.origins: tuple[str, ...] = ()  # "auto" and "table", if they chose any setting
        self.reason = ""  # of `auto`'s
        self._others: dict[str, Choice] = {}
        self.baseline: Playable | None = None  # that `auto` was given
        self.verdict: Verdict | None = None  # of the last fit
        self.surveyed: Surveyed | None = None  # until the first fit on an env
        self.kept = Kept(self.model)
        self._opener = opening.Opener(self.model.adapt)
        self._made: list[keras.Layer | keras.Variable] = []
        self._attributes: Iterable[str] = ()

    def resolve(self, config: Config, for_task: State | None = None) -> None:
        config = config.filled(self.settled, for_task or {})
        self.model.config = config.filled(self.settled, for_task or {}, config.implied())

    def note_choice(self, choice: Choice, others: Iterable[Choice] = ()) -> None:
        """Its settings came from `auto`, and not from the user. A file may ask for the `others`."""
        config, self._others = self.model.config, {c.algorithm.__name__: c for c in others}
        self.settled, self.origins, self.reason = choice.settings, ("auto",), choice.reason
        self.model.config = config.changed({}, set(config.given) - choice.settings.keys())

    @property
    def chooses_class(self) -> bool:
        return bool(self._others)

    def kind_named(self, algorithm: str | None) -> type[keras.Model]:
        """The class that this agent can be for a file of that algorithm, which may be its own.

        What `auto` finds varies with the seed and the budget, and must not lock a user out.
        """
        model, choice = self.model, self._others.get(algorithm or "")
        if choice is None or model.progress.steps or model.progress.updates:
            return type(model)
        has_settings = set(model.config.given) <= choice.algorithm.Config.defaults().keys()
        return choice.algorithm if has_settings else type(model)

    def become(self, algorithm: str | None) -> None:
        """Call it within `all_or_nothing`."""
        model, kind = self.model, self.kind_named(algorithm)
        if kind is not type(model):
            choice, task, given = (
                self._others[kind.__name__],
                model.task,
                model.config.given_values(),
            )
            self._unbuild(kind.Config(**given))
            model.__class__, model.name = kind, kind.__name__.lower()
            self.settled, self.reason = choice.settings, choice.reason
            self.resolve(model.config)
            self.build(task)

    @contextlib.contextmanager
    def open(
        self, env: opening.Source, num_envs: int | None = None, seed: int | None = None
    ) -> Iterator[Copies]:
        """Copies of `env`, which the agent is built for or checked against.

        `seed` is that of the first episode, which can then start from the reset that shows masks.
        """
        model = self.model
        task, has_limit = (
            model.task if model.built else None,
            "cost_limit" in model.config.options(),
        )
        expected = opening.Expected(model.config.action_masks, task, seed, model.config.limits)
        with self._opener.opened(env, num_envs, expected) as copies:
            if task is not None:
                task.require_same(copies.task)
                copies.task.bridge_to(task)
            elif copies.shows_rows:
                self.build_new(copies.task, model.table_defaults)
                self.origins += ("table",)
            else:
                is_game = isinstance(copies, GameCopies)
                is_discrete = not (copies.task.agents or copies.task.actions.continuous_size)
                for_task = dict(model.Config.choice_defaults if is_discrete else {})
                if has_limit and copies.task.actions.discrete_size:
                    for_task |= model.Config.limit_defaults
                self.build_new(
                    copies.task, for_task | dict(model.Config.game_defaults if is_game else {})
                )
            copies.counts_costs = has_limit
            if copies.counts_costs and not copies.can_count_costs:
                raise ValueError(
                    '`cost_limit` reads `info["cost"]`, and so needs a Gymnasium env or vectorized '
                    "env."
                )
            yield copies

    def build_new(self, task: Task, for_task: State | None = None) -> None:
        """A load builds too, but then nobody has just chosen the settings."""
        with self.all_or_nothing():
            self.resolve(self.model.config, for_task)
            self.build(task)
        self.warn_of_unused()

    def build(self, task: Task) -> None:
        model = self.model
        if "float64" in (keras.config.floatx(), model.compute_dtype):
            raise ValueError(
                "An agent computes in float32, but Keras's `floatx` or dtype policy is float64. "
                'Call `keras.config.set_floatx("float32")` and `set_dtype_policy("float32")`.'
            )
        parts, attributes = set(map(id, self._parts())), set(vars(model))
        with self.all_or_nothing():
            with self._scope(), Target.collected() as self.tools.targets:
                model.build_layers(task)
                scales_rewards = model.config.normalize_rewards
                model.reward_normalizer = Normalizer(task.reward_shape) if scales_rewards else None
            self._made = [part for part in self._parts() if id(part) not in parts]
            self._make_parts()
            model.state_size, model.built = self.policy.state_size, True
            self._attributes = vars(model).keys() - attributes
            self.tools.watch.follow(model.weights)
            self.compile(self.compilation)

    def rebuild(self, config: Config, task: Task) -> None:
        """With new weights and optimizers. The counters and the replay stay."""
        earlier = self.learner if self.model.built else None
        with self.all_or_nothing():
            self._unbuild(config)
            self.build(task)
            if earlier is not None:
                rows.carry_over(earlier, self.learner)

    @contextlib.contextmanager
    def resuming(self, algorithm: str, settings: State, source: str) -> Iterator[None]:
        """Takes what was left out from a checkpoint. The block must open an env, to build anew."""
        with self.all_or_nothing():
            self.become(algorithm)
            before = self.model.config
            if (config := stored_settings.taken(before, settings)) != before:
                self._unbuild(config)
            self.settled = config.values()
            yield
        if config != before:
            print(f"From {source}, the agent takes {changes(before, config)}.")

    def compile(self, asked: Compilation) -> None:
        model, tools = self.model, self.tools
        if not tools.roles:
            raise TypeError("`build_networks` must call `add_role` for the networks to train.")
        sides = (column.side for column in model.task.view_columns.values())
        is_dense = max(sides) < model.config.smallest_image and not model.has_users_encoder()
        xla = asked.uses_xla(model.distribute_strategy, is_dense)
        options = {"jit_compile": xla, "run_eagerly": asked.run_eagerly, "auto_scale_loss": False}
        with self._scope():
            optimizers = RoleOptimizers(model, tools.roles, asked.optimizer, tools.progress)
            keras.Model.compile(model, optimizers, **options)
        if asked.scheduled is not None:
            optimizers.scheduled = tuple(name for name in asked.scheduled if name in tools.roles)
            optimizers.own_rates = asked.own_rates
        self.compilation, tools.insists_on_xla = asked, asked.jit_compile is True
        self.learner.updates.clear()
        restoring.show_to_tf_checkpoints(model, tools.progress, self.forget_old_policy)

    def forget_old_policy(self) -> None:
        if self.model.built and self.learner.plan.on_policy:  # its rows came from that policy
            self.learner.whole_store().clear()

    def warn_of_unused(self, among: Iterable[str] | None = None) -> None:
        model = self.model
        for name, why in [*model.chosen_in_vain(), *unused.idle_on(model.task, model.config)]:
            if among is None or name.split(".")[0] in among:
                warn_unused(name, why)

    def twin(self) -> Callable[[], "Assembly"]:
        """Makes a worker's copy of the agent."""
        model = self.model
        settings = model.config.values()
        return functools.partial(_twin, type(model), settings, model.get_build_config())

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block fails or is interrupted, the agent keeps its settings and parts."""
        before = [(part, vars(part).copy()) for part in (self, self.tools, self.kept)]
        self.tools.roles, kind = dict(self.tools.roles), type(self.model)
        try:
            with internals.attributes_kept_on_failure(self.model):
                yield
        except BaseException:
            object.__setattr__(self.model, "__class__", kind)
            for part, attributes in before:
                vars(part).update(attributes)
            raise

    def _unbuild(self, config: Config) -> None:
        model = self.model
        internals.remove(model, self._made, self._attributes)
        self._made, self._attributes = [], ()
        self.tools.forget_networks()
        model.config, model.built = config, False

    def _parts(self) -> list[keras.Layer | keras.Variable]:
        return [*self.model.layers, *self.model.variables]

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """The strategy and dtype policy that the agent was made under."""
        current = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.model.dtype_policy)
        self.is_under_way = True
        try:
            with self.model.distribute_strategy.scope(), devices.beside_weights(self.model):
                yield
        finally:
            keras.config.set_dtype_policy(current)
            self.is_under_way = False

    def _make_parts(self) -> None:
        model, config = self.model, self.model.config
        scaled = RewardScale(model.reward_normalizer)
        if model.reward_normalizer is not None and isinstance(config, OffPolicyConfig):
            scaled = BoundedRewardScale(model.reward_normalizer, config.gamma)
        inputs = model.make_inputs(scaled)
        self.policy = model.make_policy(inputs)
        annotate = None if type(model).annotate is self._base.annotate else model.annotate
        plan = self._store_plan(annotate is not None)
        has_own_passes = type(model).passes is not self._base.passes
        self.learner = Learner(
            self.tools, plan, inputs, self._update, annotate, has_own_passes, self.kept
        )

    def _store_plan(self, annotates: bool) -> StorePlan:
        model = self.model
        annotate = functools.partial(model.compute, model.annotate) if annotates else None
        hooks = RolloutHooks(annotate, model.passes, model.needs_whole_episodes)
        plan = model.config.store_plan(model.task.row_columns, hooks)
        if model.config.normalize_rewards:
            plan = plan.with_floats(**{RUNNING_RETURN: model.task.reward_shape})
        for extension in model.extensions:
            plan = extension.store_plan(plan)
        plan = model.store_plan(plan)
        return dataclasses.replace(plan, bootstrap_truncated=model.config.bootstrap_truncated)

    def _update(self, columns: Tensors) -> Logs:
        """`train_step` on stored columns, with whatever the options add."""
        batch, extensions = self.model.prepare(columns), self.model.extensions
        with self.tools.adding_to_actor(
            [functools.partial(e.actor_loss, batch) for e in extensions]
        ):
            logs = self.model.train_step(batch)
        for extension in extensions:
            logs |= extension.train_step(batch)
        return logs


def changes(before: Config, after: Config) -> str:
    """In words."""
    now = after.values()
    return ", ".join(f"`{k}={now[k]!r:.200}`" for k, v in before.values().items() if v != now[k])


def _twin(kind: type[keras.Model], settings: State, build_config: State) -> Assembly:
    agent = kind(**settings)
    agent.build_from_config(build_config)
    return agent._assembly
