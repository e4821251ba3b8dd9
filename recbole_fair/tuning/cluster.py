"""Starts Ray, or joins a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt

from recbole_fair.config.properties import read_properties
from recbole_fair.config.schema import Options, key
from recbole_fair.errors import InputError
from recbole_fair.files import PROPERTIES

if TYPE_CHECKING:
    from recbole_fair.tuning.nodes import Allocation

_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # This package writes the results, so Tune's logs would be duplicates.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
# Despite its name, on any system this keeps Ray on 127.0.0.1, with no look-up of a public route.
LOCAL_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Methods of Ray's `Node` that have no public switch. The dashboard's process queries cloud metadata
# addresses, even with the dashboard and usage statistics off. The autoscaler's monitor and the log
# forwarder only use CPU time, on a single node whose logs are not printed.
UNUSED_PROCESS_STARTERS = ("start_api_server", "start_monitor", "start_log_monitor")
_CONNECT_TIMEOUT_SECONDS = 5


class ClusterOptions(Options):
    ray_address: str | None = key(
        "The address of an existing Ray cluster. By default Ray starts on this machine, on "
        "loopback."
    )
    cpus_per_trial: PositiveInt = key("CPUs reserved for each run.")
    gpus_per_trial: Annotated[float, Field(ge=0, le=1)] = key(
        "GPUs reserved for each run, if Ray has any. 0.5 puts two runs on each GPU."
    )
    node_timeout_seconds: Annotated[
        NonNegativeFloat, key("How long a cluster that can grow may take to add a node for a run.")
    ] = read_properties(PROPERTIES / "cluster.yaml")["node_timeout_seconds"]
    use_gpu: bool = True


@contextmanager
def open_cluster(options: ClusterOptions) -> Iterator[Allocation]:
    """Yield the resources to request for each trial.

    A Ray instance that the caller started is left running.
    """
    address = options.ray_address
    with patch_environment(_RAY_ENVIRONMENT | ({} if address else LOCAL_ONLY)):
        import ray

        from recbole_fair.tuning.nodes import allocate_trials

        is_started_here = not ray.is_initialized()
        if is_started_here:
            _connect(address) if address else _start_local()
        try:
            gpu_count = options.gpus_per_trial if options.use_gpu else 0
            yield allocate_trials(options.cpus_per_trial, gpu_count, options.node_timeout_seconds)
        finally:
            if is_started_here:
                ray.shutdown()


def _start_local() -> None:
    import ray
    from ray._private import node, ray_constants

    with ExitStack() as patches:
        for name in UNUSED_PROCESS_STARTERS:
            patches.enter_context(_patch_attribute(node.Node, name, lambda *args, **kwargs: None))
        # For a Ray that was imported before LOCAL_ONLY was set.
        patches.enter_context(_patch_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)


@contextmanager
def patch_environment(values: dict[str, str]) -> Iterator[None]:
    """Set the environment variables `values` until the context ends."""
    original_values = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(original_values)


@contextmanager
def _patch_attribute(owner: object, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _connect(address: str) -> None:
    import ray

    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":
            # Ray itself retries for many minutes.
            socket.create_connection(
                (host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS
            ).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, ImportError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Give the HOST:PORT that `ray start "
            "--head` printed, or leave ray_address out to run here."
        ) from error
