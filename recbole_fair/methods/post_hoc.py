"""The wrapper that makes a fitted post-processor a RecBole model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from recbole_fair.backbones.base import DotProduct, Encoded
from recbole_fair.data.rows import Rows
from recbole_fair.methods.schedule import Stage
from recbole_fair.methods.two_stage import TwoStage
from recbole_fair.postprocessing.transform import Transform, TransformContext


class PostHoc(TwoStage):
    """A subclass fits a transform on the base model's arrays in `fit`, and passes it to `serve`."""

    holds_out_users = False
    # The types of transform that the method may serve.
    maps: ClassVar[tuple[type[Transform], ...]]
    # Whether the transform changes the vectors, or else the scores that the base model gives them.
    changes_vectors = True
    # For a transform that reads users' groups: `TransformContext.members` of all users.
    members: Tensor | None = None

    def build(self) -> None:
        self.fix = _TransformBuffers(self.maps, self.device)

    def serve(self, transform: Transform | None) -> None:
        """Serve `transform` from now on. With None, the base model is served unchanged."""
        self.fix.set_transform(transform)

    def later_stages(self) -> list[Stage]:
        return []

    @property
    def is_off(self) -> bool:
        return self.fix.transform_type is None

    @property
    def is_dot_product(self) -> bool:
        backbone = self.backbone
        has_tables = backbone.has_vectors and not backbone.row_dependent
        return has_tables and isinstance(backbone.scorer, DotProduct)

    def filter_vectors(
        self,
        users: Tensor,
        items: Tensor,
        members: Tensor | None = None,
        boosts: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Transform any vectors, also new ones. `members` and `boosts` are as in
        `TransformContext`."""
        return self._transform_vectors(
            users, items, TransformContext(members=members, boosts=boosts)
        )

    def tables(self) -> tuple[Tensor, Tensor]:
        users, items = (torch.arange(n, device=self.device) for n in (self.n_users, self.n_items))
        return self._transform_vectors(
            *self.backbone.tables(), TransformContext(users, items, self.members)
        )

    def encode(self, rows: Rows) -> Encoded:
        encoded = self.backbone.encode(rows)
        item_indices = rows.items.new_zeros(len(encoded.items)).scatter(
            0, encoded.item_index, rows.items
        )
        members = None if self.members is None else self.members[encoded.owners]
        users, items = self._transform_vectors(
            encoded.users, encoded.items, TransformContext(encoded.owners, item_indices, members)
        )
        return replace(encoded, users=users, items=items)

    def rescored(self, raw: Tensor, users: Tensor, items: Tensor) -> Tensor:
        if self.is_off or self.changes_vectors:
            return raw
        return self.fix.get_transform().rescore(raw, users, items)

    def _transform_vectors(
        self, users: Tensor, items: Tensor, owners: TransformContext
    ) -> tuple[Tensor, Tensor]:
        if self.is_off or not self.changes_vectors:
            return users, items
        return self.fix.get_transform().apply(users, items, owners)


class _TransformBuffers(nn.Module):
    """A transform's arrays as buffers, prefixed by its type's name. Their shapes follow the fit."""

    def __init__(self, transform_types: tuple[type[Transform], ...], device: torch.device) -> None:
        super().__init__()
        self._types = {
            transform_type.__name__: transform_type for transform_type in transform_types
        }
        self.device = device
        self.transform_type: type[Transform] | None = None

    def get_transform(self) -> Transform:
        assert self.transform_type is not None
        return self.transform_type.from_arrays(self._buffers, f"{self.transform_type.__name__}__")

    def set_transform(self, transform: Transform | None) -> None:
        arrays, prefix = transform.arrays() if transform else {}, f"{type(transform).__name__}__"
        self._set_buffers({prefix + name: torch.as_tensor(array) for name, array in arrays.items()})

    def _set_buffers(self, tensors: Mapping[str, Tensor]) -> None:
        self._buffers.clear()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(self.device, copy=True))
        type_names = (name.partition("__")[0] for name in tensors)
        self.transform_type = next(map(self._types.get, type_names), None)

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *rest: Any) -> None:
        self._set_buffers(
            {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
        )
        super()._load_from_state_dict(state, prefix, *rest)
