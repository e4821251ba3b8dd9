"""What the format readers need to know, apart from the file."""

from dataclasses import dataclass, field

from recbole_fair.errors import InputError
from recbole_fair.io.column_names import has_id_name, normalize_column_name


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading one table.

    Attributes:
        encoding: The encoding of text that is not UTF-8, UTF-16 or cp1252.
        max_rows: A table with more rows is refused.
        column_names: The names for a table with no header, from the option `columns`.
        requires_column_names: Whether `column_names` were specified for this table. If not, they
            apply only if it has that many columns.
        named_columns: The normalized names of the columns that other options refer to.
        has_pairs: Whether the table holds user-item pairs.
        schema_only: Whether a format that stores its schema may yield that with no rows.
    """

    encoding: str = "utf-8"
    max_rows: int | None = None
    column_names: list[str] = field(default_factory=list)
    requires_column_names: bool = False
    named_columns: frozenset[str] = frozenset()
    has_pairs: bool = False
    schema_only: bool = False

    def has_known_name(self, cells: list[str]) -> bool:
        """Return whether one of `cells` is the name of an id or of one of `named_columns`."""
        return has_id_name(cells) or not self.named_columns.isdisjoint(
            map(normalize_column_name, cells)
        )

    def is_header(self, row: list[str]) -> bool:
        """Return whether the first `row` is a header, so that `column_names` do not apply."""
        if self.requires_column_names:
            # A cell such as `video` marks a header only at the index of an id column.
            pairs = zip(row, self.column_names, strict=False)
            row = [cell for cell, name in pairs if has_id_name([name])]
        return self.has_known_name(row)

    def match_column_count(self, column_counts: list[int], table_name: str) -> bool:
        """Return whether `column_names` fit one of a table's possible `column_counts`."""
        if self.requires_column_names and len(self.column_names) not in column_counts:
            raise InputError(
                f"{table_name} has {max(column_counts)} columns, but --columns names "
                f"{len(self.column_names)}. Name each one."
            )
        return len(self.column_names) in column_counts
