"""Puts workers in place of the collector."""

import contextlib
import functools
from collections.abc import Iterator

from kerasrl.base.settings import warn_unused
from kerasrl.config import OnPolicyConfig
from kerasrl.distributed import cluster, worker
from kerasrl.distributed.gradients import GradientFeed
from kerasrl.distributed.pool import Asynchronous, Synchronous
from kerasrl.distributed.ray_workers import RayWorkers
from kerasrl.distributed.workers import Workers
from kerasrl.envs.adapters.copies import Copies
from kerasrl.replay.feeds import rollout_size
from kerasrl.training.fit import Experience
from kerasrl.training.learning import Learning


@contextlib.contextmanager
def hired(
    learning: Learning, copies: Copies, job: worker.Job, workers: Workers
) -> Iterator[Experience]:
    """Workers that have made their envs. The learner's `copies` only show the spaces."""
    config, store, progress = learning.config, learning.store, learning.progress
    if config.sends_gradients and learning.model.distribute_strategy.num_replicas_in_sync > 1:
        raise ValueError("A3C's workers compute its gradients, so make it outside the strategy.")
    if learning.plan.on_policy and workers.queue != Workers.queue:
        warn_unused("Workers.queue", "an on-policy agent's workers are never ahead")
    if config.sends_gradients and workers.send_every != Workers.send_every:
        warn_unused("Workers.send_every", "these workers send whole rollouts")
    packed, weights = job.packed(), worker.shared_weights(learning)
    with (
        cluster.connected(workers.count * workers.cpus) as ray,
        contextlib.closing(RayWorkers(ray, workers, packed)) as crew,
    ):
        common = crew, copies, progress, weights, job.info_keys
        if isinstance(config, OnPolicyConfig) and config.sends_gradients:
            senders = Asynchronous(*common, functools.partial(rollout_size, config.rollout_steps))
            feed = functools.partial(GradientFeed, store, progress, learning.model.optimizer)
            yield Experience(senders, lambda: feed(senders))
        else:
            pool = Synchronous(*common) if learning.plan.on_policy else Asynchronous(*common)
            yield Experience(pool, lambda: learning.plan.feed(store, progress, pool.count))
