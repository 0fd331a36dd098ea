"""Options and output that several commands share. Users' text is never markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from dayshape.config.loading import load_config

DEFAULT_CONFIG = Path("dayshape.yaml")
DATE = click.DateTime(["%Y-%m-%d"])

config_option = click.option(
    "-c",
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    default=DEFAULT_CONFIG,
    envvar="DAYSHAPE_CONFIG",
    show_default=True,
    show_envvar=True,
    callback=lambda _context, _option, path: load_config(path),
    help="The config file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def print_json_lines(records: Iterable[object]) -> None:
    encoder = msgspec.json.Encoder()
    for record in records:
        sys.stdout.buffer.write(encoder.encode(record) + b"\n")
    sys.stdout.buffer.flush()


# rich is slow to load, and a command in a script may never need it.
if TYPE_CHECKING:
    from rich.console import Console

BARS = "▁▂▃▄▅▆▇█"


def console() -> "Console":
    from rich.console import Console

    # In a pipe there is no width to fit, and a folded row is hard to grep.
    return Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print a table. A header that starts with `>` aligns its column to the right."""
    from rich import box
    from rich.table import Column, Table

    columns = (
        Column(header.lstrip(">"), justify="right" if header.startswith(">") else "left")
        for header in headers
    )
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    console().print(table)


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
