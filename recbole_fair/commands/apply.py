"""`apply`: transform new vectors as `debias` did, or new candidates as `rerank` did."""

from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.commands.load import load
from recbole_fair.config.layers import resolve_command_options
from recbole_fair.config.schema import Options, Values, key
from recbole_fair.errors import InputError
from recbole_fair.storage.migrations.exports import is_debias_run_without_export
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import write_json

if TYPE_CHECKING:
    import pandas as pd

    from recbole_fair.io.files import Source
    from recbole_fair.serving.vector_export import Filter

_RECORD = "applied.json"
_RUN_OPTIONS = (
    *("sensitive_attributes", "missing_values", "attribute_bins", "max_groups"),
    *("encoding", "max_rows", "use_gpu", "gpu_id", "show_progress", "state"),
)


class ApplyOptions(Options):
    same_model: bool = key(
        "States that the vectors come from the model that the filter was fitted on, and skips "
        "that check."
    )
    users: Any = key(
        "For an export made with use_known_groups: a table of user_id and the attributes."
    )
    items: Any = key(
        "For an export with multipliers for item groups: a table of item_id and their groups."
    )
    adaptive: bool = key(
        "Adapts the multipliers of `rerank` if the served exposure leaves its targets. If false, "
        "they never change."
    )
    ray_address: str | None = key(
        "The address of a Ray cluster that re-ranks a directory of candidate files in parallel."
    )


def apply(
    run: str | PathLike[str],
    user_vectors: Source | None = None,
    item_vectors: Source | None = None,
    output_dir: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return `users`, `items` or both, or `lists` and `statistics`. See `recbole_fair.apply`."""
    sources = {"user": user_vectors, "item": item_vectors}
    sources = {role: source for role, source in sources.items() if source is not None}
    settings = resolve_command_options("apply", _RUN_OPTIONS, options)
    settings |= dict(ApplyOptions.read(settings))
    if bool(sources) == (settings["candidates"] is not None):
        raise InputError(
            "After debias, give --user_vectors=FILE, --item_vectors=FILE or both. After rerank, "
            "give --candidates=FILE."
        )
    if sources and settings["ray_address"]:
        raise InputError("ray_address is for candidates. Leave it out for vectors.")
    path = Path(run).expanduser()
    output = OutputDirectory.from_path(output_dir) if output_dir else None
    private_sources = [*sources.values(), settings["candidates"]]
    with output.write(private_sources) if output else nullcontext() as directory:
        # These imports are slow, so they come after the validation of the options.
        from recbole_fair.io.provenance import select_input_tables, start_provenance
        from recbole_fair.storage.export_files import CHECKSUMS, find_export

        vectors = {f"{role}_vectors": source for role, source in sources.items()}
        inputs = select_input_tables(settings | vectors)
        if export_directory := find_export(path, CHECKSUMS):
            inputs["export"] = export_directory / CHECKSUMS
        provenance = start_provenance(inputs) if directory else None
        if sources:
            result: dict[str, Any] = _transform_vectors(path, sources, settings, directory)
        else:
            from recbole_fair.serving.apply_lists import apply_to_candidates

            lists, statistics = apply_to_candidates(path, settings, directory)
            lists = output.path / lists.name if output and isinstance(lists, Path) else lists
            result = {"lists": lists, "statistics": statistics}
        if directory and provenance:
            record = {"provenance": provenance.result(), "statistics": result.get("statistics")}
            write_json(directory / _RECORD, record)
    return result


def _transform_vectors(
    path: Path, sources: dict[str, Source], settings: Values, directory: Path | None
) -> dict[str, pd.DataFrame]:
    """Filter `sources` with the export in `path`, and write them to `directory` if there is one."""
    import pyarrow.parquet as pq

    from recbole_fair.serving.apply_vectors import apply_to_vectors

    tables = apply_to_vectors(_read_filters(path, list(sources)), sources, settings)
    if directory:
        for role, table in tables.items():
            pq.write_table(table, directory / f"{role}s.parquet")
    return {f"{role}s": table.to_pandas() for role, table in tables.items()}


def _read_filters(path: Path, roles: list[str]) -> dict[str, Filter]:
    from recbole_fair.serving.vector_export import VectorExport

    if export := VectorExport.find(path):
        return {role: export.read_filter(role) for role in roles}
    if not is_debias_run_without_export(path):
        raise InputError(
            f"{path} holds no exported filter. Pass the directory that `debias` wrote, or its "
            "export directory. If release 0.2.0 wrote it, pass the whole directory. What "
            "`rerank` wrote takes --candidates."
        )
    from recbole_fair.storage.migrations.debias import build_filter

    trained_run = load(path)
    return {role: build_filter(trained_run, role) for role in roles}
