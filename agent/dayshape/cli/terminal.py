"""Tables on standard output and progress on standard error. Users' text is never markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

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
