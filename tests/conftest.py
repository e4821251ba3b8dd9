import os
import socket
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings
from planted import planted, write, write_with_features
from threadpoolctl import threadpool_limits

import recbole_fair
from recbole_fair.cli import main
from recbole_fair.metrics.probes import remembering
from recbole_fair.tuning.cluster import LOCAL_ONLY

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
# On tensors this small, threads only wait for each other.
torch.set_num_threads(1)
threadpool_limits(1)
# For child processes too, and for the test cluster.
os.environ |= LOCAL_ONLY | {"OMP_NUM_THREADS": "1", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    slowest = {"test_ray.py", "test_docs.py", "test_contract.py", "test_device.py"}
    items.sort(key=lambda item: item.path.name not in slowest)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in its own folder, and may look up no host but loopback."""
    monkeypatch.chdir(tmp_path)
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost", "::1", None), f"tried to reach {host}"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(scope="module", autouse=True)
def figures_as_files(request):
    """Every page's figures are drawn. Saving them is slow, so only modules that look do that."""
    if getattr(request.module, "LOOKS_AT_FIGURES", False):
        yield
        return
    with patch("recbole_fair.report.page.render_figure", return_value=b""):
        yield


@pytest.fixture(scope="session", autouse=True)
def probes_fitted_once():
    """Many tests probe the very same vectors."""
    with remembering({}):
        yield


@pytest.fixture
def default_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


@pytest.fixture
def tables():
    return planted()


@pytest.fixture
def command(capsys):
    """Runs the command line in this process: (exit status, output, errors)."""

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def biased(tmp_path_factory):
    """Settings for data in which women rate much higher, and have their own taste."""
    data_path = tmp_path_factory.mktemp("data")
    write(data_path, "biased", *planted(n_users=1000, n_items=50, per_user=16, generosity=0.9))
    return {"dataset": "biased", "data_path": data_path, "sensitive_attributes": ["gender"]}


@pytest.fixture(scope="session")
def two_tastes(tmp_path_factory):
    """Settings for a catalogue that is large beside what a user has seen, as ranking needs."""
    data_path = tmp_path_factory.mktemp("tastes")
    write(data_path, "tastes", *planted(n_users=800, n_items=400, per_user=20, taste=0.6))
    return {"dataset": "tastes", "data_path": data_path, "sensitive_attributes": ["gender"]}


@pytest.fixture(scope="session")
def featured(tmp_path_factory):
    """Settings for data with everything that RecBole's own models read."""
    return write_with_features(tmp_path_factory.mktemp("featured"))


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "mace"
    recbole_fair.run("MACE", "tiny", output_dir=folder, epochs=3, show_progress=False)
    return folder
