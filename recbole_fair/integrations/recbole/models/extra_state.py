"""What a RecBole model keeps beside its weights, such as `other_parameter`, as named tensors."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn


def get_untracked_state(net: nn.Module) -> dict[str, Any]:
    """The numbers and arrays that are plain attributes of the model or its layers, and so are
    missing from its `state_dict`. Each is named by its path."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, layer in net.named_modules()
        for name, value in vars(layer).items()
        if not name.startswith("_") and _is_numeric(value)
    }


def set_untracked_state(net: nn.Module, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        path, _, name = key.rpartition(".")
        setattr(net.get_submodule(path), name, value)


def compute_checksums(values: Mapping[str, Any]) -> dict[str, int]:
    arrays = {k: v.detach().cpu() if isinstance(v, Tensor) else v for k, v in values.items()}
    return {name: zlib.crc32(np.asarray(array).tobytes()) for name, array in arrays.items()}


def find_changed_state(before: Mapping[str, int], net: nn.Module) -> dict[str, Any]:
    """The loose state that had other `compute_checksums` before."""
    values = {name: value for name, value in get_untracked_state(net).items() if name in before}
    return {
        name: values[name] for name, now in compute_checksums(values).items() if now != before[name]
    }


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.layout == torch.strided
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    # A bool is a switch, such as `training`.
    return all(
        type(element) in (int, float) for element in (value if type(value) is list else [value])
    )


def to_tensors(others: Mapping[str, Any]) -> dict[str, Tensor]:
    """Each is named `name.part`."""
    return {
        f"{name}.{part}": torch.as_tensor(array).detach().clone()
        for name, value in others.items()
        for part, array in _split_value(value).items()
    }


def from_tensors(tensors: Mapping[str, Tensor], device: torch.device) -> dict[str, Any]:
    by_name: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        name, _, part = key.rpartition(".")
        by_name.setdefault(name, {})[part] = tensor.clone()
    return {name: _join_parts(parts, device) for name, parts in by_name.items()}


def _split_value(value: Any) -> dict[str, Any]:
    if isinstance(value, Tensor):
        return {"tensor": value}
    if isinstance(value, np.ndarray):
        return {"matrix" if isinstance(value, np.matrix) else "array": np.asarray(value)}
    if sparse.issparse(value):
        entries = value.tocoo()
        indices = np.stack([entries.row, entries.col])
        return {"values": entries.data, "places": indices, "shape": entries.shape}
    # JSON would turn a number that is a key into text.
    part, content = ("pairs", list(value.items())) if isinstance(value, dict) else ("json", value)
    text = json.dumps(content, default=_to_json)
    return {part: np.frombuffer(bytearray(text.encode()), np.uint8)}


def _join_parts(parts: Mapping[str, Tensor], device: torch.device) -> Any:
    if "tensor" in parts:
        return parts["tensor"].to(device)
    arrays = {part: tensor.cpu().numpy() for part, tensor in parts.items()}
    if "values" in arrays:
        entries = arrays["values"], tuple(arrays["places"])
        return sparse.csr_matrix(entries, tuple(arrays["shape"]))
    ((part, array),) = arrays.items()
    if part in ("matrix", "array"):
        return np.asmatrix(array) if part == "matrix" else array
    content = json.loads(array.tobytes(), object_hook=lambda mapping: _from_json(mapping, device))
    return dict(content) if part == "pairs" else content


def _to_json(value: Any) -> Any:
    return {"tensor": value.tolist()} if isinstance(value, Tensor) else value.tolist()


def _from_json(entries: dict[str, Any], device: torch.device) -> Any:
    return torch.tensor(entries["tensor"], device=device) if "tensor" in entries else entries
