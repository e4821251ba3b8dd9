"""Finds the vectors in a model whose scores are a dot product, by watching it rank all items."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_fair.nn.layers import forked_random

_PRODUCTS = {torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__}


@dataclass(frozen=True)
class Product:
    """`users @ items.T`, left unmultiplied. It takes only the steps that keep it a product."""

    users: Tensor
    items: Tensor

    def view(self, *_: Any, **__: Any) -> Product:
        return self

    flatten = squeeze = view

    def __truediv__(self, number: float) -> Product:
        return Product(self.users / number, self.items)

    def __add__(self, other: Product | Tensor) -> Product:
        if isinstance(other, Tensor):
            # A bias for each item.
            other = Product(torch.ones_like(self.users[:, :1]), other.view(len(self.items), 1))
        users = torch.cat([self.users, other.users], dim=1)
        return Product(users, torch.cat([self.items, other.items], dim=1))

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any, __: Any = None) -> Any:
        return arguments[0] if function is torch.squeeze else NotImplemented


class _ProductInterceptor(TorchFunctionMode):
    def __init__(self, n_users: int, n_items: int) -> None:
        super().__init__()
        self.n_users, self.n_items = n_users, n_items

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function in _PRODUCTS:
            left, right = arguments
            ends_in_items = right.dim() == 2 and right.shape[1] == self.n_items
            if ends_in_items and left.numel() == self.n_users * len(right):
                return Product(left.reshape(self.n_users, -1), right.T)
        return function(*arguments, **options or {})


def extract_product(
    rank: Callable[[Interaction], Any], users: Interaction, n_items: int
) -> Product:
    """`rank` is a model's `full_sort_predict`. Gradients flow as they would through it."""
    with _ProductInterceptor(len(users), n_items):
        product = rank(users)
    if not isinstance(product, Product):
        raise TypeError("The scores are not a dot product.")
    return product


def is_product(rank: Callable[[Interaction], Any], users: Interaction, n_items: int) -> bool:
    """Whether the vectors that are found give the model's own scores."""
    try:
        # Both passes get the same draws, since some models use dropout even to score.
        device = next(iter(users.interaction.values())).device
        with forked_random(device):
            product = extract_product(rank, users, n_items)
    except TypeError, AttributeError, RuntimeError:
        # The model did something else with the product, or ranks in another way.
        return False
    own, product_scores = rank(users).view(len(users), n_items), product.users @ product.items.T
    return torch.allclose(
        product_scores, own.to(product_scores.dtype), 1e-3, 1e-4 * float(own.abs().max())
    )
