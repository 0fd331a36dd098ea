"""`dayshape train`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click

from dayshape.cli.options import config_option
from dayshape.cli.terminal import progress
from dayshape.config.schema import Config
from dayshape.storage.files import write_atomically
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore


@click.command()
@config_option
@click.option(
    "--until",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    help="Train on the days before DATE (YYYY-MM-DD).",
)
@click.option("--patterns", type=click.IntRange(1, 32), help="How many day patterns to find.")
@click.option(
    "--method",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="`paper` follows the two papers literally.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the model to this file instead of installing it.",
)
def command(
    config: Config,
    until: datetime | None,
    patterns: int | None,
    method: Literal["default", "paper"],
    out: Path | None,
) -> None:
    """Train a model on the history and install it. A running daemon picks it up."""
    from dayshape.analysis.model import current_model, encode_model
    from dayshape.training.trainer import train_model

    with read_history(config.state_dir) as history, progress("Training") as advance:
        model = train_model(
            history,
            config.home,
            current_model(config.state_dir),
            datetime.now(UTC),
            until=until.date() if until else None,
            pattern_count=patterns,
            method=method,
            progress=advance,
        )
    if out:
        write_atomically(out, encode_model(model))
    else:
        ModelStore(config.state_dir).install(encode_model(model))
    click.echo(
        f"Model {model.id}, trained on {model.first_date} to {model.last_date} with "
        f"{len(model.patterns.patterns)} patterns, is {f'in {out}' if out else 'installed'}."
    )
