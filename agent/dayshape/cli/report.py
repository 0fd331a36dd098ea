"""`dayshape report`"""

from datetime import UTC, datetime
from pathlib import Path

import click

from dayshape.cli.options import config_option
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.report import NEEDS_EXTRA, can_render_page


@click.command()
@config_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    required=True,
    help="The HTML file to write, or - for standard output.",
)
def command(config: Config, out: Path) -> None:
    """Write one self-contained HTML page about the home.

    It shows when the house is empty, so take care where you put it.
    """
    if not can_render_page():
        raise UserError(NEEDS_EXTRA)
    from dayshape.report.page import render_page

    page = render_page(config.state_dir, config.home, datetime.now(UTC), config.tariff).encode()
    with click.open_file(out, "wb") as file:
        file.write(page)
    click.echo(f"Wrote {out}, {len(page) / 1000:,.0f} kB.", err=True)
