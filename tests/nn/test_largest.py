import pytest
import torch
from torch.nn import functional

from recbole_fair.nn.largest import largest
from recbole_fair.nn.products import linear

KINDS = {
    "distinct": lambda scores: scores,
    "tied": lambda scores: scores.round(),
    "rising": lambda scores: scores.sort().values,
    "nearly all seen": lambda scores: scores.masked_fill(scores < 2.8, -torch.inf),
    "some NaN": lambda scores: scores.masked_fill(scores < -3.5, torch.nan),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "k"), [(5, 5), (97, 1), (1009, 10), (4000, 256)])
def test_the_largest_entries_are_those_of_topk_in_its_order(kind, width, k):
    scores = KINDS[kind](torch.randn(50, width, generator=torch.Generator().manual_seed(width)))
    for found, expected in zip(largest(scores, k), scores.topk(k), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(3, 40), (700, 40), (30, 25, 40)])
def test_the_fast_product_and_its_gradients_are_those_of_a_linear_layer(shape):
    torch.manual_seed(0)
    given = [torch.randn(size, requires_grad=True) for size in (shape, (9, 40), (9,))]
    found, expected = linear(*given), functional.linear(*given)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    slopes = (torch.autograd.grad(one.square().mean(), given) for one in (found, expected))
    torch.testing.assert_close(*slopes, rtol=1e-4, atol=1e-4)
