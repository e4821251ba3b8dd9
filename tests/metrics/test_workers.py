import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import recbole_fair
from recbole_fair.metrics import probes, workers
from recbole_fair.metrics.classifiers import chances_from, network, trees


@pytest.fixture(autouse=True)
def running_worker():
    workers._start_workers(1).submit(int).result()


def with_a_worker(job):
    """The job's result, from the worker: this process waits until the job has been taken."""
    taken, here = Path(f"taken-{time.monotonic_ns()}").absolute(), os.getpid()
    waited = []

    # Either side may take either job first.
    def wait_or_work():
        if os.getpid() == here and not waited:
            deadline = time.monotonic() + 60
            while not taken.exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            return waited.append(True)
        taken.touch()
        return job()

    results = workers.JobBatch([wait_or_work] * 2, 1).collect_results()
    return next(result for result in results if result is not None)


def test_a_worker_gives_the_same_guesses_to_the_last_digit():
    assert with_a_worker(os.getpid) != os.getpid()
    rng = np.random.default_rng(0)
    features, groups = rng.normal(size=(400, 5)), rng.integers(3, size=300)
    for classifier in (network, trees):
        job = partial(chances_from, classifier, features[:300], groups, features[300:], 3, 0)
        assert np.array_equal(with_a_worker(job), workers.JobBatch([job], 0).collect_results()[0])


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        with_a_worker(partial(divmod, 1, 0))


def test_the_job_of_a_worker_that_dies_is_still_done():
    here = os.getpid()
    assert with_a_worker(lambda: "done" if os.getpid() == here else os._exit(1)) == "done"


def test_prefetched_probes_are_fitted_once_and_give_the_same_aucs(monkeypatch):
    rng = np.random.default_rng(0)
    codes, hidden = rng.integers(2, size=200), np.arange(200) < 60
    calls = [
        (rng.normal(size=(200, 4)) + codes[:, None], codes, hidden, 0, 200, True) for _ in "ab"
    ]
    with probes.remembering({}):
        expected = [probes.probe_codes(*arguments).aucs for arguments in calls]
    monkeypatch.setattr(probes, "count_workers", lambda: 1)
    with probes.remembering({}), probes.prefetch_probes(calls):
        monkeypatch.delattr(probes, "_ProbeFit")
        assert [probes.probe_codes(*arguments).aucs for arguments in calls] == expected


def test_a_run_with_a_worker_has_the_results_of_a_run_without(finished_run, monkeypatch):
    with probes.remembering({}):
        expected = recbole_fair.evaluate(finished_run)
    monkeypatch.setattr(probes, "count_workers", lambda: 1)
    with probes.remembering({}):
        actual = recbole_fair.evaluate(finished_run)
    for part in ("test", "before", "verdicts", "outcomes"):
        assert expected[part] and actual[part] == expected[part]
