"""`dayshape export`: the stored house load as CSV."""

import sys
from collections.abc import Iterable
from typing import Final

import click
import msgspec
from msgspec.structs import astuple

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.cli.weather import credit_service
from dayshape.config.schema import Config
from dayshape.records.readings import HOUR_S, SLOT_S
from dayshape.storage.history import read_history

STEPS_S: Final = {"5min": SLOT_S, "1h": HOUR_S}


@click.command("export")
@config_option
@click.option(
    "--step",
    type=click.Choice(list(STEPS_S)),
    default="1h",
    show_default=True,
    help="The time that one row covers.",
)
@json_option
def command(config: Config, step: str, as_json: bool) -> None:
    """Write the stored house load and weather to standard output as CSV.

    A timestamp starts its row. In a gap, energy and power are empty and coverage is 0.
    """
    from dayshape.analysis.export import ExportRow, export_rows

    with read_history(config.state_dir) as history:
        credit_service(config)
        if not as_json:
            _print_csv([ExportRow.__struct_fields__])
        for rows in export_rows(history, config.home.timezone, STEPS_S[step]):
            if as_json:
                print_json_lines(rows)
            else:
                _print_csv(map(astuple, rows))


def _print_csv(rows: Iterable[tuple[object, ...]]) -> None:
    # No cell needs quoting, and msgspec writes numbers several times faster than the csv module.
    arrays = msgspec.json.Encoder().encode_lines(rows)
    sys.stdout.buffer.write(arrays.translate(None, b'[]"').replace(b"null", b""))
