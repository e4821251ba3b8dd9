"""Small building blocks."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn


def mlp(
    sizes: Sequence[int],
    activation: Callable[[], nn.Module] = nn.LeakyReLU,
    layer: type[nn.Linear] = nn.Linear,
) -> nn.Sequential:
    """Unlike RecBole's `MLPLayers`, it has no activation after the last layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [layer(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def silenced(layers: nn.Sequential) -> nn.Sequential:
    """Zeroes the last layer, so that the network outputs 0 until it is trained."""
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return layers


class Residual(nn.Module):
    """The input plus what the layers make of it. It starts as the identity."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = silenced(layers)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.layers(inputs)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes.items():
            part.training = was_training


def forked_random(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards torch's random state, on the CPU and on this device, is as it was."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def seeded_with(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds what RecBole seeds, and leaves the caller's random state as it was."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    with forked_random(device):
        # torch.manual_seed would also seed devices whose state is not restored.
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """A copy, which further training leaves as it is."""
    return {name: tensor.detach().clone() for name, tensor in module.state_dict().items()}
