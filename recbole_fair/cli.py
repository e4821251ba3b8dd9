"""The `recbole-fair` command: parses and prints, nothing else."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import click

from recbole_fair import api
from recbole_fair.commands.option_help import accepts_model_options, build_help_tables
from recbole_fair.config.layers import read_user_options
from recbole_fair.config.plugins import describe_plugin_failure
from recbole_fair.config.registry import BASE_MODELS, IMPORTED, METHODS
from recbole_fair.config.yaml_values import parse_arguments
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS

BAD_INPUT, GATE_TRIPPED, INTERRUPTED = 2, 3, 130
_HELP_FLAGS = ("-h", "--help", "--help-all")
_OUR_BASE_MODELS = [name for name in BASE_MODELS if name not in (IMPORTED, *RECBOLE_MODELS)]


def _print_result(stored: dict[str, Any]) -> None:
    from recbole_fair.measure.result import Result
    from recbole_fair.report.terminal import format_summary

    print(format_summary(Result.from_json(stored)))
    if "output_dir" in stored:
        print(f"\nSaved in {stored['output_dir']}. Open its report.html for the rest.")


def _print_sweep(sweep: dict[str, Any]) -> None:
    best = sweep["best"]
    findings = [*sweep["findings"], *best.get("findings", [])]
    _print_result(best | {"findings": findings, "output_dir": sweep["output_dir"]})


def _print_comparison(stored: dict[str, Any]) -> None:
    from recbole_fair.report.comparison import ComparisonReport
    from recbole_fair.report.comparison_page import format_comparison_lines

    _print_lines(format_comparison_lines(ComparisonReport.from_json(stored)))
    print(f"Saved in {stored['output_dir']}")


def _print_table(table: Any) -> None:
    from recbole_fair.report.tables import format_csv

    if isinstance(table, Path):
        print(f"Saved in {table}")
        return
    # It is data, so no character of an id may be replaced.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(format_csv(table))


def _print_import(imported: dict[str, Any]) -> None:
    _print_lines([*imported["understood"], f"Saved in {imported['folder']}. A first run:"])
    print(imported["command"])


def _print_applied(tables: dict[str, Any]) -> None:
    for name, table in tables.items():
        if name == "statistics":
            continue
        print(
            f"Saved in {table}"
            if isinstance(table, Path)
            else f"{name}.parquet: {len(table):,} rows"
        )


def _print_lines(lines: Sequence[Any]) -> None:
    print(*lines, sep="\n")


@dataclass(frozen=True)
class Command:
    verb: Callable[..., Any]
    example: str
    job: str
    show: Callable[[Any], None]
    # The parameter that takes the first argument with no dashes, such as RUN.
    word: str | None = None


COMMANDS = {
    "run": Command(
        api.run,
        "--model=MACE --dataset=ml-1m",
        "Train, evaluate and write a run directory.",
        _print_result,
    ),
    "evaluate": Command(
        api.evaluate,
        "RUN [--topk=[5,20]]",
        "Measure a run directory, or a RecBole checkpoint.",
        _print_result,
        "run",
    ),
    "sweep": Command(
        api.sweep,
        "--model=MACE --dataset=ml-1m --trials=16 [--space=FILE] [--fair_limit=X]",
        "Tune a method's hyperparameters with Ray Tune.",
        _print_sweep,
    ),
    "compare": Command(
        api.compare,
        "--models=[DMF,MACE] --seeds=[1,2,3] --dataset=ml-1m",
        "Compare methods over base models and seeds, with paired tests.",
        _print_comparison,
    ),
    "audit": Command(
        api.audit,
        "--users=FILE --sensitive_attributes=[gender] --scores=FILE [--fail_if=found]",
        "Measure any recommender from its scores, lists or vectors.",
        _print_result,
    ),
    "debias": Command(
        api.debias,
        "--users=FILE --sensitive_attributes=[gender] --user_vectors=FILE --item_vectors=FILE "
        "--interactions=FILE",
        "Debias any recommender's vectors, and measure before and after.",
        _print_result,
    ),
    "rerank": Command(
        api.rerank,
        "--candidates=FILE [--users=FILE --sensitive_attributes=[gender]] "
        "[--items=FILE --item_attributes=[tier]]",
        "Re-rank any ranker's lists, for groups of users and of items.",
        _print_result,
    ),
    "apply": Command(
        api.apply,
        "RUN [--user_vectors=FILE] [--item_vectors=FILE] [--candidates=FILE] "
        "--output_dir=DIRECTORY",
        "Change new vectors as debias did, or new candidates as rerank did.",
        _print_applied,
        "run",
    ),
    "report": Command(
        api.save_figures,
        "DIRECTORY [--figure_format=pdf] [--output_dir=DIRECTORY]",
        "Save a report's charts as files, for a paper.",
        _print_lines,
        "run",
    ),
    "recommend": Command(
        api.recommend,
        "RUN [--user_ids=[1,2]] [--k=10] [--output_path=FILE]",
        "Print each user's best unseen items as CSV.",
        _print_table,
        "run",
    ),
    "convert": Command(
        api.convert,
        "ml-1m [--raw_path=FILE]",
        "Convert a published data set to RecBole's atomic files.",
        print,
        "dataset",
    ),
    "import": Command(
        api.import_data,
        "NAME --interactions=FILE --users=FILE",
        "Convert your own tables to RecBole's atomic files.",
        _print_import,
        "dataset",
    ),
    "shift": Command(
        api.shift,
        "--dataset=ml-1m [--draw=1]",
        "Write test sets with shifted group distributions, as atomic files.",
        _print_lines,
    ),
}


@click.group(
    "recbole-fair",
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=(
        "\b\nStart with: recbole-fair run --model=MACE --dataset=ml-100k\n`COMMAND --help` lists a "
        "command's common options, and `COMMAND --help-all` every option.\nMethods: "
        f"{', '.join(METHODS)}\nBase models: {', '.join(_OUR_BASE_MODELS)}, and any of RecBole's, "
        "such as BPR or SASRec"
    ),
)
@click.version_option(package_name="recbole_fair", message="%(version)s")
@click.pass_context
def program(context: click.Context) -> int:
    """Measures and removes group unfairness in recommenders."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    return 0


def _add_command(name: str, command: Command) -> None:
    # Keys come from property files and plugins, so click passes them on unread.
    @program.command(
        name,
        help=command.job,
        add_help_option=False,
        context_settings={"ignore_unknown_options": True},
    )
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    @click.pass_context
    def call(context: click.Context, arguments: tuple[str, ...]) -> int:
        others = [argument for argument in arguments if argument not in _HELP_FLAGS]
        words, options = parse_arguments(others)
        if len(others) < len(arguments):
            everything = "--help-all" in arguments
            _print_help(context.make_formatter(), name, read_user_options(**options), everything)
            return 0
        return _carry_out(name, words, options)


def _print_help(
    formatter: click.HelpFormatter, name: str, stated: dict[str, Any], everything: bool
) -> None:
    formatter.write_usage(f"recbole-fair {name}", COMMANDS[name].example)
    formatter.write_paragraph()
    formatter.write_text(COMMANDS[name].job)
    formatter.write_text(
        'Give options as --name=value, with YAML values, or in --config_files="a.yaml b.yaml".'
    )
    for heading, rows in build_help_tables(name, COMMANDS[name].verb, stated, everything).items():
        with formatter.section(heading):
            formatter.write_dl(rows, col_max=36)
    formatter.write_paragraph()
    formatter.write_text("Each option is shown with its default, where ~ means none.")
    if not everything:
        formatter.write_text(f"`recbole-fair {name} --help-all` lists every option.")
    if accepts_model_options(name):
        formatter.write_text("Add --model=NAME to see that model's own options, and its defaults.")
    click.echo(formatter.getvalue())


def _carry_out(name: str, words: list[str], options: dict[str, Any]) -> int:
    command = COMMANDS[name]
    if command.word and words and command.word not in options:
        options[command.word] = words.pop(0)
    if words or (command.word and command.word not in options):
        problem = f"Unexpected '{words[0]}'" if words else "Something is missing"
        raise InputError(f"{problem}. Write it like this: recbole-fair {name} {command.example}")
    if name == "apply" and "output_dir" not in options:
        raise InputError("Say where to write the result, with --output_dir=DIRECTORY.")
    try:
        outcome = command.verb(**options)
    except KeyboardInterrupt as interrupt:
        remedy = str(interrupt) or "Nothing was saved; give the same command to start again."
        print(f"\nStopped. {remedy}", file=sys.stderr)
        return INTERRUPTED
    try:
        command.show(outcome)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not complain at exit either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    tripped = outcome.get("tripped", []) if isinstance(outcome, dict) else []
    for sentence in tripped:
        print(f"fail_if: {sentence}", file=sys.stderr)
    return GATE_TRIPPED if tripped else 0


for _name, _command in COMMANDS.items():
    _add_command(_name, _command)


def main(arguments: Sequence[str] | None = None) -> int:
    # Imports create millions of objects that live until exit. Collecting them, during the run and
    # again at exit, takes up to 3 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("recbole_fair"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return program.main(arguments, "recbole-fair", standalone_mode=False)
    except click.Abort:
        return INTERRUPTED
    except click.ClickException as error:
        problem = error.format_message()
    except InputError as error:
        problem = str(error)
    except MemoryError:
        problem = "Out of memory. Use a sample of the users, or a machine with more."
    except OSError as error:
        problem = f"{error}. Check the path, its permissions and the free space."
    except Exception as error:
        if (failure := describe_plugin_failure(error)) is None:
            raise
        problem = failure
    finally:
        logger.removeHandler(handler)
    print(f"error: {problem}", file=sys.stderr)
    return BAD_INPUT
