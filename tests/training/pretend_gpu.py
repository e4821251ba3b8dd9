"""A device that computes on the CPU but is as strict as CUDA, and notes what CUDA would wait for.

Registering a device changes the whole process, so only tests/on_pretend_gpu.py imports this.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("pretend", 0)
# The operations that have made the host wait.
waits = []

READS_BACK = {"_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "bincount"}
READS_BACK |= {"_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors", "isin"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    def __new__(cls, held):
        return cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )

    def __init__(self, held):
        self.held = held

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """These copy Python's numbers to the device without passing through the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        return function(*args, **kwargs)


def _compute(operation, args, kwargs):
    name = operation.overloadpacket.__name__
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    ends_there = kwargs["device"].type == DEVICE.type if kwargs.get("device") else there
    if not there and not ends_there:
        return operation(*args, **kwargs)

    here = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    # CUDA takes a CPU tensor only as a single number, as an index, or to copy it.
    may_mix = name in ("_to_copy", "copy_") or (name in INDEXING and isinstance(args[0], OnDevice))
    if here and not may_mix:
        raise RuntimeError(f"{operation} got tensors on two devices.")
    if (
        here
        or name in READS_BACK
        or (name == "_to_copy" and there != ends_there)
        or (name == "repeat_interleave" and kwargs.get("output_size") is None)
        or (name in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1]))
    ):
        waits.append(name)

    plain_args, plain_kwargs = tree_map(
        lambda leaf: leaf.held if isinstance(leaf, OnDevice) else leaf, (args, kwargs)
    )
    result = operation(
        *plain_args, **plain_kwargs | ({"device": "cpu"} if "device" in kwargs else {})
    )
    if not ends_there:
        return result
    result = tree_map(lambda leaf: OnDevice(leaf) if torch.is_tensor(leaf) else leaf, result)
    return return_and_correct_aliasing(operation, args, kwargs, result)
