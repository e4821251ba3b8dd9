"""Base classes of fitted post-processors: immutable transforms whose parameters are arrays.

A transform uses only operations that NumPy and torch share, so one implementation serves tables,
models and the ONNX export.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, get_args

# A NumPy array or a torch tensor.
Array = Any


@dataclass(frozen=True)
class ArrayRecord:
    """A dataclass whose fields are arrays or nested instances. Optional fields default to None."""

    def arrays(self) -> dict[str, Array]:
        """Return the arrays by field name. The names of nested fields are joined by `__`."""
        arrays: dict[str, Array] = {}
        for name, value in vars(self).items():
            if isinstance(value, ArrayRecord):
                arrays |= {f"{name}__{inner}": array for inner, array in value.arrays().items()}
            elif value is not None:
                arrays[name] = value
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str = "") -> Self:
        """Rebuild an instance from the entries of `arrays` whose names start with `prefix`."""
        values = {}
        for field in fields(cls):
            name = prefix + field.name
            field_type: Any = (*get_args(field.type), field.type)[0]
            if name in arrays:
                values[field.name] = arrays[name]
            elif any(key.startswith(f"{name}__") for key in arrays):
                values[field.name] = field_type.from_arrays(arrays, f"{name}__")
        return cls(**values)


@dataclass(frozen=True)
class TransformContext:
    """What is known about the users and items whose vectors are transformed.

    Attributes:
        users: User indices, or None for new users. Shape (user_count,).
        items: Item indices, or None for new items. Shape (item_count,).
        members: 1 for each known group of each user. Shape (user_count, group_count).
        boosts: The sum of the multipliers of each item's groups. Shape (item_count, 1).
    """

    users: Array | None = None
    items: Array | None = None
    members: Array | None = None
    boosts: Array | None = None


@dataclass(frozen=True)
class Transform(ArrayRecord):
    """A fitted post-processor."""

    def apply(self, users: Array, items: Array, owners: TransformContext) -> tuple[Array, Array]:
        """Return the transformed `users` (user_count, width) and `items` (item_count, width)."""
        raise NotImplementedError

    def rescore(self, raw: Array, users: Array, items: Array) -> Array:
        """Return the transformed `raw` scores of a model that is not a dot product.

        The indices `users` and `items` broadcast against `raw`.
        """
        raise NotImplementedError
