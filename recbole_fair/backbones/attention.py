"""DIN's attention, with its gradient written out. Autograd's would spend as long on temporary
tensors as on the arithmetic."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recbole_fair.nn.products import linear

_SIGMOID_SLOPE = torch.ops.aten.sigmoid_backward.grad_input


class HistoryChunk(NamedTuple):
    """The histories of some consecutive rows. Both tensors are shaped (rows, places)."""

    # Which key stands at each place.
    key_index: Tensor
    # What a place's weight is multiplied by: 0 for padding.
    scale: Tensor


def attend(
    keys: Tensor, queries: Tensor, passes: Sequence[HistoryChunk], layers: Sequence[nn.Linear]
) -> Tensor:
    """For each query, the sum of its history's keys, each weighted by what the layers make of
    (query, key, query - key, query * key). All but the last are followed by a sigmoid.

    Given the query, the first layer is one small matrix on the keys.
    """
    first, *later = layers
    on_query, on_key, on_difference, on_product = first.weight.T.contiguous().chunk(4)
    offsets = torch.addmm(first.bias, queries, on_query + on_difference)
    weights = [tensor for layer in later for tensor in (layer.weight, layer.bias)]
    inputs = keys, queries, offsets, on_key - on_difference, on_product, *weights
    return _Attention.apply(passes, torch.is_grad_enabled(), *inputs)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, passes: Sequence[HistoryChunk], trains: bool, *inputs: Tensor
    ) -> Tensor:
        keys, queries, offsets, on_key, on_product, *middle, last, last_bias = inputs
        sizes, sums, kept = [len(one.key_index) for one in passes], [], []
        parts = zip(passes, queries.split(sizes), offsets.split(sizes), strict=True)
        for (index, scale), query, offset in parts:
            past = keys.index_select(0, index.flatten()).unflatten(0, index.shape)
            matrices = torch.addcmul(on_key, query[:, :, None], on_product)
            hidden = [past.bmm(matrices).add_(offset[:, None]).sigmoid_()]
            for weight, bias in zip(middle[::2], middle[1::2], strict=True):
                hidden.append(linear(hidden[-1], weight, bias).sigmoid_())
            weights = (hidden[-1] @ last[0]).add_(last_bias).mul_(scale)
            sums.append(weights[:, None].bmm(past)[:, 0])
            if trains:
                kept += [past, weights, *hidden]
        context.passes, context.n_inputs = passes, len(inputs)
        context.save_for_backward(*inputs, *kept)
        return torch.cat(sums)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, passes = context.saved_tensors, context.passes
        inputs, kept = saved[: context.n_inputs], saved[context.n_inputs :]
        _, queries, _, on_key, on_product, *middle, last, _ = inputs
        totals = [torch.zeros_like(tensor) for tensor in inputs]
        of_keys, of_queries, of_offsets, of_key, of_product, *of_middle, of_last, of_bias = totals
        each, stop = len(kept) // len(passes), 0
        for number, (index, scale) in enumerate(passes):
            past, weights, *hidden = kept[number * each : (number + 1) * each]
            rows = slice(stop, stop := stop + len(index))
            query, of_sum = queries[rows, :, None], gradients[0][rows, None]
            slope = of_sum.bmm(past.mT)[:, 0].mul_(scale)
            of_bias += slope.sum()
            of_last[0].addmv_(hidden[-1].flatten(0, 1).T, slope.flatten())
            slope = slope[:, :, None] * last[0]
            for layer in reversed(range(len(hidden) - 1)):
                _SIGMOID_SLOPE(slope, hidden[layer + 1], grad_input=slope)
                slope, *of_layer = _linear_slopes(slope, hidden[layer], middle[2 * layer])
                of_middle[2 * layer] += of_layer[0]
                of_middle[2 * layer + 1] += of_layer[1]
            _SIGMOID_SLOPE(slope, hidden[0], grad_input=slope)
            of_offsets[rows] = slope.sum(1)
            matrices = torch.addcmul(on_key, query, on_product)
            of_past = slope.bmm(matrices.mT).addcmul_(weights[:, :, None], of_sum)
            of_keys.index_add_(0, index.flatten(), of_past.flatten(0, 1))
            # Shaped (key width, rows, hidden width).
            of_matrices = torch.bmm(past.mT, slope, out=matrices).transpose(0, 1)
            factors = torch.cat([torch.ones_like(query), query], dim=2).permute(1, 2, 0)
            of_both = factors.contiguous().bmm(of_matrices)
            of_key += of_both[:, 0]
            of_product += of_both[:, 1]
            of_queries[rows] = on_product[:, None].bmm(of_matrices.mT)[:, 0].T
        return None, None, *totals


def _linear_slopes(slope: Tensor, inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the inputs, the weight and the bias."""
    # In blocks, so that each core reads the rows that it has just written.
    blocks = math.gcd(len(slope), torch.get_num_threads())
    left, right = (one.reshape(blocks, -1, one.shape[2]) for one in (slope, inputs))
    return linear(slope, weight.T.contiguous()), left.mT.bmm(right).sum(0), slope.sum(1).sum(0)
