"""Runs a command in a new process, and measures it."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("recbole-fair"))


@dataclass(frozen=True)
class Timed:
    seconds: float
    gigabytes: float
    output: str
    gigabytes_written: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def script(name: str, *arguments: object) -> Timed:
    """One of the files beside this one. A child's peak memory starts at its parent's, so whatever
    is heavy gets a process of its own."""
    return timed(sys.executable, Path(__file__).with_name(name), *arguments)


def timed(*arguments: object, status: int = 0) -> Timed:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, arguments)), stdout=output, stderr=errors)
        _, ended, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(ended) != status:
            raise SystemExit(f"{arguments} failed:\n{errors.read()[-2000:]}")
        # Linux counts memory in kibibytes, and writes in blocks of 512 bytes.
        memory, written = usage.ru_maxrss * 1024 / 1e9, usage.ru_oublock * 512 / 1e9
        return Timed(seconds, memory, output.read(), written)
