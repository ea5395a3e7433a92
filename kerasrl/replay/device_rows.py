"""A store's rows on the device, for a fit whose env runs there too."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from kerasrl.base.memory import require_room
from kerasrl.base.types import Tensors
from kerasrl.ops.batch import BETWEEN
from kerasrl.replay.buffer import Replay
from kerasrl.replay.rollout import ONLY_FOR_ANNOTATION, Rollout
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays, Column

_PIECE = 2**16  # rows that cross between host and device at once
_LINK = "successor"
# TensorFlow keeps int32 variables on the host, and has no GPU kernel that scatters bools.
_WIDER = {"int32": np.int64, "bool": np.uint8}


class DeviceRows:
    """A variable for each column. Past its `size` slots, a spare one takes unwanted writes."""

    def __init__(self, columns: Mapping[str, Column], size: int) -> None:
        self.columns, self.size = columns, size
        needed = size * sum(column.zeros().nbytes for column in columns.values())
        require_room(needed, f"Keeping {size:,} rows on the device", "`buffer_size` or `num_envs`")
        self._variables = {
            name: tf.Variable(
                tf.zeros((size + 1, *c.shape), _WIDER.get(np.dtype(c.dtype).name, c.dtype)),
                trainable=False,
            )
            for name, c in columns.items()
        }

    def write(self, slots: tf.Tensor, rows: Tensors, wanted: tf.Tensor | bool = True) -> None:
        places = tf.where(wanted, slots, tf.constant(self.size, tf.int64))[:, None]
        for name, variable in self._variables.items():
            if name in rows:
                variable.scatter_nd_update(places, tf.cast(rows[name], variable.dtype))

    def read(self, name: str, slots: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._variables[name], slots), self.columns[name].dtype)

    def fetch(self, slots: np.ndarray) -> Arrays:
        return {name: self.read(name, slots).numpy() for name in self.columns}

    def release(self) -> None:
        """A compiled program that is kept for reuse would keep the memory too."""
        for variable in self._variables.values():
            tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.zeros(0, variable.dtype))


class DeviceStore:
    """Stands in for `store` during one fit, with the same slots and links.

    The store goes on counting rows and drawing slots. It gets the rows in `hand_back`.
    """

    def __init__(self, store: Storage, copies: int, size: int) -> None:
        self._store, self._copies = store, copies
        self.rows = DeviceRows(store.columns | {_LINK: Column((), np.dtype(np.int64))}, size)
        self._added = self._handed_back = store.added
        for slots in _pieces(np.arange(len(store))):
            rows = {name: store.read(name, slots) for name in store.columns}
            self.rows.write(slots, rows | {_LINK: store.successor[slots]})

    def count(self, rows: int) -> None:
        """Tells the store of rows that are about to be written, or if negative were not."""
        if self._store.added > self._added:
            raise RuntimeError(
                "Transitions were added to the replay buffer during a fit on a tensor env, which "
                "keeps it on the device. Add them before `fit`."
            )
        self._handed_back = min(self._handed_back, self._store.added)  # it may have been cleared
        self._store.count_only(rows)
        self._added = self._store.added

    def hand_back(self, open_episodes: list[int]) -> None:
        store = self._store
        if store.added != self._added:  # cleared, so there is nothing to bring
            return
        missing = store.latest(store.added - self._handed_back)
        store.added, self._handed_back = store.added - len(missing), store.added
        for slots in _pieces(missing):
            store.add(self.rows.fetch(slots))
            store.keep_open([*open_episodes, *store.read("episode", slots[-self._copies :])])
        store.keep_open(open_episodes)

    def add(self, added: tf.Tensor, row: Tensors, is_sound: tf.Tensor) -> None:
        """Writes a step of each copy, after `added` rows."""
        copies, size = self._copies, self.rows.size
        slots = (added + np.arange(copies)) % size
        self.rows.write(slots, row | {_LINK: np.full(copies, -1)}, is_sound)
        goes_on = is_sound & (row["time"] > 0) & (added >= copies)
        self.rows.write((slots - copies) % size, {_LINK: slots}, goes_on)

    def transitions(self, slots: tf.Tensor, horizon: tf.Tensor) -> Tensors:
        """What `Replay.batch_at` gives, less the weights."""
        store, read = self._store, self.rows.read
        assert isinstance(store, Replay)
        last, reward, discount = (
            slots,
            read("reward", slots),
            tf.fill(slots.shape, store.gamma * 1.0),
        )
        inside, shares = [], []
        for ahead in range(1, store.n_step):
            following = read(_LINK, last)
            goes_on = (following >= 0) & (ahead < horizon)
            last = tf.where(goes_on, following, last)
            inside.append(last)
            shares.append(discount * tf.cast(goes_on, tf.float32))
            reward += shares[-1] * read("reward", last)
            discount = tf.where(goes_on, discount * store.gamma, discount)
        batch = {name: read(name, slots) for name in store.columns_at_start}
        batch |= {name: read(name, last) for name in store.columns_at_end}
        if store.steps_between:
            names, at = [n.removeprefix("next_") for n in store.columns_at_end], tf.stack(inside, 1)
            batch |= {BETWEEN + name: read(name, at) for name in names}
            batch[BETWEEN + "discount"] = tf.stack(shares, 1)
        alive = tf.cast(~read("terminated", last), tf.float32)
        return batch | {"reward": reward, "discount": discount * alive}

    def in_order(self, count: int) -> Tensors:
        """What `Rollout.in_order` gives, but copy by copy."""
        store, read = self._store, self.rows.read
        assert isinstance(store, Rollout)
        slots = tf.reshape(tf.transpose(tf.reshape(tf.range(count), [-1, self._copies])), [-1])
        return {
            name: read(name, slots) for name in store.columns if name not in ONLY_FOR_ANNOTATION
        } | {
            "discount": store.gamma * tf.cast(~read("terminated", slots), tf.float32),
            "continues": tf.cast(read(_LINK, slots) >= 0, tf.float32),
            "weight": tf.ones(count),
        }


def _pieces(slots: np.ndarray) -> list[np.ndarray]:
    return [slots[start : start + _PIECE] for start in range(0, len(slots), _PIECE)]
