"""Runs jobs in worker processes and in the caller. Fits hold the GIL, so threads would not help."""

import gc
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from multiprocessing import current_process

from threadpoolctl import ThreadpoolController, threadpool_limits

# Each worker holds a copy of scikit-learn, and a probe has few long fits.
_MAX_WORKERS = 5
_IDLE_TIMEOUT_SECONDS = 60


class JobBatch[T]:
    """Jobs that the workers start on at once, and that `collect_results` completes.

    Each job uses one thread, so its result does not depend on where it runs.

    Args:
        jobs: Picklable functions, the longest first.
        worker_count: The number of worker processes. With 0, no job runs before `collect_results`.
    """

    def __init__(self, jobs: Sequence[Callable[[], T]], worker_count: int) -> None:
        self._jobs = jobs
        self._futures: list[Future[T]] = [Future() for _ in jobs]
        if worker_count:
            dispatcher = _start_workers(worker_count)
            self._futures = [dispatcher.submit(_run_in_worker, job, worker_count) for job in jobs]

    def collect_results(self) -> list[T]:
        """Run the jobs that no worker has started, and return every job's result."""
        pairs = list(zip(self._jobs, self._futures, strict=True))
        try:
            with threadpool_limits(1):
                results = {future: job() for job, future in pairs if future.cancel()}
                # A job that failed in a worker runs again here, which raises its error.
                for job, future in pairs:
                    if future not in results:
                        results[future] = job() if future.exception() else future.result()
        finally:
            self.cancel_jobs()
        return [results[future] for future in self._futures]

    def cancel_jobs(self) -> None:
        """Drop the jobs that no worker has started."""
        for future in self._futures:
            future.cancel()


def count_workers() -> int:
    """Return the number of spare cores, within a thread limit such as OMP_NUM_THREADS."""
    from joblib import effective_n_jobs

    if current_process().daemon:
        return 0
    thread_counts = [library["num_threads"] for library in ThreadpoolController().info()]
    return min(effective_n_jobs(-1) - 1, min(thread_counts, default=1) - 1, _MAX_WORKERS)


def prestart_workers() -> None:
    """Start the workers now, so that their imports overlap with the caller's."""
    # NumPy loads the libraries whose thread limits `count_workers` reads.
    import_module("numpy")
    if worker_count := count_workers():
        _start_workers(worker_count)


def has_workers() -> bool:
    """Return whether this process has started workers."""
    return _get_pool.cache_info().currsize > 0


def _start_workers(worker_count: int) -> ThreadPoolExecutor:
    """Start the workers in the background, and return the threads that pass jobs to them."""
    dispatcher = _get_dispatcher(worker_count)
    # These occupy the threads until the workers are up, so the caller can still take any job.
    for _ in range(worker_count):
        dispatcher.submit(_run_in_worker, int, worker_count)
    return dispatcher


def _run_in_worker[T](job: Callable[[], T], worker_count: int) -> T:
    try:
        return _get_pool(worker_count).submit(job).result()
    except BrokenExecutor:
        _get_pool.cache_clear()
        raise


@cache
def _get_dispatcher(worker_count: int) -> ThreadPoolExecutor:
    # Created here, because threads that miss the cache together would each create a pool.
    _get_pool(worker_count)
    return ThreadPoolExecutor(worker_count)


@cache
def _get_pool(worker_count: int) -> Executor:
    """Return a pool that neither forks nor runs the caller's script again, unlike the standard
    library's."""
    from joblib.externals.loky import ProcessPoolExecutor

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return ProcessPoolExecutor(
        worker_count, timeout=_IDLE_TIMEOUT_SECONDS, initializer=_initialize_worker, env=one_thread
    )


def _initialize_worker() -> None:
    # The caller reports Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in ("classifiers", "probes"):
        import_module(f"recbole_fair.metrics.{name}")
    gc.freeze()
