"""Options and output that several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path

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
