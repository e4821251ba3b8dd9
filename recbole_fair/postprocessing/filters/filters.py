"""A filter as it is served: a map of the base model's vectors, and a scorer for the result."""

from collections.abc import Callable

from torch import Tensor, nn

from recbole_fair.nn.dots import DotProduct
from recbole_fair.postprocessing.filters.networks import DecodedScorer, DistilledBank, FilterBank
from recbole_fair.postprocessing.filters.options import FilterOptions
from recbole_fair.postprocessing.filters.subsets import Subsets

# Whitening needs several users for each direction.
_USERS_PER_COLUMN = 8


class Filters(nn.Module):
    """The filter networks and their scorer. A `FilterFitter` trains them."""

    def __init__(
        self,
        options: FilterOptions,
        subsets: Subsets,
        shape: tuple[int, int],
        n_known: int,
        *,
        is_ranking: bool,
        base_scorer: nn.Module,
        new_scorer: Callable[[int], nn.Module],
    ) -> None:
        """`shape` is that of the base model's user vectors, of which `n_known` have a known group.
        `new_scorer` makes an untrained scorer like `base_scorer`, for vectors of some width."""
        super().__init__()
        (n_users, width), size, self.subsets = shape, options.filter_size, subsets
        self.is_dot_product = isinstance(base_scorer, DotProduct)
        if options.whiten:
            size = max(1, min(size, width, n_users // _USERS_PER_COLUMN))
        sizes = [width, *options.filter_hidden_size, size]
        # With few known users an MLP memorises them, and still leaks the other users' groups.
        linear_users = options.filter_skip and n_known < options.filter_mlp_users
        self.bank: FilterBank
        if options.distils:
            ranks = self.is_dot_product and is_ranking
            self.bank = DistilledBank(
                subsets.n_filters, sizes, ranks=ranks, linear_users=linear_users
            )
        else:
            self.bank = FilterBank(
                subsets.n_filters,
                sizes,
                skip=options.filter_skip,
                whiten=options.whiten,
                shared=options.shared_filter,
                linear_users=linear_users,
            )
        self.scorer: nn.Module
        if options.distils and not self.is_dot_product:
            self.scorer = DecodedScorer(base_scorer, self.bank.width, width)
        else:
            self.scorer = new_scorer(self.bank.width)

    def forward(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Filters any of the base model's vectors, including those of new users and items."""
        served = self.subsets.served
        return self.bank.users(users, served), self.bank.items(items, served)
