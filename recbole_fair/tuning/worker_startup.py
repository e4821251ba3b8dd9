"""Imports the training code in a Ray worker. Importing this module takes no noticeable time."""

import gc
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import ray

# As in `cli.main`. With the default, a worker scans the imported objects again and again.
_GC_THRESHOLD = 100_000
_JOB_MODULE = "recbole_fair.tuning.jobs"


def call_function(*arguments: Any, references: list[ray.ObjectRef[Callable[..., Any]]]) -> Any:
    """Return `function(*arguments)`, for the one function in `references`.

    Ray leaves a reference in a list unresolved, so the function is unpickled, and its modules are
    imported, only after `import_training_code`.
    """
    import_training_code()
    (function,) = ray.get(references)
    return function(*arguments)


def import_training_code() -> None:
    """Import the modules of a job, and exclude their objects from garbage collection."""
    if _JOB_MODULE not in sys.modules:
        gc.set_threshold(_GC_THRESHOLD)
        import_module(_JOB_MODULE)
        gc.freeze()


def preload_worker(bundle: Mapping[str, float]) -> ray.ObjectRef[None]:
    """Start `import_training_code` in a worker with `bundle`. Once that has ended, Ray gives the
    next such task to the same worker. It never makes that worker an actor."""
    return create_task(import_training_code, bundle).remote()


def create_task(function: Callable[..., Any], bundle: Mapping[str, float]) -> Any:
    """Return `function` as a Ray task with the CPU and GPU counts in `bundle`."""
    # max_calls=0 keeps a GPU worker alive too: a new one takes seconds to import torch.
    return ray.remote(num_cpus=bundle["CPU"], num_gpus=bundle.get("GPU", 0), max_calls=0)(function)
