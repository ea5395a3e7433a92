"""Which part of an observation holds the items that an action picks from."""

import dataclasses
from collections.abc import Iterator

from gymnasium import Space, spaces

from kerasrl.spaces import tree
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.masks import MASK_KEY

_FEWEST = 3  # options, for a guess


@dataclasses.dataclass(frozen=True)
class Items:
    """Option i of a choice is row i of the part at `path`. Options past the rows are no items."""

    path: tree.Path
    rows: int
    first: int  # of the choice's options, among those of all choices
    options: int
    is_box: bool

    @property
    def count(self) -> int:
        return min(self.rows, self.options)

    @property
    def name(self) -> str | bool:
        """As the `items` setting takes it."""
        return tree.joined(self.path) if self.path else True


def named(name: str | bool, space: Space, actions: Actions) -> Items:
    """True stands for the only part that could hold items."""
    parts = dict(_parts(space))
    chosen = [path for path in parts if name is True or tree.joined(path) == name]
    if len(chosen) != 1:
        known = ", ".join(repr(tree.joined(path) or True) for path in parts)
        raise ValueError(
            f"`items={name!r}` must name one part of the observation that is a Sequence, a Graph, "
            f"or a Box with a row for each item. It has {known or 'none'}."
        )
    if (found := _matched(chosen[0], parts[chosen[0]], actions)) is None:
        raise ValueError(
            f"`items={name!r}` needs a discrete action with an option for each row of "
            f"{parts[chosen[0]]}, but the actions are {actions.space}."
        )
    return found


def suggested(space: Space, actions: Actions) -> Items | None:
    """If one part alone has as many rows as a choice has options, or one fewer, or varies."""
    found = [each for part in _parts(space) if (each := _matched(*part, actions))]
    found = [x for x in found if x.options >= _FEWEST and (not x.is_box or x.options - x.rows < 2)]
    return found[0] if len(found) == 1 else None


def _parts(space: Space, path: tree.Path = ()) -> Iterator[tuple[tree.Path, Space]]:
    is_table = isinstance(space, spaces.Box) and len(space.shape) == 2
    if isinstance(space, tree.Padded) or (is_table and path != (MASK_KEY,)):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in tree.parts(space):
            yield from _parts(part, (*path, key))


def _matched(path: tree.Path, part: Space, actions: Actions) -> Items | None:
    """A Box has the smallest choice that holds all its rows, and any other part the largest."""
    sizes, is_box = actions.choice_sizes, not isinstance(part, tree.Padded)
    if isinstance(part, tree.Padded):
        part = part["node_mask" if part.form == "graph" else "mask"]
    rows = (part.shape or (0,))[0]
    size = min((n for n in sizes if n >= rows), default=0) if is_box else max(sizes, default=0)
    return Items(path, rows, sum(sizes[: sizes.index(size)]), size, is_box) if size else None
