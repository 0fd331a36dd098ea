"""`dayshape model keygen`, `sign` and `publish`"""

from pathlib import Path

import click

from dayshape.analysis.model import decode_model
from dayshape.cli.options import config_option
from dayshape.config.loading import load_config
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import is_gateway_id, stored_gateway_id
from dayshape.storage.models import blaming, read_limited
from dayshape.storage.signing import open_signed, read_key, sign, without_signature, write_key_pair

FILE = click.Path(dir_okay=False, path_type=Path)
DEFAULT_KEY = Path("fleet.key")

home_option = click.option(
    "--home",
    metavar="NAME_OR_ID",
    help="Sign for this home's name or gateway's id, instead of the model's own.",
)


@click.command()
@click.option(
    "--out",
    "--key",
    type=FILE,
    default=DEFAULT_KEY,
    show_default=True,
    help="The private key. The public one goes beside it, ending in .pub.",
)
def keygen(out: Path) -> None:
    """Make a key pair for signing models."""
    public_path = write_key_pair(out)
    click.echo(
        f"The private key is in {out}: keep it where you sign.\n"
        f"The public key is in {public_path}: name it as updates.public_key_file on each gateway."
    )


@click.command("sign")
@click.argument("file", type=FILE)
@click.option("--key", type=FILE, default=DEFAULT_KEY, show_default=True, help="The private key.")
@click.option("--out", type=FILE, help="Where to write it. model.json gives model.signed.json.")
@home_option
@click.option("-c", "--config", type=FILE, help="A sharing gateway's config, to sign for its id.")
def sign_file(
    file: Path, key: Path, out: Path | None, home: str | None, config: Path | None
) -> None:
    """Sign the model in FILE for one home."""
    home, signed = _signed(file, key, home, load_config(config) if config else None)
    out = out or file.with_suffix(".signed.json")
    write_atomically(out, signed)
    click.echo(f"The model signed for {home} is in {out}.")


@click.command()
@click.argument("file", type=FILE)
@config_option
@click.option("--key", type=FILE, help="Sign it first, with this private key.")
@home_option
def publish(file: Path, config: Config, key: Path | None, home: str | None) -> None:
    """Send the signed model in FILE to its home, through the config's broker."""
    from dayshape.fleet.homes import publisher, update_topic

    if key:
        home, content = _signed(file, key, home, config)
    else:
        content = read_limited(file)
        with blaming(file):
            if (signed := open_signed(content)) is None:
                raise UserError("it has no signature. Use `model sign` first, or give --key.")
            if home not in (None, signed.signed_for):
                raise UserError(f"it is signed for {signed.signed_for}. Give --key to sign anew.")
        home = signed.signed_for
    with publisher(config.mqtt) as send:
        send(update_topic(home), content)
    click.echo(f"Published on {update_topic(home)}. The gateway's verdict will be in its health.")


def _signed(file: Path, key: Path, home: str | None, config: Config | None) -> tuple[str, bytes]:
    with blaming(file):
        content = without_signature(read_limited(file))
        own_home = decode_model(content).home
    if home is None and config and config.fleet.share and not is_gateway_id(own_home or ""):
        home = stored_gateway_id(config.state_dir)
        if home is None:
            raise UserError(
                "A gateway that shares takes only what is signed for its id. Give that as --home; "
                "`dayshape fleet id` prints it there."
            )
    if (home := home or own_home or (config.home.name if config else None)) is None:
        raise UserError(f"{file} is a starter, which names no home. Give one as --home.")
    return home, sign(content, home, read_key(key, "private"))
