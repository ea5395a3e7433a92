"""The example of docs/own-agent.md, as released. Never edit it."""

import keras
import tensorflow as tf

import kerasrl
from kerasrl import ops
from kerasrl.config import OffPolicyConfig, Rate, setting
from kerasrl.exploration import EpsilonGreedy, Noise
from kerasrl.networks import Target
from kerasrl.schedules import Linear


class ExpectedSarsa(kerasrl.Agent):
    """Bootstraps from the mean Q of an ε-greedy policy."""

    class Config(OffPolicyConfig):
        learning_rate: Rate = Linear(2e-3, 0.0)  # declaring a setting again changes its default
        batch_size: int = 64
        train_freq: int = 2
        n_step: int = 5
        tau: float = 0.02
        exploration: Noise | None = EpsilonGreedy(0.1)
        epsilon: float = setting(0.1, "ε of the policy that is valued.", low=0, high=1)

    def refusal(self, actions):
        return None if actions.single_choice else "it needs a single discrete choice"

    def build_networks(self, make):
        self.q_network = make.critic([self.actions.size])
        self.target_network = Target(self.q_network, self.config.tau)
        self.add_role("q_network", self.q_network)

    def choose_action(self, observation, mask, explore):
        return self.actions.best_choices(self.q_network(observation), mask)

    def next_value(self, batch):
        q = self.target_network(batch.next_observation)  # [B, A]
        greedy = self.actions.best_choices(q, batch.next_mask)
        legal = tf.ones_like(q) if batch.next_mask is None else tf.cast(batch.next_mask, q.dtype)
        uniform = legal / tf.reduce_sum(legal, -1, keepdims=True)
        epsilon = self.config.epsilon
        return tf.reduce_sum(((1 - epsilon) * greedy + epsilon * uniform) * q, -1)

    def train_step(self, batch):
        target = batch.td_target(self.next_value(batch))
        with tf.GradientTape() as tape:
            every_q = self.q_network(batch.observation, training=True)
            q = tf.reduce_sum(every_q * batch.action, -1)
            loss = ops.mean(ops.huber_loss(q, target), batch.weight)
        self.minimize(tape, loss, "q_network")
        return {"loss": loss, "q_mean": q, "td_error": target - q}


agent = ExpectedSarsa(seed=0)
agent.fit("CartPole-v1", 12_000, epochs=4, verbose=2)
agent.save("sarsa.keras")

loaded = keras.saving.load_model("sarsa.keras")  # wherever the class has been imported
score = loaded.evaluate("CartPole-v1")["return"]
print(score)
