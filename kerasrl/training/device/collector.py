"""Steps a tensor env's copies with a policy, inside one graph."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mode, State, Tensors
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.tensor import TensorCopies
from kerasrl.envs.adapters.tensor_calls import Flat, TensorCalls
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.device_rows import DeviceRows
from kerasrl.rollouts.collector import joined, new_seed
from kerasrl.rollouts.endings import Endings
from kerasrl.rollouts.means import Means
from kerasrl.rollouts.step_checks import StepChecks
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.updates.programs import Program, SettingsTable
from kerasrl.updates.rewards import RUNNING_RETURN
from kerasrl.updates.tools import UpdateTools

_MOST_PENDING_BYTES = 2**23
_SCRAMBLE = 0x5BD1E995  # so that an env's `seed + 1` is not the seed of its next step

Write = Callable[[tf.Tensor, Tensors, tf.Tensor], None]  # from the tick, its row, and `is_sound`


class Order(NamedTuple):
    """What one call is to collect. A tick is a step of every copy."""

    ticks: tf.Tensor
    is_random: tf.Tensor
    noise_scale: tf.Tensor
    progress: tf.Tensor


class _Tick(NamedTuple):
    row: Tensors
    carried: Tensors
    score: tf.Tensor  # [3, E]: each ended episode's length, return and number
    shown: tuple[Flat, Flat]  # the observations before and after, as the env gave them


class GraphCollector:
    """A `Collecting`. What the copies carry from tick to tick stays on the device.

    A fit that also learns there traces `play` into its own program, and gives `accept` the results.
    """

    policy_variables = ()  # the graph reads the weights themselves

    def __init__(
        self,
        policy: TracedPolicy,
        copies: TensorCopies,
        tools: UpdateTools,
        info_keys: Sequence[str],
        scaling_gamma: float | None,
    ) -> None:
        self.copies: Copies = copies
        self.count, self.info_keys = copies.count, info_keys
        self.pending, self._tools, progress = 0, tools, tools.progress
        self._policy, self._progress, self._clock = policy, progress, tools.clock
        self._rng, self._gamma = progress.rng("collect"), scaling_gamma or 0.0
        self._env, self._task = TensorCalls(copies.env, self.count), copies.task
        self._checks = StepChecks(self._task, lambda: progress.steps + self.pending)
        self._memory = policy.memory("random") | policy.memory("explore")
        self._bootstraps = tools.model.config.bootstrap_truncated
        self._rows: list[Arrays] = []
        self._has_warm_up = False
        self.carried = self._blank()
        row_bytes = sum(column.zeros().nbytes for column in self._task.row_columns.values())
        self.most_pending = (
            min(max(_MOST_PENDING_BYTES // row_bytes // self.count, 1), 256) * self.count
        )

    def reset(self) -> None:
        first, seed = self._progress.episodes, new_seed(self._rng)
        self._progress.episodes += self.count
        state = self._env.reset(tf.constant([seed, -1]))
        self.carried = self._blank() | _named(state)
        self.carried["numbers"] = tf.range(first, first + self.count, dtype=tf.int64)
        self.carried["counters"] = tf.constant([seed, 0, first + self.count], tf.int64)

    def use(self, mode: Mode, refresh: bool = False) -> None:
        self._has_warm_up |= mode == "random"  # it comes first, or not at all
        self._settings = mode == "random", self._progress.noise_scale, self._progress.fraction

    def order(self, ticks: int) -> list[float]:
        """The numbers of an `Order`."""
        return [ticks, *self._settings]

    def load(self, weights: np.ndarray) -> None:
        pass

    def advance(self, wanted: int) -> list[Endings]:
        buffer, program = self._alone
        order = self.order(-(-wanted // self.count))
        ticks, endings = self.accept(
            program(tf.constant(order, tf.float64), *self.carried.values())
        )
        if not ticks:
            self.refuse_next_tick(program.uses_xla)
        self._rows.append(buffer.fetch(np.arange(ticks * self.count)))
        self.pending += ticks * self.count
        return endings

    def drain(self) -> Arrays:
        rows, self._rows, self.pending = self._rows, [], 0
        return joined(rows)

    def open_episodes(self) -> list[int]:
        return self.carried["numbers"].numpy().tolist()

    def report(self, means: Means) -> None:
        pass

    def keep_journals(self) -> None:
        pass

    def get_state(self) -> State:
        """Another kind of collector goes on from it with new episodes."""
        carried = {name: tensor.numpy() for name, tensor in self.carried.items()}
        rng = self._rng.bit_generator.state
        return {"rng": rng, "journals": [None] * self.count, "carried": carried}

    def set_state(self, state: State) -> int:
        self._rng.bit_generator.state = state["rng"]
        saved = {name: tf.constant(array) for name, array in state.get("carried", {}).items()}
        if _forms(saved) != _forms(self.carried):
            self.reset()
            return len(state["journals"])
        self.carried = {name: saved[name] for name in self.carried}
        return 0

    def accept(self, results: Sequence[tf.Tensor]) -> tuple[int, list[Endings]]:
        """Takes what `play` returned. Gives the ticks that were sound, and what they ended."""
        played, scores, *carried = results
        self.carried = dict(zip(self.carried, carried, strict=True))
        played, scores = int(played.numpy()), scores.numpy()
        ticks, copies = np.nonzero(scores[:played, 0])
        if not len(ticks):
            return played, []
        lengths, returns, numbers = scores[ticks, :, copies].T
        self._progress.episodes += len(ticks)
        steps = self._progress.steps + self.pending + (ticks + 1) * self.count
        figures = {"return": returns, "episode_length": lengths.astype(np.int64)}
        return played, [Endings(numbers.astype(np.int64), copies, steps, figures)]

    def refuse_next_tick(self, used_xla: bool) -> None:
        """The graph stopped before it, so the same tick can be played again and looked at."""

        def tick(numbers: tf.Tensor, *carried: tf.Tensor) -> _Tick:
            return self._tick(dict(zip(self.carried, carried, strict=True)), _order(numbers))

        again = tf.function(tick, jit_compile=used_xla, autograph=False)
        row, _, _, shown = again(tf.constant(self.order(1), tf.float64), *self.carried.values())
        for observation in shown:
            self._env.in_space(observation)
        self._checks.row({name: tensor.numpy() for name, tensor in row.items()})
        raise ValueError(
            "The env gave a value that is not finite or not in its space, but not when the step "
            "was repeated. Make its functions pure, with `tf.random.stateless_*` and their `seed`."
        )

    # In the graph.

    def play(
        self, numbers: tf.Tensor, carried: Sequence[tf.Tensor], most_ticks: int, write: Write
    ) -> list[tf.Tensor]:
        """Stops before a tick that is not sound."""
        order = _order(numbers)

        def advance(
            tick: tf.Tensor, _: tf.Tensor, scores: tf.Tensor, old: Tensors
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, Tensors]:
            row, new, score, shown = self._tick(old, order)
            is_sound = tf.reduce_all([self._checks.is_sound(row), *map(self._env.fits, shown)])
            write(tick, row, is_sound)
            new = {name: tf.where(is_sound, new[name], old[name]) for name in old}
            scores = tf.tensor_scatter_nd_update(scores, [[tick]], [score])
            return tick + tf.cast(is_sound, tf.int64), is_sound, scores, new

        start = tf.constant(0, tf.int64), True, tf.zeros([most_ticks, 3, self.count], tf.float64)
        played, _, scores, last = tf.while_loop(
            lambda tick, is_sound, *_: is_sound & (tick < order.ticks),
            advance,
            (*start, dict(zip(self.carried, carried, strict=True))),
            parallel_iterations=1,
        )
        return [played, scores, *(last[name] for name in self.carried)]

    def _tick(self, old: Tensors, order: Order) -> _Tick:
        base, ticks, episodes = tf.unstack(old["counters"])
        seed = tf.cast(tf.stack([base, ticks % 2**31 * _SCRAMBLE % 2**31]), tf.int32)
        state = [old[f"env/{i}"] for i in range(len(self._env.state_specs))]
        before = self._env.observe(state)
        view, memory = self._view(before), {name: old[name] for name in self._memory}
        step_seed, reset_seed = (tf.bitwise.bitwise_xor(seed, [n << 28, 0]) for n in (1, 2))
        action, leaves, remembered = self._choose(view, memory, order, seed)
        following, reward, terminated = self._env.step(state, leaves, step_seed)
        tally = {
            "lengths": old["lengths"] + 1,
            "returns": old["returns"] + reward,
            RUNNING_RETURN: self._gamma * old[RUNNING_RETURN] + reward,
        }
        truncated = tally["lengths"] >= self._env.time_limit
        after = self._env.observe(following)
        row = {f"next_{name}": value for name, value in self._view(after).items()} | view
        row |= {
            "action": action,
            "reward": reward,
            "terminated": terminated if self._bootstraps else terminated | truncated,
            "truncated": truncated,
        }
        row |= {
            "episode": old["numbers"],
            "time": old["lengths"],
            RUNNING_RETURN: tally[RUNNING_RETURN],
        }
        if "state" in memory:
            row |= {"state": memory["state"], "next_state": remembered["state"]}

        ended, going_on = terminated | truncated, _named(following) | remembered | tally
        going_on["numbers"], count = old["numbers"], tf.cast(ended, tf.int64)

        def restart() -> Tensors:
            fresh = {name: tf.zeros_like(value) for name, value in going_on.items()}
            fresh |= _named(self._env.reset(reset_seed))
            fresh["numbers"] = episodes + tf.cumsum(count, exclusive=True)
            return {name: _where(ended, fresh[name], value) for name, value in going_on.items()}

        new = tf.cond(tf.reduce_any(ended), restart, lambda: going_on)
        new["counters"] = tf.stack([base, ticks + 1, episodes + tf.reduce_sum(count)])
        score = tally["lengths"] * count, tally["returns"], old["numbers"]
        return _Tick(row, new, tf.stack([tf.cast(x, tf.float64) for x in score]), (before, after))

    def _choose(
        self, view: Tensors, memory: Tensors, order: Order, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Flat, Tensors]:
        def choose(mode: Mode) -> tuple[tf.Tensor, Flat, Tensors]:
            scalars = {"noise_scale": order.noise_scale, "progress": order.progress}
            with self._clock.at(seed, progress=order.progress):
                action, leaves, carried = self._policy.choose(view | memory | scalars, mode)
            return action, leaves, {name: carried.get(name, memory[name]) for name in memory}

        if not self._has_warm_up:
            return choose("explore")
        return tf.cond(order.is_random, lambda: choose("random"), lambda: choose("explore"))

    def _view(self, shown: Flat) -> Tensors:
        observation = tree.assemble(self._task.observation_space, shown)
        return self._task.view_of_tensors(observation, None)

    def _blank(self) -> Tensors:
        blank = _named([tf.zeros(spec.shape, spec.dtype) for spec in self._env.state_specs])
        blank |= {name: tf.constant(c.zeros(self.count)) for name, c in self._memory.items()}
        blank |= dict.fromkeys(["numbers", "lengths"], tf.zeros(self.count, tf.int64))
        blank |= dict.fromkeys(["returns", RUNNING_RETURN], tf.zeros(self.count, tf.float64))
        return blank | {"counters": tf.zeros(3, tf.int64)}  # the seed, the ticks and the episodes

    @functools.cached_property
    def _alone(self) -> tuple[DeviceRows, Program]:
        """For a fit that stores and learns on the host."""
        floats = dict.fromkeys(["time", RUNNING_RETURN], Column((), np.dtype(np.float32)))
        states = {
            name: self._memory["state"]
            for name in ("state", "next_state")
            if "state" in self._memory
        }
        buffer = DeviceRows(self._task.row_columns | floats | states, self.most_pending)

        def write(tick: tf.Tensor, row: Tensors, is_sound: tf.Tensor) -> None:
            buffer.write(tick * self.count + np.arange(self.count), row)

        def collect(order: tf.Tensor, *carried: tf.Tensor) -> list[tf.Tensor]:
            return self.play(order, carried, self.most_pending // self.count, write)

        specs = map(tf.TensorSpec.from_tensor, self.carried.values())
        table = SettingsTable(self._tools.model.config)
        return buffer, Program(collect, [tf.TensorSpec(4, tf.float64), *specs], self._tools, table)


def _order(numbers: tf.Tensor) -> Order:
    ticks, is_random, *scalars = tf.unstack(numbers)
    return Order(
        tf.cast(ticks, tf.int64), is_random > 0, *(tf.cast(x, tf.float32) for x in scalars)
    )


def _named(state: Flat) -> Tensors:
    return {f"env/{place}": part for place, part in enumerate(state)}


def _forms(tensors: Tensors) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec.from_tensor(tensor) for name, tensor in tensors.items()}


def _where(rows: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reshape(rows, [-1, *[1] * (chosen.shape.rank - 1)]), chosen, otherwise)
