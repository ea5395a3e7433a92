"""The base class of every algorithm: its hooks, and what users call."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import keras
import numpy as np
import tensorflow as tf

from kerasrl import config as configs
from kerasrl.assembly import loading, unused, warm_start
from kerasrl.assembly.building import Assembly
from kerasrl.base import devices, habits
from kerasrl.base.progress import Clock, Progress
from kerasrl.base.settings import Settings, refuse_unknown, register, warn_unused, whole_number
from kerasrl.base.types import Logs, Mask, Mode, Nest, Observation, Scalar, State, Tensors
from kerasrl.callbacks import KeepBest, NoiseDecay, PriorityAnnealing, TargetUpdate
from kerasrl.data import minari_files
from kerasrl.distributed.workers import Workers
from kerasrl.envs.adapters import opening, opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.labelled_rows import is_table, table_scores
from kerasrl.inspection import summary
from kerasrl.inspection.values import Inspection
from kerasrl.networks import ActionDistribution, Actor, Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.policies import export
from kerasrl.policies.chooser import SingleChooser
from kerasrl.policies.players import EpisodePlayer
from kerasrl.policies.sources import Playable
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.rollouts import playing
from kerasrl.saving import files, migrations, restoring
from kerasrl.saving import weights as saved
from kerasrl.schedules import Schedule
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task
from kerasrl.training import filling
from kerasrl.training.budget import EPOCHS, Length
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.trainer import Trainer
from kerasrl.training.validation import Validation
from kerasrl.updates.compiling import Compilation
from kerasrl.updates.extension import Extension, Host
from kerasrl.updates.inputs import Inputs, SingleInputs
from kerasrl.updates.optimizers import Request
from kerasrl.updates.rewards import RewardScale
from kerasrl.updates.tools import UpdateTools

_OPTIONS_ARE_FOR = (
    "that option is for non-hierarchical, single agents that learn from their own experience"
)


class Agent(keras.Model):
    """A `keras.Model` that learns from an environment.

    An algorithm subclasses it, and defines `Config`, `build_networks`, `choose_action` and
    `train_step`.
    """

    Config: ClassVar[type[configs.Config]] = configs.Config
    is_greedy: ClassVar[bool] = False  # whether only `exploration` can vary its choices
    learns_from_play: ClassVar[bool] = True
    needs_whole_episodes: ClassVar[bool] = False
    refused_options: ClassVar[tuple[str, ...]] = ()
    table_defaults: ClassVar[Mapping[str, object]] = {}  # for an agent built from a `LabelledRows`
    takes: ClassVar[Literal["any", "bounded", "choices", "one choice"]] = "any"  # kind of action
    task_type: ClassVar[type[Task]] = Task

    config: Any  # of the subclass's own `Config`
    extensions: Sequence[Extension] = ()
    state_size = 0  # of the memory that `choose_with_state` carries

    learn = habits.Absent("Train with `agent.fit(env, steps)`.")

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        register(cls)
        habits.show_settings(cls, cls.Config)

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        # `PPO("MlpPolicy", env=env)` would fail before it reached `__init__`.
        habits.refuse_policy_name(cls.__name__, args, kwargs)
        return super().__new__(cls, *args, **kwargs)

    def __init__(
        self, env: opening.Source = None, *more: object, name: str | None = None, **settings: Any
    ) -> None:
        if more:
            raise TypeError(
                f"{type(self).__name__} takes an env, followed by hyperparameters as keyword "
                "arguments."
            )
        refuse_unknown(settings, self.Config.defaults(), type(self).__name__, "setting")
        devices.prepare()
        super().__init__(name=name or type(self).__name__.lower(), autocast=False)
        config = self.Config(**settings)
        # Python's generator is the one that `keras.utils.set_random_seed` seeds for layers.
        self.progress = Progress(random.getrandbits(31) if config.seed is None else config.seed)
        self._assembly = Assembly(UpdateTools(self, self.progress), Agent)
        self._assembly.resolve(config)
        self.built = False
        for key, option in config.options().items():
            reason = _OPTIONS_ARE_FOR if key in self.refused_options else option.refusal(config)
            if reason:
                raise ValueError(f"This {type(self).__name__} cannot use `{key}`: {reason}.")
        if env is not None:
            with self.open(env):
                pass

    # What an algorithm defines.

    def build_networks(self, make: Builder) -> None:
        """Makes the networks and their `Target`s as attributes, and calls `add_role`."""
        raise NotImplementedError

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        """Flat actions [B, A], by default from `self.actor`. `exploration` noise is added later."""
        actor = getattr(self, "actor", None)
        if not isinstance(actor, Actor):
            raise NotImplementedError("An agent without an `actor` must define `choose_action`.")
        return actor.policy(observation, mask).choose(explore, self.next_seed())

    def choose_with_state(self, view: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """For an agent with a `state_size`: the action, and the state after `view["state"]`."""
        raise NotImplementedError

    def train_step(self, batch: Batch) -> Logs:
        """One update. Returns metrics to log, with a "loss" among them.

        Two keys are not logged: "td_error" [B] sets replay priorities, and a true "halt" ends the
        epochs over a rollout.
        """
        raise NotImplementedError

    def annotate(self, rollout: Batch) -> Tensors:
        """For on-policy agents: further columns, such as advantages, for a whole rollout.

        The batches of an agent that defines this have no next observations.
        """
        return {}

    def passes(self, rollout: Arrays) -> Iterator[tuple[Arrays, int]]:
        """For on-policy agents: the sets of rows in a round, and the epochs over each."""
        yield rollout, self.config.n_epochs

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor | None:
        """For `q_values`: the value [B] of flat actions, in the units that it trains in."""
        return None

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor | None:
        """For `value`, likewise. By default that of the greedy action."""
        if type(self).q_of is Agent.q_of:
            return None
        return self.q_of(observation, self.choose_action(observation, mask, explore=False))

    def distribution_of(self, observation: Observation, mask: Mask) -> ActionDistribution | None:
        """For `distribution` and `action_probabilities`. By default that of `self.actor`."""
        actor = getattr(self, "actor", None)
        return actor.policy(observation, mask) if isinstance(actor, Actor) else None

    def imitation_loss(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """For `imitation`: how far [B] the policy is from flat actions. By default `self.actor`."""
        return self.actor.policy(batch.observation, batch.mask, True).imitation_loss(action)

    def refusal(self, actions: Actions) -> str | None:
        """Why the algorithm cannot take these actions, if it cannot."""
        if self.takes == "bounded" and not actions.bounded:
            return "its tanh output needs finite action bounds"
        if self.takes == "choices" and actions.continuous_size:
            return "it needs discrete actions"
        if self.takes == "one choice" and not actions.single_choice:
            return "it needs a single discrete action"
        return None

    def store_plan(self, plan: StorePlan) -> StorePlan:
        """For an algorithm that stores more than transitions, or draws other batches."""
        return plan

    def default_callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that every `fit` has, unless it is given one of the same kind."""
        priorities = self._assembly.learner.store.priorities
        needs: dict[type, object] = {TargetUpdate: self.targets, NoiseDecay: self.policy.noise}
        needs |= {PriorityAnnealing: priorities, KeepBest: self.config.keep_best}
        return [kind() for kind, need in needs.items() if need]

    # What an algorithm calls.

    def add_role(self, role: str, *layers: keras.Layer, config: Any = None) -> None:
        """Gives `layers` an optimizer. A role whose name ends in "critic" uses those settings.

        A weight that several roles share is trained by the first that was added.
        """
        self._tools.add_role(role, *layers, config=config or self.config)

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, *roles: str) -> None:
        """One optimizer step for each of `roles`, down the gradient of `loss`."""
        self._tools.minimize(tape, loss, *roles)

    def next_seed(self) -> tf.Tensor:
        """A fresh seed for `tf.random.stateless_*` or a TFP distribution."""
        return self._tools.next_seed()

    def scheduled(self, value: float | Schedule) -> Scalar:
        """The current value of a setting that may be a schedule."""
        return self._tools.scheduled(value)

    def every(self, interval: int, step: Callable[[], Logs]) -> Logs:
        """Runs `step` in every `interval`-th update. Its logs are averaged over those alone."""
        return self._tools.every(interval, step)

    def when(self, due: tf.Tensor, step: Callable[[], Logs]) -> Logs:
        """Runs `step` if `due`. Each of its logs comes back as (value, whether it ran)."""
        return self._tools.when(due, step)

    def compute(self, method: Callable[[Batch], Tensors], rows: Arrays) -> Arrays:
        """Runs a method on stored rows as one `Batch`, compiled for any number of them."""
        return self._tools.compute(lambda columns: method(self.prepare(columns)), rows, method)

    def observe(self, view: Tensors) -> tuple[Observation, Mask]:
        """A raw view as the networks see it."""
        return self._inputs.observe(view)

    def scaled(self, reward: tf.Tensor) -> tf.Tensor:
        return self._inputs.scaled(reward)

    def prepare(self, columns: Tensors) -> Batch:
        return self._inputs.prepare(columns)

    def update_statistics(self, slots: np.ndarray) -> dict[str, float]:
        """Moves the normalisers toward these stored rows, as training does."""
        return self._inputs.take_in(self.replay, slots)

    # Saving reads every property, so one that newly returned a layer would move it in the files.

    @property
    def actions(self) -> Actions:
        return self.task.actions

    @property
    def clock(self) -> Clock:
        return self._tools.clock

    @property
    def policy(self) -> TracedPolicy:
        return self._assembly.policy

    @property
    def replay(self) -> Store:
        return self._assembly.learner.whole_store()

    @property
    def targets(self) -> list[Target]:
        return list(self._tools.targets)

    @property
    def _tools(self) -> UpdateTools:
        return self._assembly.tools

    @property
    def _inputs(self) -> Inputs:
        return self._assembly.learner.inputs

    # What a user calls.

    @habits.explained
    def fit(
        self,
        env: opening.Source,
        steps: int | None = None,
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        num_envs: int | None = None,
        validation_data: opening.Source = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        workers: int | Workers | None = None,
        validation_episodes: int = 10,
        info_keys: Sequence[str] = (),
        steps_per_epoch: int | None = None,
        initial_epoch: int = 0,
        opponent: opponents.Opponent = None,
        logs: object = None,
        baseline: "Playable | None" = None,
    ) -> keras.callbacks.History:
        """Trains for `steps` or `minutes`. A second call continues training.

        Args:
            env: An env, an env id, a function that makes an env, a vectorized env or a `TensorEnv`.
                It may also be a `tf.data.Dataset` of batches, such as
                `agent.replay.as_dataset(256)`, or offline data that `fill_replay` takes, which is
                stored and then sampled from.
            steps: Transitions over all parallel envs. The overshoot is less than `num_envs`. By
                default, what is left of the agent's `budget`.
            minutes: The time to train for, without validation. With `steps` or `steps_per_epoch`
                too, the first to run out ends the fit.
            epochs: Reporting periods, 20 by default (1 for a dataset with no `minutes`).
            num_envs: Parallel envs to make from an id, a function or a tensor env, or a table's
                rows per step. By default, the setting of that name.
            validation_data: Whatever `env` may be, or a dict of several by name.
            callbacks: Keras or kerasrl callbacks. One of the same kind replaces a default.
            verbose: 0 is silent, 1 shows a progress bar, and 2 a line per epoch.
            workers: Ray processes that each step `num_envs` envs: a count, or
                `kerasrl.distributed.Workers`.
            validation_episodes: Episodes per validation env and epoch.
            info_keys: Numbers in an episode's last `info` to log.
            steps_per_epoch: For a dataset: updates per epoch. For offline data, one pass by
                default.
            initial_epoch: For a dataset: as in Keras.
            opponent: For a turn-based game, a fixed opponent, as in `evaluate`. By default the
                agent learns by self-play, and is validated against random play.
            logs: Offline data, such as demonstrations, which makes up `log_share` of every batch.
            baseline: A rule of thumb, or any policy that `kerasrl.evaluate` takes. It is logged as
                `baseline_return`, and the History's `verdict` says whether the agent beats it.
        """
        asked, keys, validation = Length.checked(steps, minutes), playing.names(info_keys), None
        if validation_data is not None:
            validation = Validation(validation_data, validation_episodes, keys, opponent)
        elif validation_episodes != 10:
            warn_unused("validation_episodes", "there is no `validation_data`")
        if self.built and not self.optimizer.covers_trainable_weights():
            self._assembly.compile(self._assembly.compilation)
        trainer = Trainer(self._assembly, callbacks, validation, keys, verbose)
        if isinstance(env, tf.data.Dataset) or filling.is_logs(env):
            habits.refuse_on_data(steps, num_envs, workers, logs, opponent)
            if steps_per_epoch is not None:
                steps_per_epoch = whole_number(steps_per_epoch, "steps_per_epoch")
            if not (is_dataset := isinstance(env, tf.data.Dataset)):
                filling.refuse_hindsight(self.config)
                self.fill_replay(env)
            self.require_built()
            usual = EPOCHS if asked and steps_per_epoch is None else 1
            numbers = range(initial_epoch, usual if epochs is None else epochs)
            data = env if is_dataset else None
            with trainer.against(baseline, validation_data, Length(None, minutes), opponent):
                return trainer.on_data(data, steps_per_epoch, numbers, asked.minutes)
        habits.refuse_bare_data(env)
        if not self.learns_from_play:
            raise TypeError(
                f"{type(self).__name__} learns from offline data. Pass a Minari dataset or "
                "`kerasrl.data.Episodes` to `fit`, and any env as `validation_data`."
            )
        habits.refuse_on_env(steps_per_epoch, initial_epoch)
        baseline = self._assembly.baseline if baseline is None else baseline
        with trainer.against(baseline, env, asked, opponent):
            return trainer.on_env(env, asked, epochs, num_envs, workers, opponent, logs)

    @habits.explained
    def evaluate(
        self,
        env: opening.Source,
        episodes: int = 10,
        *,
        seed: int | None = None,
        num_envs: int | None = None,
        deterministic: bool = True,
        max_episode_steps: int | None = None,
        info_keys: Sequence[str] = (),
        opponent: opponents.Opponent = None,
    ) -> dict[str, float]:
        """Plays whole episodes, and returns `return`, `return_std`, `episode_length` and so on.

        Episode i starts from `seed + i`. Without a seed, one agent always plays the same ones.
        A table is scored on all of its rows, and also gives `hit_rate`. A turn-based game is played
        as each player in turn against `opponent`: "random" (the default), an agent, or a function
        of the observation. It also gives `win_rate`, `draw_rate` and `loss_rate`.
        """
        trial = playing.Trial.checked(episodes, seed, deterministic, max_episode_steps, info_keys)
        with self.open(env, num_envs, trial.first_seed(self.progress)) as copies:
            opponents.seat(opponent, copies)
            return playing.score(self.policy, copies, trial)

    def act(
        self,
        observation: Nest,
        state: Nest = None,
        *,
        mask: Nest = None,
        deterministic: bool = True,
    ) -> Nest:
        """The action for one raw observation, or the actions for a batch, ready for the env.

        A recurrent or frame-stacking agent takes its `state`, at first `initial_state()`, and
        returns `(action, state)`. `mask` is `info["action_mask"]`, if it trained with such masks.
        `player()` carries the state for you.
        """
        self.require_built()
        return self.policy.act(observation, state, mask, "best" if deterministic else "explore")

    def player(self, deterministic: bool = True) -> EpisodePlayer:
        """A function `player(observation, mask=None)` that gives an action, and carries any state.

        Call its `reset()` as each episode begins. It uses the agent's current weights.
        """
        self.require_built()
        return EpisodePlayer(self, deterministic)

    def value(self, observation: Nest, state: Nest = None, *, mask: Nest = None) -> np.ndarray:
        """The discounted return that the agent expects from a raw observation, or from a batch.

        It is in the env's reward units, and includes any entropy or curiosity bonus.
        """
        return self._inspect(observation, state, mask).value()

    def q_values(
        self, observation: Nest, state: Nest = None, *, action: Nest = None, mask: Nest = None
    ) -> np.ndarray:
        """The Q-value of each discrete action (−inf if masked), or of `action`. See `value`."""
        return self._inspect(observation, state, mask).q_values(action)

    def action_probabilities(
        self, observation: Nest, state: Nest = None, *, mask: Nest = None
    ) -> np.ndarray:
        """The probability of each option of each discrete action, laid out like a mask."""
        return self._inspect(observation, state, mask).action_probabilities()

    def distribution(self, observation: Nest, state: Nest = None, *, mask: Nest = None) -> Any:
        """The policy as a TensorFlow Probability distribution over the env's own actions."""
        return self._inspect(observation, state, mask).distribution()

    def warm_start(self, other: "Agent") -> Self:
        """Takes over another agent's policy and observation statistics, such as those of a BC.

        It then acts as `other` does. The `inheritance` setting protects that in the first updates.
        """
        if not isinstance(other, Agent):
            raise TypeError(f"`warm_start` takes a trained agent, but got {other!r:.100}.")
        other.require_built()
        warm_start.take_over(self._assembly, other)
        return self

    def initial_state(self, batch_size: int | None = None) -> np.ndarray | None:
        """The recurrent state or frame stack at an episode's start, or None if there is none."""
        self.require_built()
        rows = () if batch_size is None else (whole_number(batch_size, "batch_size"),)
        return np.zeros((*rows, self.state_size), np.float32) if self.state_size else None

    @habits.explained
    def predict(
        self, x: Nest, batch_size: int = 1024, verbose: int | str = 0, *, mask: Nest = None
    ) -> Nest:
        """Deterministic actions for a batch of observations, or every row of a `LabelledRows`."""
        self.require_built()
        if verbose in (1, 2):
            warn_unused("verbose", "`predict` prints nothing")
        if is_table(x):
            with self.open(x):
                return table_scores(
                    x, playing.on_views(self.policy, self.progress, "best"), self.task
                )
        return self.policy.predict(x, mask, whole_number(batch_size, "batch_size"))

    def call(self, observation: Nest, mask: Nest = None) -> Nest:
        """The deterministic actions for a batch, as tensors."""
        self.require_built()
        return self.policy.serve(observation, mask)

    def train_on_batch(self, batch: Arrays) -> dict[str, float]:
        """One update, and its target update, on a batch such as `agent.replay.sample(256)`."""
        self.require_built()
        return Trainer(self._assembly).on_batch(batch)

    def fill_replay(self, logs: object) -> int:
        """Stores a Minari dataset or `kerasrl.data.Episodes`, and returns its number of steps.

        Data that the replay buffer still holds is not stored twice.
        """
        if not isinstance(self.config, configs.OffPolicyConfig) or self.task_type is not Task:
            raise TypeError(
                f"{type(self).__name__} cannot learn from offline data. Use BC, TD3BC, or another "
                "off-policy single agent such as SAC or DQN."
            )
        task = self.task if self.built else filling.task_of(logs, self.config.action_masks)
        parts = filling.checked(logs, task, self.config.buffer_size)
        if not self.built:
            self._assembly.build_new(task)
        if self.state_size:
            raise ValueError(
                "This agent has a recurrent state or frame stack, which offline data does not "
                "hold. Use an agent without one."
            )
        with DeferredInterrupt():
            return filling.fill(self._assembly.learner, parts)

    def record(
        self,
        env: opening.Source,
        dataset_id: str,
        episodes: int = 10,
        *,
        seed: int | None = None,
        num_envs: int | None = None,
        deterministic: bool = True,
        **metadata: object,
    ) -> object:
        """Plays as `evaluate` does, and returns the episodes as a new local Minari dataset.

        `metadata`, such as `author` or `description`, goes to Minari.
        """
        trial = playing.Trial.checked(episodes, seed, deterministic)
        minari_files.unused_path(dataset_id)
        with self.open(env, num_envs, trial.first_seed(self.progress)) as copies:
            played = playing.record(self.policy, copies, trial)
            metadata = {"algorithm_name": type(self).__name__} | metadata
            return minari_files.write(dataset_id, played, copies.task, copies.sources[0], metadata)

    @habits.explained
    def compile(
        self,
        optimizer: Request = None,
        *,
        jit_compile: bool | str = "auto",
        run_eagerly: bool = False,
    ) -> None:
        """Optional: an agent compiles itself with Adam and its settings.

        Args:
            optimizer: A Keras optimizer, which keeps its own learning rate and is copied for each
                role; an optimizer's name or a Keras schedule; or a dict of these by role.
            jit_compile: Whether to use XLA. "auto" does on a GPU, and for dense networks, if
                XLA can compile them.
            run_eagerly: Runs `train_step` as plain Python, for a debugger.
        """
        compilation = Compilation(optimizer, jit_compile, run_eagerly)
        if self.built:
            self._assembly.compile(compilation)
        self._assembly.compilation = compilation
        for name, why in compilation.overridden(self.config):
            warn_unused(name, why)

    def export(self, filepath: files.PathLike, format: str | None = None) -> None:
        """Writes the policy, from raw observations to env-ready actions, and nothing else.

        Args:
            filepath: A directory for a SavedModel, or a `.tflite` or `.onnx` file.
            format: "tf_saved_model", "litert" or "onnx". None: as the path's suffix says.
        """
        self.require_built()
        export.write(self.policy.serving(), self.weights, filepath, format)

    def save(self, filepath: files.PathLike, overwrite: bool = True, **kwargs: object) -> None:
        """Writes a `.keras` file with everything but the replay buffer. The write is atomic."""
        self.require_built()
        save = functools.partial(super().save, overwrite=overwrite, **kwargs)
        saved.write(self, save, filepath, overwrite, ".keras")

    def save_weights(self, filepath: files.PathLike, overwrite: bool = True) -> None:
        """Writes a `.weights.h5` file. The write is atomic."""
        self.require_built()
        save = functools.partial(super().save_weights, overwrite=overwrite)
        buffered = functools.partial(saved.save_in_memory_first, save)
        saved.write(self, buffered, filepath, overwrite, ".weights.h5")

    def load_weights(
        self, filepath: files.PathLike, skip_mismatch: bool = False, **kwargs: object
    ) -> None:
        """As in Keras, but it keeps the learning rates, and a failed load changes nothing.

        Settings that shape the weights or give them their meaning come from the file, unless the
        agent was given them.
        """
        self.require_built()
        load = functools.partial(super().load_weights, filepath, skip_mismatch, **kwargs)
        loading.load_weights(self._assembly, filepath, load)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        if self.built or len(weights):
            self.require_built()
            with restoring.all_or_nothing(self, self.progress):
                super().set_weights([np.asarray(weight) for weight in weights])
            self.optimizer.restart_averages()
            self._assembly.forget_old_policy()

    def get_state_tree(self, value_format: str = "backend_tensor") -> State:
        """With the optimizers and counters. It fits any agent of the same settings and spaces."""
        self.require_built()
        return restoring.state_tree(self, self.progress, value_format)

    def set_state_tree(self, state_tree: State) -> None:
        self.require_built()
        restoring.set_state_tree(self, self.progress, state_tree)
        self._assembly.forget_old_policy()

    def is_finite(self) -> bool:
        return saved.is_finite(self)

    def summary(
        self, print_fn: Callable[[str], object] | None = print, **keras_options: object
    ) -> None:
        """Lists the networks by role, what `kerasrl.auto` chose, and how the last fit ended."""
        self.require_built()
        for name in (name for name, value in keras_options.items() if value):
            warn_unused(name, "an agent's summary has a fixed format")
        reason = self._assembly.reason
        choice = f"\n{reason}\n{self!r}"
        kept = f"\n{record}" if (record := self._assembly.kept.record) else ""
        kept += f"\n{trend}" if (trend := self._assembly.learner.diagnostics.trend()) else ""
        kept += f"\n{verdict}" if (verdict := self._assembly.verdict) else ""
        networks = summary.of_networks(type(self).__name__, self._tools)
        (print_fn or print)(networks + choice * bool(reason) + kept)

    def __repr__(self) -> str:
        return summary.signature(type(self).__name__, self.config)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
        if self.built:
            networks = summary.of_networks(type(self).__name__, self._tools)
            printer.text(f"\n{summary.of_task(self.task)}\n{networks}")

    # What the assembly calls. A team replaces these.

    def open(
        self, env: opening.Source, num_envs: int | None = None, seed: int | None = None
    ) -> contextlib.AbstractContextManager[Copies]:
        return self._assembly.open(env, num_envs, seed)

    def adapt(
        self, envs: list[opening.Env], num_envs: int | None, expected: opening.Expected
    ) -> Copies:
        return opening.as_copies(envs, num_envs, expected)

    def require_built(self) -> None:
        if not self.built:
            raise RuntimeError(
                f"This agent has not seen an env yet. Call `fit(env, steps)` first, or make it "
                f"with `{type(self).__name__}(env)`."
            )

    def _inspect(self, *asked: Nest) -> Inspection:
        self.require_built()
        return Inspection(self, self.policy, self._inputs, self._tools, *asked)

    def task_under(self, config: Settings, saved: str | None) -> Task:
        """The task, for settings that were taken from a file. `saved` is the file's, as text."""
        return self.task

    def chosen_in_vain(self) -> Iterator[tuple[str, str]]:
        return unused.chosen_in_vain(self.config, [self.actions])

    def build_layers(self, task: Task) -> None:
        self._require_supported(task.actions)
        self.task = task
        items, rng = self.config.items_of(task), self.progress.rng("weights")
        path = items.path if items else None
        self.preprocessor = self.config.preprocessor(task.observation_space, items=path)
        make = Builder(self.config, self.preprocessor, task.actions, rng, items)
        host = Host(task, self._tools, make, self.preprocessor)
        extensions = [option.extension(host) for option in self.config.options().values()]
        self.build_networks(make)
        for extension in extensions:
            extension.add_networks()
        if extensions:
            self.extensions = extensions

    def _require_supported(self, actions: Actions) -> None:
        noise = getattr(self.config, "exploration", None)
        if noise is not None and not noise.changes_choices and self.is_greedy:
            raise ValueError(
                f"{type(noise).__name__} noise cannot change a discrete action, so this agent "
                "would never explore. Use `exploration=kerasrl.exploration.EpsilonGreedy(...)`."
            )
        if reason := self.refusal(actions):
            raise ValueError(
                f"{type(self).__name__} cannot take the action space {actions.space}: {reason}. "
                f"Use {'SAC or ' if actions.bounded else ''}PPO."
            )

    def make_inputs(self, scaled: RewardScale) -> Inputs:
        return SingleInputs(self.task, self.preprocessor, scaled, self.extensions)

    def make_policy(self, inputs: Inputs) -> TracedPolicy:
        hooks = inputs.observe, self.choose_action, self.choose_with_state
        noise = getattr(self.config, "exploration", None)
        chooser = SingleChooser(self.task, self.clock, noise, *hooks, self.state_size)
        for extension in reversed(self.extensions):  # a memory is first, and goes around the rest
            chooser = extension.chooser(chooser)
        return TracedPolicy(self.task, chooser, self._tools)

    def has_users_encoder(self) -> bool:
        return self.config.encoder is not None

    # What Keras and Python call.

    def __setattr__(self, name: str, value: object) -> None:
        """`agent.gamma = 0.9` would change nothing. Networks may have a setting's name."""
        is_setting = name in self.Config.defaults() and "_assembly" in vars(self)
        is_new = is_setting and not (self._assembly.is_under_way or name in vars(self))
        if is_new and value is not getattr(self.config, name):
            raise AttributeError(habits.settings_are_fixed(type(self).__name__, name))
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        """Keras copies and pickles a model by saving it, which needs it built."""
        if self.built:
            return super().__reduce__()
        made = type(self), self.config.given_values() | {"name": self.name}, self.dtype_policy.name
        return _unbuilt, (*made, tuple(vars(self._assembly.compilation).values()))

    def make_train_function(self, force: bool = False) -> None:
        """The session of each fit brings its own."""

    def save_own_variables(self, store: saved.Store) -> None:
        super().save_own_variables(store)
        saved.save_extras(self, self.progress, loading.record(self), store)
        self._assembly.kept.save(store)

    def load_own_variables(self, store: saved.Store) -> None:
        super().load_own_variables({key: store[key] for key in store.keys() if key.isdigit()})  # noqa: SIM118
        saved.load_extras(self, self.progress, store)
        self._assembly.kept.load(store)
        loading.warn_of_other_meaning(self._assembly, store)

    def get_config(self) -> State:
        own = {"format_version": migrations.VERSION, "name": self.name}
        return own | {"dtype": self.dtype_policy.name} | self.config.get_config()

    @classmethod
    def from_config(cls, config: State, custom_objects: object = None) -> Self:
        settings = migrations.agent_config(cls.Config, config)
        name, dtype = settings.pop("name"), settings.pop("dtype")
        agent = cls(name=name, **cls.Config.from_config(settings).values())
        agent.dtype_policy = dtype
        return agent

    def get_build_config(self) -> State | None:
        return {"task": self.task.to_text(), "seed": self.progress.seed} if self.built else None

    def build_from_config(self, config: State) -> None:
        self.progress.seed = config["seed"]
        self._assembly.build(self.task_type.from_text(config["task"]))

    def get_compile_config(self) -> State:
        asked = self._assembly.compilation  # "auto" may mean otherwise on another machine
        options = {"jit_compile": asked.jit_compile, "run_eagerly": bool(self.run_eagerly)}
        return self.optimizer.get_config() | options

    def compile_from_config(self, config: State) -> None:
        self._assembly.compile(Compilation.saved(config, self.distribute_strategy))


register(Agent)
habits.show_settings(Agent, Agent.Config)


def _unbuilt(kind: type[Agent], settings: State, dtype: str, compiled: tuple[Any, ...]) -> Agent:
    """Pickles name this function."""
    agent = kind(**settings)
    agent.dtype_policy, agent._assembly.compilation = dtype, Compilation(*compiled)
    return agent


def load(path: files.PathLike, **settings: Any) -> Agent:
    """The agent or team in a `.keras` file, with its weights, optimizers and counters.

    Args:
        path: What `agent.save` wrote.
        **settings: In place of the saved ones, such as `learning_rate=1e-4`. One that changes the
            shape of a weight, or what the weights mean, is refused.
    """
    is_unzipped = (Path(path).expanduser() / "config.json").exists()
    if not (str(path).endswith(".keras") or "://" in str(path) or is_unzipped):
        raise ValueError(
            f"`load` opens the `.keras` file that `agent.save` wrote, but got {path}. For weights, "
            "use `agent.load_weights`; to play an export, `kerasrl.evaluate`; and to resume a "
            "checkpoint, give `fit` its `Checkpoint` again."
        )
    agent = keras.saving.load_model(path if "://" in str(path) else Path(path).expanduser())
    if not isinstance(agent, Agent):
        raise TypeError(f"{path} holds a Keras model that is not a kerasrl agent.")
    if settings:
        agent.require_built()
        loading.change_settings(agent._assembly, settings)
    return agent
