"""Says when a setting that was chosen can have no effect."""

from collections.abc import Iterator, Sequence

from kerasrl.base.settings import Settings
from kerasrl.exploration import Noise
from kerasrl.spaces import tree
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.task import Task

_LACKING = {
    "choices": "there is no discrete action",
    "values": "there is no continuous action",
    "mixed": "the action space does not mix discrete and continuous actions",
}


def chosen_in_vain(settings: Settings, actions: Sequence[Actions]) -> Iterator[tuple[str, str]]:
    """(name, why) for those that were chosen, in nested settings too."""
    has = {
        "mixed": any(each.discrete_size and each.continuous_size for each in actions),
        "choices": any(each.discrete_size for each in actions),
        "values": any(each.continuous_size for each in actions),
    }
    reasons = {
        name: _LACKING[kind] for name, kind in settings.marked("needs").items() if not has[kind]
    }
    reasons |= {name: why for why, names in settings.unused() for name in names.split()}
    for name, value in settings.chosen().items():
        if isinstance(value, Noise) and not (value.changes_choices or has["values"]):
            yield (
                name,
                f"{type(value).__name__} noise cannot change a discrete action, unlike "
                "EpsilonGreedy",
            )
        elif name in reasons:
            yield name, reasons[name]
        else:
            for inner in value if isinstance(value, tuple) else [value]:
                found = chosen_in_vain(inner, actions) if isinstance(inner, Settings) else ()
                yield from ((f"{type(inner).__name__}.{key}", why) for key, why in found)


def idle_on(task: Task, settings: Settings) -> Iterator[tuple[str, str]]:
    """(name, why) for settings that were chosen for a kind of observation that is not there."""
    forms = (
        {part.form for part in tree.padded_parts(task.observation_space).values()}
        if task.is_padded
        else set()
    )
    sides, smallest = (
        [c.side for c in task.view_columns.values()],
        settings.values()["smallest_image"],
    )
    has_items = bool(settings.values().get("items"))
    for name, applies, why in [
        (
            "smallest_image",
            any(0 < side < smallest for side in sides),
            "no image is smaller than that",
        ),
        ("convolutions", max(sides) >= smallest, "there is no image"),
        ("max_items", bool(forms), "there is no Sequence or Graph"),
        ("ordered_items", bool(forms - {"graph"}) or has_items, "there is no Sequence"),
        ("max_edges", "graph" in forms, "there is no Graph"),
    ]:
        if name in settings.chosen() and not applies:
            yield name, why
