"""`report`: save the charts of a run, a sweep or a comparison as files."""

from os import PathLike
from pathlib import Path

from recbole_fair.config.plugins import import_plugins
from recbole_fair.errors import InputError, suggest
from recbole_fair.storage.output_directory import OutputDirectory

_OPTIONS = ("figure_format", "output_dir", "plugins")


def save_figures(
    run: str | PathLike[str],
    figure_format: str = "pdf",
    output_dir: str | PathLike[str] | None = None,
    plugins: object = None,
    **unknown_options: object,
) -> list[Path]:
    """Write the charts to `output_dir`, or else to `figures/` in `run`. Return their paths."""
    for name in unknown_options:
        raise InputError(f"Unknown option '{name}'. {suggest(name, _OPTIONS)}")
    if figure_format not in ("pdf", "svg", "png"):
        raise InputError(f"figure_format is {figure_format}. Choose pdf, svg or png.")
    import_plugins(plugins)
    from recbole_fair.report.pages import load_page

    run_directory = Path(run).expanduser()
    if not output_dir:
        return load_page(run_directory).save_figures(run_directory / "figures", figure_format)
    output = OutputDirectory.from_path(output_dir)
    with output.write() as directory:
        paths = load_page(run_directory).save_figures(directory, figure_format)
    return [output.path / path.name for path in paths]
