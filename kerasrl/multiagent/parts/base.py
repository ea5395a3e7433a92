"""What a part can change, and how parts are put together."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Logs, Tensors
from kerasrl.multiagent.networks import Features, Moment, Reading, Stage
from kerasrl.multiagent.site import Learner, Site
from kerasrl.ops.batch import Batch

Slots = dict[str, Any]  # parts, by slot
Value = Callable[[tf.Tensor], tf.Tensor]


class ActorPass(NamedTuple):
    """The actor's loss on a batch, and what it was made from."""

    batch: Batch
    features: Features
    policy: Any
    reading: Reading
    estimate: tf.Tensor  # [n, B, outputs]: the critic's, at the actor's fresh actions
    loss: tf.Tensor


class Part(Settings):
    """Changes one thing in the update, by overriding some of these hooks. It has its own settings.

    Tensors are [n, B, ...] for a group of n members, and J is the size of the joint action. A
    `learner` is the group's share of the update, with its `group`, `site`, `actor` and `critic`.
    """

    # A part replaces a preset's part of the same slot, which by default is its class's name.
    slot: ClassVar[str | None] = None
    needs: ClassVar[tuple["Part", ...]] = ()  # added where their slots hold only the default
    critics: ClassVar[int] = 1
    role: ClassVar[str | None] = None  # names the optimizer of `make_layer`'s weights

    @property
    def key(self) -> str:
        return self.slot or type(self).__name__

    def refusal(self, others: Slots) -> str | None:
        """Why it cannot work beside the group's other parts, if it cannot."""
        return None

    # Networks.

    def make_actor(self, site: Site) -> Any:
        """What the actor is. For the part in the slot "actor"."""
        raise NotImplementedError

    def make_critic(self, site: Site, ensemble: int, outputs: int) -> Any:
        """What the critic sees. For the part in the slot "critic"."""
        raise NotImplementedError

    def make_layer(self, site: Site) -> keras.Layer | None:
        """The part's own weights, which are saved with the team. `site.layer(part)` finds them."""
        return None

    def actor_stage(self, site: Site, features: int) -> Stage | None:
        """A step between the actor's encoder and its head."""
        return None

    def critic_stage(self, site: Site, features: int) -> Stage | None:
        """A step after the encoder, for what every critic sees of this group."""
        return None

    # Data.

    def note(self, site: Site, view: Tensors) -> tf.Tensor | None:
        """Float32 [B, ...] from a raw view, stored with it. `site.note(part, moment)` reads it."""
        return None

    def state_size(self, site: Site) -> int:
        """The size of the part's share of the state that acting carries."""
        return 0

    def remember(self, site: Site, reading: Reading, joint: tf.Tensor) -> tf.Tensor:
        """That share [B, size] after the joint action [B, J]. `site.state(part, moment)` is it."""
        raise NotImplementedError

    def window(self) -> tuple[int, int] | None:
        """To learn from consecutive steps: how many are burn-in, and how many follow."""
        return None

    def latest(self) -> int | None:
        """To get `learner.latest(batch, count)`: the count of newest rows that it is drawn from."""
        return None

    # The update.

    def delay(self) -> int:
        """Critic updates per actor update."""
        return 1

    def target_actions(self, learner: Learner, moment: Moment, actions: tf.Tensor) -> tf.Tensor:
        """How the target is formed: changes the next joint actions.

        They are [1, B, J] while they are the same for every member, and otherwise [n, B, J].
        """
        return actions

    def assume(self, learner: Learner, moment: Moment, actions: tf.Tensor, q: Value) -> tf.Tensor:
        """What the others are assumed to do, in the target and in the actor's loss.

        `actions` is each member's joint action, [n, B, J], and `q(actions)` its value, [n, B].
        """
        return actions

    def own_actions(self, learner: Learner, policy: Any) -> list[tuple[Any, tf.Tensor]] | None:
        """In place of one sample: (weight [n, B], action) pairs that the actor's loss sums over."""
        return None

    def actor_penalty(self, learner: Learner, policy: Any) -> Any:
        """An extra loss for the actor, [n, B]."""
        return 0.0

    def target_penalty(self, learner: Learner, policy: Any) -> Any:
        """Taken from the next value in the target, [n, B]. `policy` is the next step's.

        With `n_step` above 1 it is asked about the steps in between too, as further rows.
        """
        return 0.0

    def _needs_steps_between(self) -> bool:
        """Whether batches must carry the steps in between, since it changes their worth."""
        kind = type(self)
        return kind.target_penalty is not Part.target_penalty or kind.assume is not Part.assume

    def _penalty_between(self, learner: Learner, policy: Any) -> Any:
        """All that the part takes from the return at a step which no value stands for."""
        return self.target_penalty(learner, policy)

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        """Runs after each step of the actor, to train the part's layer. Returns metrics to log."""
        return {}


def needing(*parts: Part) -> tuple[Part, ...]:
    """Declares `needs` as a setting, so that a file holds those parts' settings too."""
    return setting(parts, "", shapes=True, hidden=True)


def combine(plain: Iterable[Part], preset: Iterable[Part], given: Iterable[Part]) -> Slots:
    """The parts by slot. Refuses a combination that cannot work."""
    chosen: Slots = {}
    for part in given:
        other = chosen.setdefault(part.key, part)
        if other is not part:
            raise ValueError(f"{other} and {part} do the same job in the update. Keep one.")
    chosen = {part.key: part for part in preset} | chosen
    needed = [need for part in chosen.values() for need in part.needs]
    slots = {part.key: part for part in (*plain, *needed)} | chosen
    for part in slots.values():
        if reason := part.refusal(slots):
            raise ValueError(f"{type(part).__name__} cannot work here: {reason}.")
    return slots


def needs_others(slots: Slots) -> str | None:
    """The refusal of a part that changes only what a critic is told of the others."""
    if getattr(slots["critic"], "sees_others", True):
        return None
    return "it acts on the others' actions, which a `LocalCritic` never sees. Use another critic"
