"""An agent's settings and networks, as text."""

import math
from collections.abc import Iterable

import keras

from kerasrl.base.settings import Settings
from kerasrl.spaces.task import Task
from kerasrl.updates.tools import UpdateTools


def signature(algorithm: str, config: Settings) -> str:
    """The algorithm, with the settings that differ from its defaults."""
    defaults, values = config.defaults(), config.values()
    changed = [f"{name}={value!r}" for name, value in values.items() if value != defaults[name]]
    return f"{algorithm}({', '.join(changed)})"


def of_task(task: Task) -> str:
    if task.agents:
        return f"Agents: {', '.join(task.agents)}"
    return (
        f"Observation space: {task.observation_space!s:.200}\nAction space: "
        f"{task.action_space!s:.200}"
    )


def of_networks(algorithm: str, tools: UpdateTools) -> str:
    def count(weights: Iterable[keras.Variable]) -> str:
        return f"{sum(math.prod(weight.shape) for weight in weights):,}"

    rows, optimizers = [("Role", "Kernels", "Weights", "Optimizer")], tools.model.optimizer
    for name, role in tools.roles.items():
        weights = [weight for layer in role.layers for weight in layer.weights]
        kernels = ["x".join(map(str, w.shape)) for w in weights if w.name.startswith("kernel")]
        shown = kernels if len(kernels) <= 8 else [*kernels[:3], "...", *kernels[-3:]]
        optimizer = f"{type(optimizers[name]).__name__}, learning rate {optimizers.rate(name):.3g}"
        rows.append((name, ", ".join(shown), count(weights), optimizer))
    if tools.targets:
        rows.append(("targets", "", count(w for t in tools.targets for w in t.weights), ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    title = f"{algorithm}: {tools.progress.steps:,} steps, {tools.progress.updates:,} updates"
    return "\n".join([title, *table])
