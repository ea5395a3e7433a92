"""Parts that let actors and critics remember earlier steps."""

import math
from typing import ClassVar

import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.networks import Reading, Stage, encode_members, per_member
from kerasrl.multiagent.parts.base import Part, Slots
from kerasrl.multiagent.replay import SEQUENCE
from kerasrl.multiagent.site import Site
from kerasrl.multiagent.task import side_by_side, swap
from kerasrl.options import FrameStack, Recurrent
from kerasrl.replay.storage import LONGEST_SPAN
from kerasrl.replay.windows import POSITION
from kerasrl.spaces import precision
from kerasrl.spaces.actions import concat, reshape_last


def _by_member(site: Site, state: tf.Tensor) -> tf.Tensor:
    """[B, n × S] as [n, B, S]."""
    members = site.group.size
    return swap(reshape_last(state, 1, [members, state.shape[-1] // members]))


class History(Part):
    """The actor also sees its earlier observations, and critics those and the actions taken.

    The state holds them raw, so that they are standardised by the current statistics.
    """

    slot: ClassVar[str | None] = "memory"
    steps: int = setting(2, "How many earlier steps are seen.", low=1, shapes=True)

    def arrays(self, site: Site) -> dict[str, tuple[int, ...]]:
        """The shapes of what is kept of an observation. The state has wide numbers in halves."""
        shapes = {leaf.name: leaf.column.shape for leaf in site.group.task.leaves}
        wide = filter(site.preprocessor.keeps_precision, shapes)
        return shapes | {precision.rest_of(name): shapes[name] for name in wide}

    def sizes(self, site: Site) -> list[int]:
        """Of one step in the state: each of the `arrays`, the action, and a 1."""
        return [*map(math.prod, self.arrays(site).values()), site.group.task.action_size, 1]

    def state_size(self, site: Site) -> int:
        return site.group.size * self.steps * sum(self.sizes(site))

    def remember(self, site: Site, reading: Reading, joint: tf.Tensor) -> tf.Tensor:
        group, moment, sizes = site.group, reading.moment, self.sizes(site)
        view = dict(moment.view)
        for name in filter(site.preprocessor.keeps_precision, moment.view):
            view[name], view[precision.rest_of(name)] = precision.halves(moment.view, name)
        raw = [
            reshape_last(tf.cast(view[name], tf.float32), len(shape), [math.prod(shape)])
            for name, shape in self.arrays(site).items()
        ]
        present = group.of(moment.present)[..., None]
        step = concat([swap(concat(raw)), group.actions_in(joint), present]) * present
        earlier = _by_member(site, site.state(self, moment))
        return side_by_side(concat([earlier, step])[..., sum(sizes) :])

    def actor_stage(self, site: Site, features: int) -> Stage:
        return _Past(site, self, features, with_actions=False)

    def critic_stage(self, site: Site, features: int) -> Stage:
        return _Past(site, self, features, with_actions=True)


class _Past(Stage):
    def __init__(self, site: Site, part: History, features: int, with_actions: bool) -> None:
        each = site.encoder.plain_size(site.group) + 1 + with_actions * site.group.task.action_size
        super().__init__(site, part, features + part.steps * each)
        self.with_actions = with_actions

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        site, sizes = self.site(), self.part.sizes(self.site())
        state = _by_member(site, site.state(self.part, reading.moment))
        rows = tf.reshape(state, [site.group.size, -1, sum(sizes)])  # [n, B × steps, ...]
        *raw, action, happened = tf.split(rows, sizes, -1)
        arrays = zip(self.part.arrays(site).items(), raw, strict=True)
        view = {name: reshape_last(values, 1, shape) for (name, shape), values in arrays}
        seen = encode_members(reading.encoder, site.preprocessor.prepare(view), reading.training)
        past = concat([seen * happened, happened, *[action] * self.with_actions])
        width = self.part.steps * past.shape[-1]
        return concat([features, tf.reshape(past, [site.group.size, -1, width])])


class Recurrence(Part):
    """s = GRU([o, ô], s), where a head predicts the next observation ô from the action and s.

    Critics read a GRU of their own, which is fed the last action in place of ô.
    """

    slot: ClassVar[str | None] = "memory"
    units: int = setting(32, "The size of the recurrent state.", low=1, shapes=True)
    length: int = setting(
        8, "The steps of a window that are learned from.", low=1, high=LONGEST_SPAN
    )
    burn_in: int = setting(
        8, "Burn-in steps before those, which only update the state.", low=0, high=LONGEST_SPAN
    )
    prediction: float = setting(
        0.1, "The weight of the prediction's mean squared error.", low=0, shapes=True
    )

    def window(self) -> tuple[int, int]:
        return self.burn_in, self.length

    def state_size(self, site: Site) -> int:
        each = self.units + site.encoder.plain_size(site.group)
        return site.group.size * each * site.group.learns

    def remember(self, site: Site, reading: Reading, joint: tf.Tensor) -> tf.Tensor:
        return side_by_side(reading.notes["carry"](site.group.actions_in(joint)))

    def actor_stage(self, site: Site, features: int) -> Stage:
        return _Memory(site, self, features, predicts=True)

    def critic_stage(self, site: Site, features: int) -> Stage | None:
        return _Memory(site, self, features, predicts=False)


class _ActorsRecurrence(Recurrence):
    def critic_stage(self, site: Site, features: int) -> Stage | None:
        return None


class Remembering(TeamConfig):
    """For a team without parts: its `recurrent` setting is a `Recurrence` that predicts nothing."""

    takes_options: ClassVar[tuple[str, ...]] = ("recurrent",)
    critics_remember: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        if isinstance(self.recurrent, FrameStack):
            raise ValueError(
                "Multi-agent algorithms use a GRU, not frame stacking. Use `recurrent=True`, or "
                "`HistoryMADDPG`."
            )
        if isinstance(self.recurrent, Recurrent) and "cell" not in self.recurrent.given:
            object.__setattr__(self, "recurrent", self.recurrent.changed({"cell": "gru"}))
        if getattr(self.recurrent, "cell", "gru") != "gru":
            raise ValueError("Multi-agent algorithms always use a GRU. Leave out `cell`.")

    def slots(self) -> Slots:
        if not isinstance(self.recurrent, Recurrent):
            return {}
        option = self.recurrent
        kind = Recurrence if self.critics_remember else _ActorsRecurrence
        return {"memory": kind(option.units, option.length, option.burn_in, prediction=0.0)}


class _Memory(Stage):
    """What it carries from step to step is s, then ô or the action: [n, B, units + fed]."""

    def __init__(self, site: Site, part: Recurrence, features: int, predicts: bool) -> None:
        super().__init__(site, part, features + part.units)
        seen, actions = site.encoder.plain_size(site.group), site.group.task.action_size
        self.predicts, self.fed = predicts, seen if predicts else actions
        inputs = seen + self.fed + part.units
        self.gates = site.make.mlp([inputs, 2 * part.units], copies=site.copies)
        self.candidate = site.make.mlp([inputs, part.units], copies=site.copies)
        if predicts:
            self.predictor = site.make.mlp([actions + part.units, seen], copies=site.copies)

    def step(self, carried: tf.Tensor, seen: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        memory, fed = tf.split(carried, [self.part.units, self.fed], -1)
        keep, reset = tf.split(per_member(self.gates, concat([seen, fed, memory])), 2, -1)
        new = tf.tanh(per_member(self.candidate, concat([seen, fed, tf.sigmoid(reset) * memory])))
        return (new + tf.sigmoid(keep + 1) * (memory - new)) * present

    def carry(self, memory: tf.Tensor, action: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        fed = per_member(self.predictor, concat([action, memory])) if self.predicts else action
        return concat([memory, fed]) * present

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        site, moment = self.site(), reading.moment
        if POSITION in moment.view:
            return concat([features, self._over_windows(reading)])
        present = site.group.of(moment.present)[..., None]
        memory = self.step(_by_member(site, site.state(self.part, moment)), reading.plain, present)
        reading.notes["carry"] = lambda action: self.carry(memory, action, present)
        return concat([features, memory])

    def _over_windows(self, reading: Reading) -> tf.Tensor:
        """The memory at each row of the batch, [n, windows × steps, units]."""
        site, group, view = self.site(), self.site().group, reading.moment.view
        sequence = {k.removeprefix(SEQUENCE): v for k, v in view.items() if k.startswith(SEQUENCE)}
        (count, length), steps = sequence["present"].shape[:2], sum(self.part.window())
        count = count or tf.shape(sequence["present"])[0]  # a rollout has any number of windows

        def in_time(rows: tf.Tensor) -> tf.Tensor:
            """[n, windows × length, D] as [length, n, windows, D]."""
            windows = tf.reshape(rows, [group.size, -1, length, rows.shape[-1]])
            return tf.transpose(windows, [2, 0, 1, 3])

        state = sequence.pop("state")
        rows = {name: tf.reshape(x, [-1, *x.shape[2:]]) for name, x in sequence.items()}
        observation = site.preprocessor.prepare(
            {x.name: swap(rows[x.name]) for x in group.task.leaves}
        )
        seen = in_time(encode_members(reading.encoder, observation, reading.training))
        actions = in_time(group.actions_in(rows["action"]))
        present = in_time(group.of(tf.cast(rows["present"], tf.float32))[..., None])
        if self.predicts:  # the actor's was stored while acting. Critics have only the burn-in
            first = _by_member(site, state[:, site.state_span(self.part)])
        else:
            first = tf.tile(tf.zeros_like(present[0]), [1, 1, self.part.units + self.fed])

        def advance(carried: tf.Tensor, inputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
            seen, action, present = inputs
            return self.carry(self.step(carried, seen, present), action, present)

        carried = tf.scan(advance, (seen, actions, present), first, parallel_iterations=1)
        memory, fed = tf.split(carried, [self.part.units, self.fed], -1)
        if self.predicts:
            error = tf.square(fed[:steps] - tf.stop_gradient(seen[1 : steps + 1]))
            error = tf.reduce_mean(error * present[1 : steps + 1], -1)
            error = tf.reshape(tf.transpose(error, [1, 2, 0]), [group.size, -1])
            reading.losses["prediction_loss"] = self.part.prediction, error
        chosen = tf.one_hot(tf.cast(tf.reshape(view[POSITION], [count, -1]), tf.int32), length)
        memory = tf.einsum("wtl,lnwu->nwtu", chosen, memory)
        return tf.reshape(memory, [group.size, -1, self.part.units])
