"""`dayshape model`"""

from datetime import UTC, datetime
from pathlib import Path

import click

from dayshape.cli.options import config_option, json_option, print_json_lines
from dayshape.config.loading import load_config
from dayshape.config.schema import Config
from dayshape.storage.files import write_atomically
from dayshape.storage.history import read_history


@click.group()
def command() -> None:
    """Show and manage models."""


@command.command()
@config_option
@json_option
def show(config: Config, as_json: bool) -> None:
    """Show the serving model: its patterns, classes and rules."""
    from dayshape.analysis.model import current_model

    model = current_model(config.state_dir)
    if as_json:
        print_json_lines([model])
        return
    from dayshape.cli.show_demand import print_demand
    from dayshape.cli.show_patterns import print_patterns

    source = (
        "the starter, learned from other homes and scaled to this one"
        if model.is_starter
        else f"trained on {model.first_date} to {model.last_date} by the {model.method} method"
    )
    click.echo(f"Model {model.id}: {source}. Created {model.created_at:%Y-%m-%d %H:%M %Z}.\n")
    print_patterns(model.patterns)
    print_demand(model.demand)


@command.command()
@click.argument("configs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
def starter(configs: tuple[Path, ...], out: Path) -> None:
    """Train a starter model on the histories of several homes, given their CONFIGS."""
    from dayshape.analysis.model import encode_model
    from dayshape.training.trainer import table_before, train_starter

    now = datetime.now(UTC)
    tables = []
    for config in map(load_config, configs):
        with read_history(config.state_dir) as history:
            tables.append(table_before(history, config.home, now.date()))
    model = train_starter(tables, now)
    write_atomically(out, encode_model(model))
    click.echo(f"Model {model.id}, trained on {len(tables)} homes, is in {out}.")
