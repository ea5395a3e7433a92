"""Settings of a whole process that make short tests cheaper."""

import gc


def collect_garbage_rarely():
    """Each full collection would walk all that is imported, and in a forked child copy it too."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def optimize_graphs(wanted):
    """On a graph that runs a few dozen times, Grappler costs more than it saves."""
    import tensorflow as tf  # late, since the thread counts must be set first

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not wanted})
