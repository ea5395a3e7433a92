"""What a file, a DataFrame and an array have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

from kerasrl.spaces.names import quoted

MOST_COLUMNS = 20_000
BATCH_CELLS = 250_000


class Part:
    """A table's rows, or those of one of its files. Rows are counted from 0."""

    title: str
    names: list[str]  # "" for a column that is no data, such as a saved index
    label_copies: Sequence[str] = ()  # columns that were also passed as the labels
    point_is_decimal = True  # whether 1.234 is sure to be a little over one

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        """The rows in order, as an Arrow array for each of the columns at `positions`."""
        raise NotImplementedError

    def named(self, column: object) -> object:
        """The name of a column that a user refers to."""
        return column

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    def error(self, row: int, position: int, problem: str) -> ValueError:
        column = quoted(self.names[position])
        return ValueError(f"{self.title}, {self.place(row)}, column {column}: {problem}")

    def require_narrow(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise ValueError(
                f"{self.title} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. Give it "
                "one row for each example, and only the columns that you need."
            )
