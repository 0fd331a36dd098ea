"""`dayshape import`: load meter or weather history from files."""

from pathlib import Path

import click

from dayshape.cli.options import config_option
from dayshape.config.schema import Config


@click.command("import")
@config_option
@click.argument("files", nargs=-1, required=True, type=click.Path(dir_okay=False, path_type=Path))
def command(config: Config, files: tuple[Path, ...]) -> None:
    """Load meter or weather history from FILES."""
    from dayshape.importing.load import import_files

    import_files(config, files)
