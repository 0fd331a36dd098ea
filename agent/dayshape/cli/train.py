"""`dayshape train`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click

from dayshape.cli.options import config_option, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.records.jobs import Attempt
from dayshape.storage.files import write_atomically
from dayshape.storage.history import read_history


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
@click.option("--force", is_flag=True, help="Install it even if it is worse or was rolled back.")
@click.option(
    "--nightly",
    is_flag=True,
    help="Do as the daemon does at night: keep the serving model's method and patterns, and leave "
    "a new home on the starter.",
)
def command(
    config: Config,
    until: datetime | None,
    patterns: int | None,
    method: Literal["default", "paper"],
    out: Path | None,
    force: bool,
    nightly: bool,
) -> None:
    """Train a model on the history and install it. A running daemon picks it up."""
    from dayshape.analysis.model import Model, current_model, encode_model
    from dayshape.training.gate import open_gate
    from dayshape.training.job import train_nightly
    from dayshape.training.trainer import train_model

    now, is_explicit = datetime.now(UTC), bool(force or until or patterns or method == "paper")
    if nightly:
        if is_explicit or out:
            raise UserError("--nightly takes no other option than -c.")
        with open_gate(config.state_dir, config.home, now) as gate:
            click.echo(_unless_refused(train_nightly(gate)))
        return

    with read_history(config.state_dir) as history:

        def train(previous: Model) -> Model:
            with progress("Training") as advance:
                return train_model(
                    history,
                    config.home,
                    previous,
                    now,
                    until=until.date() if until else None,
                    pattern_count=patterns,
                    method=method,
                    progress=advance,
                )

        if out:
            model = train(current_model(config.state_dir))
            write_atomically(out, encode_model(model))
        else:
            with open_gate(config.state_dir, config.home, now) as gate:
                model = train(gate.serving)
                _unless_refused(gate.admit(encode_model(model), "train", forced=is_explicit))
    count = len(model.patterns.patterns)
    click.echo(
        f"Model {model.id}, trained on {model.first_date} to {model.last_date} with "
        f"{count} pattern{'s' * (count != 1)}, is {f'in {out}' if out else 'installed'}."
    )


def _unless_refused(attempt: Attempt) -> Attempt:
    if attempt.outcome == "refused":
        raise UserError(f"{attempt} The serving model stays, unless you train with --force.")
    return attempt
