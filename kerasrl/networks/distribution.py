"""A policy's distribution over flat actions."""

import importlib.util
import math
import types
from typing import Any

import tensorflow as tf

from kerasrl.ops import holding
from kerasrl.spaces.actions import Actions, masked

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_EDGE = 1 - 1e-5


class ActionDistribution:
    """Independent normals for continuous actions, and a categorical for each discrete one.

    `outputs` [..., A] holds the means, then the logits. With `squash`, continuous samples pass
    through tanh, and with `clip` they are cut at ±1. `log_std` may be None where only the mode or
    the discrete actions are used. With `shifts` [B, D, C], each chosen option moves the means by
    its row.
    """

    def __init__(
        self,
        actions: Actions,
        outputs: tf.Tensor,
        log_std: tf.Tensor | None = None,
        mask: tf.Tensor | None = None,
        squash: bool = False,
        clip: bool = False,
        shifts: tf.Tensor | None = None,
    ) -> None:
        self.clip, self.shifts = clip, shifts
        self.actions, self.outputs, self.log_std, self.squash = actions, outputs, log_std, squash
        self.means, logits = actions.split(outputs)
        self.logits = None if logits is None else masked(logits, mask)
        self.std = None if log_std is None else tf.exp(log_std)
        self._blocks = [] if logits is None else actions.by_choice(self.logits)  # each [..., k, n]

    @property
    def normal(self) -> Any:
        """TensorFlow Probability's, before any squashing, for what this class lacks."""
        return None if self.std is None else import_tfp().distributions.Normal(self.means, self.std)

    @property
    def categoricals(self) -> list[Any]:
        """Likewise, one for each run of choices with as many options."""
        return [import_tfp().distributions.Categorical(logits=block) for block in self._blocks]

    def mode(self) -> tf.Tensor:
        choices = None if self.logits is None else self.actions.best_choices(self.logits)
        return self.actions.join(self._squashed(self._shifted(self.means, choices)), choices)

    def choose(self, explore: bool, seed: tf.Tensor) -> tf.Tensor:
        return self.sample(seed) if explore else self.mode()

    def sample(self, seed: tf.Tensor | None, temperature: float | None = None) -> tf.Tensor:
        """With a `temperature`, discrete actions carry a straight-through Gumbel-softmax gradient.

        With no `seed`, as in an export, each call draws anew.
        """
        values, choices = self._draw(seed, temperature)
        return self.actions.join(self._squashed(values), choices)

    def sample_with_log_prob(self, seed: tf.Tensor, temperature: float = 1.0) -> tuple[Any, Any]:
        """A differentiable sample, and its log-probability.

        The density is taken before the squashing, so it stays finite at the bounds. For discrete
        actions, the gradient passes through the sample alone. A critic's does too, so the bias of
        the straight-through estimate scales both alike, and leaves their balance where it belongs.
        """
        values, choices = self._draw(seed, temperature)
        codes = [] if choices is None else self.actions.by_choice(choices)
        fixed = [tf.stop_gradient(tf.maximum(log_p, -100.0)) for log_p in self._log_probs()]
        terms = [tf.reduce_sum(code * log_p, -1) for code, log_p in zip(codes, fixed, strict=True)]
        if self.std is not None:
            terms.append(self._squashed_log_density(values))
        return self.actions.join(self._squashed(values), choices), _total(terms)

    def values_with_log_density(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The same for the continuous part alone."""
        values = self.draw_values(seed)
        return self._squashed(values), _total([self._squashed_log_density(values)])

    def choice_entropy(self) -> tf.Tensor:
        return _total(self._choice_entropies())

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        values, choices = self.actions.split(action)
        codes = [] if choices is None else self.actions.by_choice(choices)
        terms = [tf.reduce_sum(c * p, -1) for c, p in zip(codes, self._log_probs(), strict=True)]
        if self.std is not None:
            density = self._log_prob_after_tanh if self.squash else self._log_density
            terms.append(density(values, self._shifted(self.means, choices)))
        return _total(terms)

    def _log_prob_after_tanh(self, values: tf.Tensor, means: tf.Tensor) -> tf.Tensor:
        """At a bound, float32 no longer tells which draw it was, so the whole tail counts."""
        inside = tf.clip_by_value(values, -_EDGE, _EDGE)
        draws = tf.atanh(inside)
        tail = _log_normal_cdf(tf.sign(values) * (means - draws) / self.std)
        density = self._log_density(draws, means) - tf.math.log1p(-(inside**2))
        return tf.where(tf.abs(values) < _EDGE, density, tail)

    def imitation_loss(self, action: tf.Tensor) -> tf.Tensor:
        """[B]: the mean squared error of the values, plus the mean cross-entropy of the choices."""
        values, choices = self.actions.split(action)
        terms = []
        if values is not None:
            ours = self._squashed(self._shifted(self.means, choices))
            terms.append(tf.reduce_mean(tf.square(ours - values), -1))
        if choices is not None:
            pairs = zip(self.actions.by_choice(choices), self._log_probs(), strict=True)
            log_prob = _total([tf.reduce_sum(code * log_p, -1) for code, log_p in pairs])
            terms.append(-log_prob / len(self.actions.choice_sizes))
        return tf.add_n(terms)

    def entropy(self) -> tf.Tensor:
        """The entropy before any squashing."""
        terms = self._choice_entropies()
        if self.log_std is not None:
            terms.insert(0, 0.5 + _HALF_LOG_TAU + self.log_std + tf.zeros_like(self.means))
        return _total(terms)

    def kl_divergence(self, other: "ActionDistribution") -> tf.Tensor:
        """KL(self ‖ other)."""
        pairs = zip(self._log_probs(), other._log_probs(), strict=True)
        terms = [tf.reduce_sum(tf.exp(ours) * (ours - theirs), -1) for ours, theirs in pairs]
        if self.std is not None:
            gap, wider = (
                (self.means - other.means) / other.std,
                tf.subtract(self.log_std, other.log_std),
            )
            terms.insert(0, 0.5 * (tf.square(gap) + tf.math.expm1(2 * wider)) - wider)
        return _total(terms)

    def probabilities(self) -> tf.Tensor:
        """The probability of every option of every discrete action, [..., D]."""
        return self.actions.from_choices(list(map(tf.nn.softmax, self._blocks)))

    def _log_probs(self) -> list[tf.Tensor]:
        return list(map(tf.nn.log_softmax, self._blocks))

    def _shifted(self, values: tf.Tensor, choices: tf.Tensor | None) -> tf.Tensor:
        if self.shifts is None:
            return values
        return values + tf.reduce_sum(self.shifts * tf.expand_dims(choices, -1), -2)

    def _log_density(self, values: tf.Tensor, means: tf.Tensor) -> tf.Tensor:
        return -0.5 * tf.square((values - means) / self.std) - self.log_std - _HALF_LOG_TAU

    def _squashed_log_density(self, values: tf.Tensor) -> tf.Tensor:
        density = self._log_density(values, self.means)
        return density - log_tanh_slope(values) if self.squash else density

    def _choice_entropies(self) -> list[tf.Tensor]:
        return [-tf.reduce_sum(tf.exp(log_p) * log_p, -1) for log_p in self._log_probs()]

    def _squashed(self, values: Any) -> Any:
        if self.clip and values is not None:
            return tf.minimum(tf.maximum(values, -1.0), 1.0)
        return tf.tanh(values) if self.squash and values is not None else values

    def draw_values(self, seed: tf.Tensor | None) -> tf.Tensor:
        """The continuous part of a sample, before any squashing."""
        if self.std is None:
            return self.means
        if seed is None:
            return self.means + self.std * tf.random.normal(tf.shape(self.means))
        if (held := holding.take_offer()) is None:
            return self.means + self.std * tf.random.stateless_normal(tf.shape(self.means), seed)
        for _ in range(len(self.means.shape) - len(held.shape)):
            held = tf.expand_dims(held, -2)  # a mixture's components share it
        return self.means + self.std * held

    def _draw(self, seed: tf.Tensor | None, temperature: float | None) -> tuple[Any, Any]:
        values = None if self.means is None else self.draw_values(seed)
        if self.logits is None:
            return values, None
        # The Gumbel-max trick, so that one draw serves the sample and its relaxation.
        scores = with_gumbel_noise(self.logits, None if seed is None else tf.bitwise.invert(seed))
        hard = self.actions.best_choices(scores)
        if temperature is None:
            return self._shifted(values, hard), hard
        blocks = self.actions.by_choice(scores / temperature)
        soft = self.actions.from_choices([tf.nn.softmax(block) for block in blocks])
        return values, tf.stop_gradient(hard) + (soft - tf.stop_gradient(soft))


def import_tfp() -> types.ModuleType:
    """Importing it takes a second, which no built-in agent needs to spend."""
    if not importlib.util.find_spec("tf_keras"):
        version = ".".join(tf.__version__.split(".")[:2])
        raise ModuleNotFoundError(
            "TensorFlow Probability needs tf-keras. For the one that suits this TensorFlow, run: "
            f'pip install "tf-keras=={version}.*"',
            name="tf_keras",
        )
    with tf.init_scope():  # its modules make tensors
        import tensorflow_probability as tfp

        return tfp


def log_tanh_slope(values: tf.Tensor) -> tf.Tensor:
    """log(1 − tanh²), in a form that cannot overflow."""
    return 2 * (math.log(2) - values - tf.nn.softplus(-2 * values))


def _log_normal_cdf(z: tf.Tensor) -> tf.Tensor:
    """Past −10, where float32 would soon underflow, it goes on as the density does."""
    near = tf.maximum(z, -10.0)
    return tf.math.log(tf.math.erfc(-near / math.sqrt(2)) / 2) - (z**2 - near**2) / 2


def with_gumbel_noise(logits: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
    shape = tf.shape(logits)
    uniform = tf.random.uniform(shape) if seed is None else tf.random.stateless_uniform(shape, seed)
    return logits - tf.math.log(-tf.math.log(tf.maximum(uniform, 1e-20)))


def _total(terms: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(term, -1) for term in terms])
