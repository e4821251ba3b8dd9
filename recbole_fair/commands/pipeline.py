"""The steps of every command that reports a result: compute, compare, write and gate."""

import time
from collections.abc import Callable, Iterable, Mapping
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from recbole_fair.commands.gate import Gate
from recbole_fair.config.schema import Values
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import CHECK_OPTIONS, read_result

if TYPE_CHECKING:
    from concurrent.futures import Future

    from recbole_fair.io.provenance import Provenance
    from recbole_fair.measure.result import Result


@dataclass(frozen=True)
class ResultPipeline:
    """What happens to a command's result.

    Attributes:
        gate: The conditions of `fail_if`.
        previous_directory: The directory of an earlier result to compare with.
        options: The command's options, which include its input tables.
    """

    gate: Gate
    previous_directory: Path | None
    options: Mapping[str, Any]

    @classmethod
    def from_options(cls, options: Mapping[str, Any], has_base: bool) -> Self:
        """Validate `fail_if` and `previous` in `options`, before any slow work.

        Args:
            options: The command's options.
            has_base: Whether the result will have a base model's metrics, under `before`.
        """
        gate, previous_directory = Gate(options.get("fail_if")), None
        if options.get("previous") is not None:
            previous_directory = Path(options["previous"]).expanduser().absolute()
            read_result(previous_directory)
        gate.check_references(has_base, has_previous=previous_directory is not None)
        return cls(gate, previous_directory, options)

    @cached_property
    def provenance(self) -> Future[Provenance]:
        """The provenance of the input tables. The first access starts hashing them."""
        from recbole_fair.io.provenance import select_input_tables, start_provenance

        return start_provenance(select_input_tables(self.options))

    def run(
        self,
        output: OutputDirectory,
        compute_result: Callable[[Path], Result],
        small_group_size: int,
        sources: Iterable[object] = (),
        stage_name: str | None = None,
    ) -> dict[str, Any]:
        """Write a complete output directory or nothing, and return the gated result.

        Args:
            output: The directory to write.
            compute_result: Writes the command's own files to the directory that it is passed.
            small_group_size: The option of that name, for the comparison with `previous`.
            sources: Inputs that hold attributes, as in `OutputDirectory.write`.
            stage_name: If set, the duration of `compute_result` is stored under it in `seconds`.
        """
        with output.write(sources) as directory:
            previous_result, start_time = self.read_previous(), time.perf_counter()
            provenance = self.provenance
            result = compute_result(directory)
            # A command with no input tables keeps the provenance of its data set and checkpoint.
            if provenance.result()["inputs"]:
                details = result.details | {"provenance": provenance.result()}
                result = replace(result, details=details)
            if stage_name:
                seconds = {stage_name: time.perf_counter() - start_time}
                result = replace(result, details=result.details | {"seconds": seconds})
            write_compared_report(directory, result, previous_result, small_group_size)
        return self.apply_gate(output)

    def run_in_memory(
        self, compute_result: Callable[[], Result], small_group_size: int
    ) -> dict[str, Any]:
        """Return the gated result as `run` does, and write nothing."""
        previous_result = self.read_previous()
        result = _compare_results(compute_result(), previous_result, small_group_size)
        return self.gate.evaluate(result.to_json())

    def read_previous(self) -> Result | None:
        """Return the result in `previous_directory` with its replicates, if there is one."""
        from recbole_fair.runs.resamples import read_previous

        return read_previous(self.previous_directory) if self.previous_directory else None

    def apply_gate(self, output: OutputDirectory) -> dict[str, Any]:
        """Return the result in `output`, with `output_dir` and the conditions that `tripped`."""
        return self.gate.evaluate(read_result(output.path) | {"output_dir": str(output.path)})


def write_compared_report(
    directory: Path, result: Result, previous_result: Result | None, small_group_size: int
) -> None:
    """Write report.html and result.json for `result`, with its changes since `previous_result`."""
    from recbole_fair.runs.result_files import write_report

    write_report(directory, _compare_results(result, previous_result, small_group_size))


def _compare_results(
    result: Result, previous_result: Result | None, small_group_size: int
) -> Result:
    from recbole_fair.measure.since import compare_with_previous

    return (
        compare_with_previous(previous_result, result, small_group_size)
        if previous_result
        else result
    )


def pop_check_options(options: Values) -> Values:
    """Remove `fail_if` and `previous` from `options`, and return them."""
    return {name: options.pop(name) for name in CHECK_OPTIONS if name in options}
