"""Sets up a fit, on envs or on data, and runs it as one call of `keras.Model.fit`."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import tensorflow as tf

from kerasrl.base import devices, internals
from kerasrl.base.settings import warn_unused, whole_number
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.callbacks.base import Callbacks, overriding
from kerasrl.callbacks.progress_bar import ProgressBar, verbosity
from kerasrl.distributed.pool import worker_pool
from kerasrl.distributed.worker import Job
from kerasrl.distributed.workers import Workers
from kerasrl.envs.adapters import opening, opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.tensor import TensorCopies
from kerasrl.options.imitation import Pupil
from kerasrl.policies.sources import Playable
from kerasrl.replay import Replay
from kerasrl.replay.feeds import Feed, ReplayFeed
from kerasrl.rollouts.collector import Collecting, Collector, new_seed
from kerasrl.spaces.columns import Arrays
from kerasrl.training import filling
from kerasrl.training.apart import opened_apart
from kerasrl.training.baseline import Baseline
from kerasrl.training.budget import Budget, Length
from kerasrl.training.device.collector import GraphCollector
from kerasrl.training.device.loop import DeviceLoop, needs_host
from kerasrl.training.env_loop import EnvLoop
from kerasrl.training.keeping.arena import Arena
from kerasrl.training.keeping.keeper import Keeper
from kerasrl.training.keras_loop import enter_keras, placeholders
from kerasrl.training.learner import Trainee
from kerasrl.training.loop import Loop
from kerasrl.training.offline import DatasetLoop, LogsLoop, Pace
from kerasrl.training.overlap import OverlappedLoop, needs_turns
from kerasrl.training.run import Run
from kerasrl.training.timed import TimedBudget
from kerasrl.training.validation import Validation

_MOST_TENSOR_COPIES = 16  # in a play-off, where the policy acts for the idle ones too


class Trainer:
    """For one call of `fit`. What it opens on the way stays open until that call ends."""

    def __init__(
        self,
        trainee: Trainee,
        callbacks: Callbacks | None = None,
        validation: Validation | None = None,
        info_keys: Sequence[str] = (),
        verbose: int | str = 0,
    ) -> None:
        self._trainee, self._model, self._validation = trainee, trainee.model, validation
        self._info_keys, self._verbose = info_keys, verbosity(verbose)
        self._stack, self._stopwatch = contextlib.ExitStack(), Stopwatch()
        self._baseline: Baseline | None = None
        self._given = keras.tree.flatten(callbacks) if callbacks else []
        for each in self._given:
            if not isinstance(each, keras.callbacks.Callback):
                raise TypeError(f"`callbacks` must hold Keras callback objects, but got {each!r}.")

    @contextlib.contextmanager
    def against(
        self,
        source: "Playable | None",
        env: opening.Source,
        asked: Length,
        opponent: opponents.Opponent,
    ) -> Iterator[None]:
        """Around a fit. Any baseline plays before it, and the agent afterwards, off the clock."""
        trainee, config = self._trainee, self._model.config
        if source is not None:
            if env is None or isinstance(env, Mapping):
                raise ValueError("A `baseline` needs an env. Give one as `validation_data`.")
            self._baseline = Baseline(source, env, opponent)
            with self._stopwatch.paused():
                self._baseline.measure(
                    trainee, asked or Length(config.budget, config.budget_minutes)
                )
            self._given.insert(0, self._baseline)
        yield
        is_judged = self._baseline and self._model.is_finite()
        trainee.verdict = self._baseline.verdict(trainee) if self._baseline and is_judged else None
        self._model.history.verdict = trainee.verdict
        if self._verbose and trainee.verdict:
            print(trainee.verdict, flush=True)

    def on_env(
        self,
        env: opening.Source,
        asked: Length,
        epochs: int | None = None,
        num_envs: int | None = None,
        workers: int | Workers | None = None,
        opponent: opponents.Opponent = None,
        logs: object = None,
    ) -> keras.callbacks.History:
        model, progress = self._model, self._model.progress
        with self._running(takes_steps=True) as run:
            if len(run.opponents) + (opponent is not None) > 1:
                raise ValueError(
                    "Give one `SelfPlay` callback or one fixed `opponent`, not several."
                )
            surveyed = self._trainee.surveyed
            with run.resuming():
                budget = self._budget(asked, epochs, run.resumes)
                num_envs = self._num_envs(env, num_envs)
                if workers is None:
                    loop, make_feed = self._here(env, num_envs, run, opponent, logs is not None)
                else:
                    loop, make_feed = self._with_workers(env, num_envs, run, opponent, workers)
                loop.budget, logged = budget, self._logged(logs, loop.copies)
                if run.play_off_share is not None:
                    loop.keeper = self._keeper(loop, run.play_off_share)
                self._enter(loop)
                run.begin(loop)
            self._trainee.surveyed = None
            if not run.resumes:
                if self._verbose and self._trainee.reason and not progress.steps:
                    print(f"`auto` chose {type(model).__name__}, and `agent.summary()` says why.")
                if surveyed:
                    surveyed.count(progress, loop.store, loop.learner.diagnostics, env)
                budget.start()
            if budget.is_finished:
                given = "minutes" if budget.time() else "steps"
                print(
                    f"This run of {budget.steps_done:,} steps has already finished. With a "
                    f"`Checkpoint`, `{given}` is the total, so ask for more than that to extend it."
                )
                model.history = run.history
                return run.history
            self._seat_teacher(loop.copies)
            budget.split(first_epoch=len(run.history.epoch))
            feed = make_feed()
            if logged is not None:
                assert isinstance(feed, ReplayFeed)
                feed.mix_in(logged, model.config.log_share)
            cycles = loop.prepare(feed)
            last = [ProgressBar(progress.steps, budget, self._verbose), run.history]
            data = placeholders(model)
            history = enter_keras(loop, data, budget.epoch_numbers, cycles, self._validation, last)
            if self._verbose and (trend := loop.learner.diagnostics.trend()):
                print(trend, flush=True)
            return history

    def on_data(
        self,
        dataset: tf.data.Dataset | None,
        updates: int | None,
        epochs: range = range(1),
        minutes: float | None = None,
    ) -> keras.callbacks.History:
        """`updates` in each epoch, on a dataset's batches, or without one on the replay's."""
        learner, model = self._trainee.learner, self._model
        with self._running(takes_steps=False) as run:
            if run.opponents:
                raise ValueError(
                    "Leave out `SelfPlay` and `opponent`: they are for turn-based games, not "
                    "datasets."
                )
            self._warn_of_env_settings()
            pace, callbacks = Pace(updates, epochs, minutes, self._stopwatch), self._callbacks(run)
            if dataset is None:
                loop: Loop = LogsLoop(learner, callbacks, pace)
                dataset, updates = placeholders(model), pace.batches
            elif pace.is_sliced:
                loop = DatasetLoop(learner, callbacks, pace)
                dataset, updates = dataset.repeat(), pace.batches
            elif updates is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
                raise ValueError(
                    "This dataset is endless. Say how many updates with `steps_per_epoch`, or for "
                    "how many `minutes`."
                )
            else:
                pace.batches = updates or int(dataset.cardinality())
                loop = DatasetLoop(learner, callbacks, pace)
            self._enter(loop)
            return enter_keras(loop, dataset, epochs, updates, self._validation, (), self._verbose)

    def on_batch(self, batch: Arrays) -> dict[str, float]:
        loop = DatasetLoop(self._trainee.learner, self._callbacks(), Pace())
        with loop.interrupt, contextlib.ExitStack() as stack:
            if self._model.train_function is None:
                stack.enter_context(self._model.optimizer.between_fits())
            loop.update(batch)
        return loop.batch_logs()

    def _seat_teacher(self, copies: Copies) -> None:
        for pupil in (each for each in self._model.extensions if isinstance(each, Pupil)):
            baseline = self._baseline
            pupil.teach(baseline.player(copies) if baseline and baseline.can_teach else None)
            self._stack.callback(pupil.teach, None)
            if pupil.needs_teacher and not baseline:
                warn_unused("imitation", "`fit` has no `baseline` to learn from")
            elif pupil.needs_teacher and baseline and not baseline.can_teach:
                warnings.warn(
                    "The baseline gives different actions for the same observations, so the agent "
                    "does not learn from it. To allow that, make it a deterministic function of "
                    "the observation alone, which keeps no state and does not read the env.",
                    stacklevel=4,
                )

    def _budget(self, asked: Length, epochs: int | None, resumes: bool) -> Budget:
        config, progress = self._model.config, self._model.progress
        whole, surveyed = Length(config.budget, config.budget_minutes), self._trainee.surveyed
        if not asked:
            used = progress.steps + (surveyed.steps if surveyed else 0), progress.milliseconds
            whole.require_more_than(*((0, 0) if resumes else used))
        if asked.minutes or whole.minutes:
            return TimedBudget(progress, asked, whole, epochs, self._stopwatch)
        return Budget(progress, asked, whole, epochs)

    @contextlib.contextmanager
    def _running(self, takes_steps: bool) -> Iterator[Run]:
        if self._model.train_function is not None:
            raise RuntimeError(
                "This agent is already in `fit`. Call it again once that has returned."
            )
        run = Run(self._trainee, self._given, takes_steps, bool(self._verbose))
        with self._stack:
            for callback in overriding(self._given, "attached"):
                self._stack.enter_context(callback.attached(run))
            yield run

    def _callbacks(self, run: Run | None = None) -> Callbacks:
        """The agent's defaults, less those of a kind that the user gave, and then the user's."""
        defaults = self._model.default_callbacks()
        defaults = [d for d in defaults if not any(isinstance(c, type(d)) for c in self._given)]
        for callback in overriding(defaults, "attached") if run else ():
            self._stack.enter_context(callback.attached(run))
        for callback in (found := [*defaults, *self._given]):
            callback.set_model(self._model)
        return found

    def _enter(self, loop: Loop) -> None:
        """Makes the loop the model's `train_function`."""
        model, stack, trainee = self._model, self._stack, self._trainee
        optimizer = model.optimizer

        def leave() -> None:
            model.train_function, model.steps_per_execution = None, 1
            optimizer.rates.resuming = optimizer.is_steered = False
            internals.forget_initial_epoch(model)

        stack.callback(leave)
        model.train_function, model.steps_per_execution = loop.train_function, loop.updates_per_call
        optimizer.rates.at_start, optimizer.is_steered = (
            optimizer.plain_rates(),
            loop.stock.sets_rates,
        )
        if optimizer.is_steered and "anneal" in model.config.chosen():
            warn_unused("anneal", "a callback sets the learning rate")
        if len(tf.config.list_logical_devices()) > 1:  # a tensor env's rows go there too
            stack.enter_context(devices.beside_weights(model))
        if self._validation:
            parts = trainee.open, trainee.policy, loop, self._stopwatch
            stack.enter_context(self._validation.opened(*parts))
        stack.callback(loop.close)

    def _num_envs(self, env: opening.Source, asked: int | None) -> int | None:
        config = self._model.config
        if asked is None and (opening.is_shared(env) or not opening.is_instance(env)):
            return config.num_envs
        if asked is None and "num_envs" in config.chosen():
            warn_unused("num_envs", "parallel envs are made only from an id or a function")
        return asked

    def _here(
        self,
        env: opening.Source,
        num_envs: int | None,
        run: Run,
        opponent: opponents.Opponent,
        has_logs: bool,
    ) -> tuple[EnvLoop, Callable[[], Feed]]:
        """Collects in this process, and for a tensor env on its device."""
        progress, trainee = self._model.progress, self._trainee
        first_seed = new_seed(progress.rng("collect"))  # as the collector will draw it
        is_apart = self._model.config.subprocesses
        opener = functools.partial(opened_apart, trainee) if is_apart else trainee.open
        copies = self._stack.enter_context(opener(env, num_envs, first_seed))
        learner, callbacks = trainee.learner, self._callbacks(run)
        opponents.seat(opponent, copies)
        for make in run.opponents:
            if not isinstance(copies, GameCopies):
                raise ValueError(
                    "Leave out `SelfPlay` and `opponent`: they are only for a single agent on a "
                    "turn-based PettingZoo env."
                )
            copies.opponents = make()
        keys, gamma = self._info_keys, learner.config.scaling_gamma
        collector: Collecting
        kind = EnvLoop
        if not isinstance(copies, TensorCopies):
            rng = progress.rng("collect")
            collector = Collector(trainee.policy, copies, progress, rng, keys, gamma)
        else:
            collector = GraphCollector(trainee.policy, copies, learner.tools, keys, gamma)
            if reason := "`logs`" if has_logs else needs_host(learner, copies.count):
                _warn_of_fallback(
                    reason, "storing and sampling transitions there, as for a Gymnasium env"
                )
            else:
                kind = DeviceLoop
        if getattr(learner.config, "overlap", False):
            if not (reason := needs_turns(learner, collector)):
                kind = OverlappedLoop
            elif "overlap" in learner.config.chosen():
                warn_unused("overlap", reason)
        make_feed = functools.partial(learner.plan.feed, learner.store, progress, copies.count)
        return kind(learner, callbacks, collector), make_feed

    def _with_workers(
        self,
        env: opening.Source,
        num_envs: int | None,
        run: Run,
        opponent: opponents.Opponent,
        workers: int | Workers,
    ) -> tuple[EnvLoop, Callable[[], Feed]]:
        if not isinstance(workers, Workers):
            workers = Workers(whole_number(workers, "workers"))
        if run.opponents or opponent is not None:
            raise ValueError(
                "Leave out `SelfPlay` and `opponent`: with `workers`, the agent always plays its "
                "latest policy."
            )
        for name in sorted({"subprocesses", "overlap"} & self._model.config.chosen().keys()):
            warn_unused(name, "`workers` step the envs")
        trainee = self._trainee
        copies = self._stack.enter_context(trainee.open(env))  # which only show the spaces
        if isinstance(copies, TensorCopies):
            _warn_of_fallback("`workers`", "its `as_gymnasium()` form")
        job = Job(trainee.twin(), env, num_envs, self._info_keys)
        pool, make_feed = self._stack.enter_context(worker_pool(trainee, copies, job, workers))
        return EnvLoop(trainee.learner, self._callbacks(run), pool), make_feed

    def _keeper(self, loop: EnvLoop, share: float) -> Keeper:
        copies = loop.copies
        if isinstance(copies, TensorCopies) and copies.count > _MOST_TENSOR_COPIES:
            copies = self._stack.enter_context(self._trainee.open(copies.env, _MOST_TENSOR_COPIES))
        arena = Arena(self._model, copies, loop.interrupt)
        keeper = Keeper(loop.learner, arena, share, loop.collector.count)
        self._stack.callback(keeper.settle)
        return keeper

    def _logged(self, logs: object, copies: Copies) -> Replay | None:
        """Stored before a resume, which then sets the counters and statistics that this moves."""
        if logs is not None:
            return filling.as_replay(logs, self._trainee.learner, copies.sources)
        if "log_share" in self._model.config.chosen():
            warn_unused("log_share", "this fit has no `logs`")
        return None

    def _warn_of_env_settings(self) -> None:
        if self._info_keys and self._validation is None:
            warn_unused("info_keys", "with no env and no `validation_data`, no episode is played")
        for hook in ("on_episode_end", "on_interval"):
            for callback in overriding(self._given, hook):
                warn_unused(f"{type(callback).__name__}.{hook}", "this fit takes no env steps")


def _warn_of_fallback(reason: str, instead: str) -> None:
    warnings.warn(
        f"This tensor env could stay on the device, but {reason} needs the host. So the fit falls "
        f"back to {instead}, which is slower.",
        stacklevel=6,
    )
