"""Large matrix products, computed by the fastest of torch's libraries."""

from torch import Tensor, nn
from torch.nn import functional

# With fewer rows, preparing the weights costs more than the faster product saves.
_FEWEST_ROWS = 128


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`. On a CPU it runs as a 1 x 1 convolution, for which torch uses oneDNN:
    on AMD processors that is twice as fast as MKL. Each new shape costs a few milliseconds.

    CUDA would run a convolution in TF32, which keeps only 10 bits of each number.
    """
    if inputs.device.type != "cpu" or inputs.shape[:-1].numel() < _FEWEST_ROWS:
        return functional.linear(inputs, weight, bias)
    image = inputs.reshape(1, 1, -1, inputs.shape[-1]).permute(0, 3, 1, 2)
    # Dilation changes nothing in a 1 x 1 kernel, but makes torch choose oneDNN on one thread too.
    outputs = functional.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class Linear(nn.Linear):
    """For a layer that gets many rows, and the same number at each step."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)
