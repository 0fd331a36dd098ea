"""Options and output that several commands share. Users' text is never markup.

rich is slow to load, and a command in a script may never need it, so it is imported where used.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Final, TypeVar

import click
import msgspec

from dayshape.config.loading import load_config

Command = TypeVar("Command", bound=Callable[..., Any])
Shown = TypeVar("Shown")

DEFAULT_CONFIG: Final = Path("dayshape.yaml")
FILE: Final = click.Path(dir_okay=False, path_type=Path)
BARS: Final = "▁▂▃▄▅▆▇█"


def config_option_for(load: Callable[[Path], object], help: str) -> Callable[[Command], Command]:
    return click.option(
        "-c",
        "--config",
        type=FILE,
        default=DEFAULT_CONFIG,
        envvar="DAYSHAPE_CONFIG",
        show_envvar=True,
        callback=lambda _context, _option, path: load(path),
        help=help,
    )


def date_option(
    *names: str, help: str, otherwise: date | None = None, required: bool = False
) -> Callable[[Command], Command]:
    """The command gets a `date`, or `otherwise` if the option is left out."""
    return click.option(
        *names,
        type=click.DateTime(["%Y-%m-%d"]),
        metavar="DATE",
        required=required,
        callback=lambda _context, _option, given: given.date() if given else otherwise,
        help=help,
    )


config_option = config_option_for(load_config, "The config file.")
since_option = date_option("--since", help="Start with this day (YYYY-MM-DD).", otherwise=date.min)
until_option = date_option("--until", help="Stop before this day.", otherwise=date.max)
method_option = click.option(
    "--method",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="`paper` follows the two papers literally.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def print_json_lines(records: Iterable[object]) -> None:
    encoder = msgspec.json.Encoder()
    for record in records:
        sys.stdout.buffer.write(encoder.encode(record) + b"\n")
    sys.stdout.buffer.flush()


def print_records(
    records: Iterable[Shown],
    columns: Mapping[str, Callable[[Shown], object]],
    title: str = "",
    as_json: bool = False,
) -> None:
    """Print a row for each record, by each header's function, or else the records as JSON."""
    if as_json:
        print_json_lines(records)
    else:
        rows = ([cell(of(record)) for of in columns.values()] for record in records)
        print_table(list(columns), rows, title)


def cell(value: object, spec: str = "") -> str:
    """Format a value for a table, where a dash stands for None."""
    return "-" if value is None else format(value, spec)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print a table. A header that starts with `>` aligns its column to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(header.lstrip(">"), justify="right" if header.startswith(">") else "left")
        for header in headers
    )
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    # In a pipe there is no width to fit, and a folded row is hard to grep.
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal, and yield a function that takes the share done, 0 to 1."""
    if not sys.stderr.isatty():
        yield lambda _share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=1)
        yield lambda share: bar.update(task, completed=share)
