"""Sets up the session and callbacks of a fit: on envs, on a dataset or on logs."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.settings import warn_unused, whole_number
from kerasrl.callbacks import Checkpoint, NoiseDecay, PriorityAnnealing, SelfPlay, TargetUpdate
from kerasrl.callbacks.base import overriding
from kerasrl.callbacks.progress_bar import ProgressBar
from kerasrl.config import OffPolicyConfig
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.tensor import TensorCopies
from kerasrl.policies import opponents
from kerasrl.replay import Replay
from kerasrl.replay.feeds import Feed, ReplayFeed
from kerasrl.rollouts.collector import Collecting, Collector, new_seed
from kerasrl.training import filling
from kerasrl.training.budget import Budget
from kerasrl.training.cycle import EnvSession
from kerasrl.training.device.collector import GraphCollector
from kerasrl.training.device.loop import DeviceSession, needs_host
from kerasrl.training.keras_loop import WholeHistory, enter_keras, placeholders, running
from kerasrl.training.learning import Learning
from kerasrl.training.offline import DatasetSession, LogsSession
from kerasrl.training.resuming import Run
from kerasrl.training.session import Callbacks
from kerasrl.training.validation import Validation

_DEFAULT_EPOCHS = 20


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `Agent.fit`, less the env."""

    steps: int | None
    epochs: int | None
    num_envs: int | None
    has_workers: bool
    steps_per_epoch: int | None
    initial_epoch: int
    callbacks: Callbacks | None
    validation: Validation | None
    info_keys: Sequence[str]
    verbose: int | str
    opponent: opponents.Opponent = None
    logs: object = None

    @property
    def self_play(self) -> SelfPlay | None:
        given = keras.tree.flatten(self.callbacks or [])
        found = [callback for callback in given if isinstance(callback, SelfPlay)]
        if len(found) + (self.opponent is not None) > 1:
            raise ValueError("Give one `SelfPlay` callback or one fixed `opponent`, not several.")
        return found[0] if found else None

    def length_on_env(self) -> tuple[int, int]:
        """The steps, and the epochs."""
        if self.steps_per_epoch is not None or self.initial_epoch:
            raise ValueError(
                "`steps_per_epoch` and `initial_epoch` are for datasets. On an env, give "
                "`steps` in all, and `epochs` to split them."
            )
        if self.steps is None:
            raise ValueError("Say where and how long to train: `fit(env, steps)`.")
        steps = whole_number(self.steps, "steps")
        epochs = _DEFAULT_EPOCHS if self.epochs is None else whole_number(self.epochs, "epochs")
        return steps, min(epochs, steps)

    def length_on_dataset(self) -> tuple[int | None, range]:
        """The updates in each epoch, and the epochs' numbers."""
        if self.steps is not None or self.num_envs is not None:
            raise ValueError("On a dataset, give `steps_per_epoch`, not `steps` or `num_envs`.")
        if self.has_workers:
            raise ValueError("Workers step envs, and a dataset has none. Leave out `workers`.")
        if self.logs is not None:
            raise ValueError(
                "`logs` are mixed with an env's steps. To learn from them alone: `fit(logs)`."
            )
        refuse_opponents(self, "a dataset is no game")
        updates = self.steps_per_epoch
        updates = None if updates is None else whole_number(updates, "steps_per_epoch")
        return updates, range(self.initial_epoch, 1 if self.epochs is None else self.epochs)


class Experience(NamedTuple):
    """Where a fit's steps come from, and how they reach the update."""

    collector: Collecting
    make_feed: Callable[[], Feed]
    stays_on_device: bool = False


def first_seed(progress: Progress) -> int:
    """The seed with which `collected_here` will reset its envs."""
    return new_seed(progress.rng("collect"))


def seat_opponents(learning: Learning, copies: Copies, request: Request) -> None:
    if request.self_play is None:
        opponents.seat(request.opponent, copies)
    elif isinstance(copies, GameCopies):
        copies.opponents = request.self_play.opponents_of(learning.model, learning.policy)
    else:
        refuse_opponents(request, "this is no single agent on a turn-based PettingZoo env")


def refuse_opponents(request: Request, why: str) -> None:
    if request.self_play is not None or request.opponent is not None:
        raise ValueError(f"Leave out `SelfPlay` and `opponent`: {why}.")


def collected_here(learning: Learning, copies: Copies, request: Request) -> Experience:
    info_keys = request.info_keys
    progress, gamma = learning.progress, learning.config.scaling_gamma
    make_feed = functools.partial(learning.plan.feed, learning.store, progress, copies.count)
    if not isinstance(copies, TensorCopies):
        rng = progress.rng("collect")
        return Experience(
            Collector(learning.policy, copies, progress, rng, info_keys, gamma), make_feed
        )
    if reason := "`logs`" if request.logs is not None else needs_host(learning, copies.count):
        warn_if_tensor_env(copies, reason, "storing and drawing there, as for a Gymnasium env")
    collector = GraphCollector(learning.policy, copies, learning.updaters.tools, info_keys, gamma)
    return Experience(collector, make_feed, stays_on_device=not reason)


def warn_if_tensor_env(copies: Copies, reason: str, instead: str) -> None:
    if isinstance(copies, TensorCopies):
        warnings.warn(
            f"This tensor env could stay on the device, but {reason} needs the host. So the fit "
            f"falls back to {instead}, which is slower.",
            stacklevel=6,
        )


def needed_callbacks(learning: Learning) -> list[keras.callbacks.Callback]:
    needs = {
        TargetUpdate: learning.updaters.tools.targets,
        NoiseDecay: learning.policy.noise,
        PriorityAnnealing: learning.store.priorities,
    }
    return [kind() for kind, need in needs.items() if need]


def with_defaults(model: keras.Model, defaults: Callbacks, given: Callbacks | None) -> Callbacks:
    """The defaults, less those of a kind that the user gave, then the user's."""
    given = keras.tree.flatten(given) if given else []
    for callback in given:
        if not isinstance(callback, keras.callbacks.Callback):
            raise TypeError(f"`callbacks` must hold Keras callback objects, but got {callback!r}.")
    found = [*(d for d in defaults if not any(isinstance(c, type(d)) for c in given)), *given]
    for callback in found:
        callback.set_model(model)
    return found


def on_env(
    learning: Learning, experience: Experience, defaults: Callbacks, request: Request
) -> keras.callbacks.History:
    model, progress = learning.model, learning.progress
    plan, history = Budget(progress, *request.length_on_env()), WholeHistory()
    callbacks = with_defaults(model, defaults, request.callbacks)
    logged = None
    if request.logs is not None:
        logged = filling.as_replay(request.logs, learning, experience.collector.copies.sources)
    elif getattr(learning.config, "log_share", None) != learning.config.defaults().get("log_share"):
        warn_unused("log_share", "this fit has no `logs`")
    parts = learning.inputs, experience.collector, plan, learning.health
    kind = DeviceSession if experience.stays_on_device else EnvSession
    session = kind(learning.updaters, learning.store, callbacks, *parts)
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(learning, session, request.validation))
        if isinstance(session, DeviceSession):
            stack.enter_context(session.holding_rows_of(learning))
        for callback in callbacks:
            if isinstance(callback, Checkpoint):
                stack.enter_context(callback.attached(Run(learning, session, history), callbacks))
        if plan.steps_done >= plan.steps:
            print(
                f"This run of {plan.steps_done:,} steps has already finished. With a `Checkpoint`, "
                "`steps` is the total, so ask for more than that to extend it."
            )
            model.history = history
            return history
        plan.split(first_epoch=len(history.epoch))
        feed = experience.make_feed()
        if logged is not None:
            assert isinstance(feed, ReplayFeed) and isinstance(learning.config, OffPolicyConfig)
            feed.mix_in(logged, learning.config.log_share)
        cycles = session.prepare(feed)
        last = [ProgressBar(progress.steps, progress.total_steps, request.verbose), history]
        data = placeholders(model)
        return enter_keras(session, data, plan.epoch_numbers, cycles, request.validation, last)


def on_dataset(
    learning: Learning, dataset: tf.data.Dataset, defaults: Callbacks, request: Request
) -> keras.callbacks.History:
    updates, epochs = request.length_on_dataset()
    if updates is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("This dataset is endless. Say how many updates with `steps_per_epoch`.")
    callbacks = _without_env(learning.model, defaults, request)
    session = DatasetSession(learning.updaters, learning.store, callbacks)
    with running(learning, session, request.validation):
        return enter_keras(
            session, dataset, epochs, updates, request.validation, verbose=request.verbose
        )


def on_logs(learning: Learning, defaults: Callbacks, request: Request) -> keras.callbacks.History:
    """On those that the replay has been filled with."""
    model, config, store = learning.model, learning.config, learning.store
    assert isinstance(config, OffPolicyConfig) and isinstance(store, Replay)
    callbacks = _without_env(model, defaults, request)
    if model.optimizer.scheduled:
        warnings.warn(
            "A kerasrl schedule follows env steps, so on logs the learning rate stands still. To "
            "decay it over the updates, use one of `keras.optimizers.schedules`.",
            stacklevel=4,
        )
    updates, epochs = request.length_on_dataset()
    updates = updates or -(-len(store) // config.batch_size)
    session = LogsSession(learning.updaters, store, callbacks, config.batch_size, updates)
    with running(learning, session, request.validation, session.length):
        data = placeholders(model)
        return enter_keras(
            session, data, epochs, updates, request.validation, verbose=request.verbose
        )


def _without_env(model: keras.Model, defaults: Callbacks, request: Request) -> Callbacks:
    found = with_defaults(model, defaults, request.callbacks)
    if request.info_keys and request.validation is None:
        warn_unused("info_keys", "with no env and no `validation_data`, no episode is played")
    for hook in ("on_episode_end", "on_interval", "on_progress"):
        for callback in overriding([c for c in found if c not in defaults], hook):
            if not isinstance(callback, Checkpoint):
                warn_unused(f"{type(callback).__name__}.{hook}", "this fit takes no env steps")
    if any(isinstance(callback, Checkpoint) for callback in found):
        raise ValueError(
            "`Checkpoint` counts env steps, and a fit on a dataset or logs takes none. Use Keras's "
            "`ModelCheckpoint` or `BackupAndRestore`."
        )
    return found
