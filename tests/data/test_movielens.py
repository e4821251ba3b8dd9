import hashlib
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from planted import make_archive
from support import config

import recbole_fair
from recbole_fair.data.shifts import build_distributions
from recbole_fair.datasets.dataset import FairDataset


@pytest.fixture
def served(tmp_path):
    """The options that download an archive from a server on this machine."""
    (tmp_path / "site").mkdir()
    archive = make_archive(tmp_path / "site" / "ml-1m.zip")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/ml-1m.zip"
        yield url, hashlib.md5(archive.read_bytes()).hexdigest()
        server.shutdown()


def test_the_first_use_downloads_with_a_notice_and_the_second_does_not(command, served):
    url, md5 = served
    status, _, errors = command(
        "convert", "ml-1m", f"--download_url={url}", f"--download_md5={md5}"
    )
    assert status == 0
    assert "GroupLens" in errors
    directory = Path("dataset_atomic/ml-1m")
    assert (directory / "ml-1m.inter").read_text().splitlines()[1] == "1\t1\t3\t978300001"
    assert (directory / "ml-1m.user").read_text().splitlines()[1] == "1\tM\t25\t1\t00001"
    item_lines = (directory / "ml-1m.item").read_text("utf-8").splitlines()
    assert item_lines[1] == "1\tCafé: Two\t1995\tDrama War"
    assert command("convert", "ml-1m", f"--download_url={url}-gone")[0] == 0


@pytest.mark.parametrize(("ending", "message"), [("", "checksum"), ("-gone", "404")])
def test_a_failed_download_leaves_no_files(command, served, ending, message):
    status, _, errors = command("convert", "ml-1m", f"--download_url={served[0]}{ending}")
    assert status == 2
    assert message in errors
    assert "--raw_path" in errors
    assert {path.name for path in Path("dataset_atomic").iterdir()} <= {".ml-1m.lock"}


def test_bad_archives_are_refused(command):
    make_archive("bad.zip", "7::8\n")
    Path("cut.zip").write_bytes(Path("bad.zip").read_bytes()[:500])
    Path("empty").mkdir()
    for raw, message in {
        "bad.zip": "ratings.dat",
        "cut.zip": "not a whole",
        "empty": "should hold one",
        "absent": "does not exist",
    }.items():
        status, _, errors = command("convert", "ml-1m", f"--raw_path={raw}")
        assert (status, message in errors) == (2, True)
        assert not Path("dataset_atomic/ml-1m").exists()


def test_converted_files_are_reused_only_for_the_same_source(command):
    with ThreadPoolExecutor(2) as pool:
        convert = partial(recbole_fair.convert, raw_path=make_archive("one.zip"))
        assert len(set(pool.map(convert, ["ml-1m"] * 2))) == 1
    zipfile.ZipFile("one.zip").extractall("unpacked")
    assert command("convert", "ml-1m", "--raw_path=unpacked")[0] == 0
    make_archive("other.zip", "1::9::5::1\n")
    status, _, errors = command("convert", "ml-1m", "--raw_path=other.zip")
    assert (status, "not converted from" in errors) == (2, True)


def test_the_papers_extremes_for_occupation():
    dataset = FairDataset(config(dataset="ml-1m", raw_path=make_archive("one.zip")))
    mixes = build_distributions("occupation", dataset.user_groups, dataset.settings)
    women, men, _ = mixes["extreme_1"].shares
    assert women.nonzero()[0].tolist() == [8, 11, 15, 18, 19]
    assert men.nonzero()[0].tolist() == [3, 8, 9, 18, 19]
    np.testing.assert_allclose(mixes["extreme_2"].shares[0], [0.03] * 20 + [0.4])
