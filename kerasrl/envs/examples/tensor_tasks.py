"""Four classic control tasks as tensor envs. Their constants and limits are Gymnasium's."""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from kerasrl.envs.adapters.tensor import TensorEnv

Result = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def _within(*bounds: float) -> spaces.Box:
    high = np.array(bounds, np.float32)
    return spaces.Box(-high, high)


def _wrapped(angle: tf.Tensor) -> tf.Tensor:
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))


class TensorCartPole(TensorEnv):
    """CartPole-v1. The state is the cart's position, the pole's angle, and their velocities."""

    max_episode_steps = 500
    _track, _tilt = 2.4, math.radians(12)

    def __init__(self) -> None:
        self.observation_space = _within(2 * self._track, np.inf, 2 * self._tilt, np.inf)
        self.action_space = spaces.Discrete(2)

    def reset(self, n: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([n, 4], seed, -0.05, 0.05)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Result:
        _, speed, angle, spin = tf.unstack(state, axis=1)
        gravity, half_length, pole_mass, mass = 9.8, 0.5, 0.1, 1.1
        force, sin, cos = 20 * tf.cast(action, tf.float32) - 10, tf.sin(angle), tf.cos(angle)
        push = (force + pole_mass * half_length * spin**2 * sin) / mass
        turn = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        acceleration = push - pole_mass * half_length * turn * cos / mass
        state += 0.02 * tf.stack([speed, acceleration, spin, turn], 1)
        terminated = (tf.abs(state[:, 0]) > self._track) | (tf.abs(state[:, 2]) > self._tilt)
        return state, tf.ones_like(speed), terminated


class TensorPendulum(TensorEnv):
    """Pendulum-v1. The state is the angle from upright, and the angular velocity."""

    max_episode_steps = 200

    def __init__(self) -> None:
        self.observation_space, self.action_space = _within(1, 1, 8), _within(2)

    def reset(self, n: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([n, 2], seed, -1, 1) * [math.pi, 1]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Result:
        (angle, spin), torque = tf.unstack(state, axis=1), tf.clip_by_value(action[:, 0], -2, 2)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        # A rod of unit mass and length has the inertia ⅓, and gravity is 10.
        spin = tf.clip_by_value(spin + 0.05 * 3 * (5 * tf.sin(angle) + torque), -8, 8)
        return tf.stack([angle + 0.05 * spin, spin], 1), -cost, tf.zeros_like(cost, tf.bool)


class TensorAcrobot(TensorEnv):
    """Acrobot-v1. The state is the angles of the shoulder and the elbow, then their velocities."""

    max_episode_steps = 500
    _top_spins = (4 * math.pi, 9 * math.pi)

    def __init__(self) -> None:
        self.observation_space = _within(1, 1, 1, 1, *self._top_spins)
        self.action_space = spaces.Discrete(3)

    def reset(self, n: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([n, 4], seed, -0.1, 0.1)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        return tf.stack([*(f(x) for x in (shoulder, elbow) for f in (tf.cos, tf.sin)), *spins], 1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Result:
        torque, seconds = tf.cast(action, tf.float32) - 1, 0.2
        slope = total = self._slope(state, torque)
        for ahead, weight in (0.5, 2), (0.5, 2), (1, 1):  # Runge-Kutta, of the fourth order
            slope = self._slope(state + ahead * seconds * slope, torque)
            total += weight * slope
        angles, spins = tf.split(state + seconds / 6 * total, 2, 1)
        top = tf.constant(self._top_spins)
        state = tf.concat([_wrapped(angles), tf.clip_by_value(spins, -top, top)], 1)
        terminated = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return state, tf.cast(terminated, tf.float32) - 1, terminated

    @staticmethod
    def _slope(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """Solves M q̈ = f, for links of unit mass, length and inertia with their mass midway."""
        shoulder, elbow, spin, bend = tf.unstack(state, axis=1)
        coupling, lower_weight = 0.5 * tf.sin(elbow), 4.9 * tf.sin(shoulder + elbow)
        m11, m12, m22 = 3.5 + tf.cos(elbow), 1.25 + 0.5 * tf.cos(elbow), 1.25
        f1 = coupling * bend * (bend + 2 * spin) - 14.7 * tf.sin(shoulder) - lower_weight
        f2 = torque - coupling * spin**2 - lower_weight
        bending = (m11 * f2 - m12 * f1) / (m11 * m22 - m12**2)
        return tf.stack([spin, bend, (f1 - m12 * bending) / m11, bending], 1)


class TensorMountainCar(TensorEnv):
    """MountainCar-v0. The state is the position and the speed."""

    max_episode_steps = 200

    def __init__(self) -> None:
        low, high = np.array([[-1.2, -0.07], [0.6, 0.07]], np.float32)
        self.observation_space, self.action_space = spaces.Box(low, high), spaces.Discrete(3)

    def reset(self, n: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.random.stateless_uniform([n], seed, -0.6, -0.4), tf.zeros(n)], 1)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> Result:
        position, speed = tf.unstack(state, axis=1)
        speed += 0.001 * (tf.cast(action, tf.float32) - 1) - 0.0025 * tf.cos(3 * position)
        speed = tf.clip_by_value(speed, -0.07, 0.07)
        position = tf.clip_by_value(position + speed, -1.2, 0.6)
        speed = tf.where(position <= -1.2, tf.maximum(speed, 0), speed)  # the wall
        terminated = (position >= 0.5) & (speed >= 0)
        return tf.stack([position, speed], 1), -tf.ones_like(speed), terminated
