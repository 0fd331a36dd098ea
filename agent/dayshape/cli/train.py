"""`dayshape train`"""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from pathlib import Path

import click

from dayshape.analysis.model import Method, current_model, encode_model
from dayshape.cli.options import FILE, config_option, date_option, method_option, progress
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.patterns.model import MAX_PATTERNS
from dayshape.records.jobs import Attempt
from dayshape.storage.files import write_atomically
from dayshape.storage.history import read_history


@click.command()
@config_option
@date_option("--until", help="Train on the days before DATE (YYYY-MM-DD).")
@click.option("--patterns", type=click.IntRange(1, MAX_PATTERNS), help="How many to find.")
@method_option
@click.option("--out", type=FILE, help="Write the model to this file instead of installing it.")
@click.option("--force", is_flag=True, help="Install it even if it is worse or was rolled back.")
@click.option("--nightly", is_flag=True, help="Train just as the daemon does at night.")
def command(
    config: Config,
    until: date | None,
    patterns: int | None,
    method: Method,
    out: Path | None,
    force: bool,
    nightly: bool,
) -> None:
    """Train a model on the history and install it. A running daemon picks it up."""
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
    with (
        read_history(config.state_dir) as history,
        nullcontext() if out else open_gate(config.state_dir, config.home, now) as opened,
        progress("Training") as advance,
    ):
        previous = opened.serving if opened else current_model(config.state_dir)
        model = train_model(history, config.home, previous, now, until, patterns, method, advance)
        if opened:
            _unless_refused(opened.admit(encode_model(model), "train", forced=is_explicit))
    if out:
        write_atomically(out, encode_model(model))
    count = len(model.patterns.patterns)
    click.echo(
        f"Model {model.id}, trained on {model.first_date} to {model.last_date} with "
        f"{count} pattern{'s' * (count != 1)}, is {f'in {out}' if out else 'installed'}."
    )


def _unless_refused(attempt: Attempt) -> Attempt:
    if attempt.outcome == "refused":
        raise UserError(f"{attempt} The serving model stays, unless you train with --force.")
    return attempt
