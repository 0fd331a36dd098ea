"""`dayshape train` and `model`: making, showing, installing and shipping models."""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from pathlib import Path

import click

from dayshape.analysis import model as models
from dayshape.cli import options
from dayshape.cli.options import BARS, FILE, config_option, json_option, print_records, print_table
from dayshape.config.loading import load_config
from dayshape.config.schema import Config
from dayshape.errors import UserError
from dayshape.forecast.model import WEEKDAYS, ForecastModel
from dayshape.patterns.model import MAX_PATTERNS, Method, Pattern, PatternModel
from dayshape.records.jobs import Attempt
from dayshape.records.results import DEMAND_CLASSES
from dayshape.report.words import class_spans, counted
from dayshape.storage.files import write_atomically
from dayshape.storage.gateway_id import is_gateway_id, stored_gateway_id
from dayshape.storage.history import read_history
from dayshape.storage.models import ModelStore, blaming, read_limited
from dayshape.storage.signing import open_signed, read_key, sign, without_signature, write_key_pair

DEFAULT_KEY = Path("fleet.key")

home_option = click.option(
    "--home", metavar="NAME_OR_ID", help="Sign for this home or gateway, not the model's own."
)


@click.command()
@config_option
@options.date_option("--until", help="Train on the days before DATE (YYYY-MM-DD).")
@click.option("--patterns", type=click.IntRange(1, MAX_PATTERNS), help="How many to find.")
@options.method_option
@click.option("--out", type=FILE, help="Write the model to this file instead of installing it.")
@click.option("--force", is_flag=True, help="Install it even if it is worse or was rolled back.")
@click.option("--nightly", is_flag=True, help="Train just as the daemon does at night.")
def train(
    config: Config,
    until: date | None,
    patterns: int | None,
    method: Method,
    out: Path | None,
    force: bool,
    nightly: bool,
) -> None:
    """Train a model on the history and install it. A running daemon picks it up."""
    from dayshape.training.gate import open_gate, train_nightly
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
        options.progress("Training") as advance,
    ):
        previous = opened.serving if opened else models.current_model(config.state_dir)
        model = train_model(history, config.home, previous, now, until, patterns, method, advance)
        if opened:
            _unless_refused(opened.admit(models.encode_model(model), "train", forced=is_explicit))
    if out:
        write_atomically(out, models.encode_model(model))
    if method == "paper" and not model.demand.mamdani:
        click.echo("The last month has no weather, so only the patterns are the paper's.", err=True)
    found = counted(len(model.patterns.patterns), "pattern")
    click.echo(
        f"Model {model.id}, trained on {model.first_date} to {model.last_date} with "
        f"{found}, is {f'in {out}' if out else 'installed'}."
    )


def _unless_refused(attempt: Attempt) -> Attempt:
    if attempt.outcome == "refused":
        raise UserError(f"{attempt} The serving model stays, unless you train with --force.")
    return attempt


@click.group()
def command() -> None:
    """Show and manage models."""


@command.command()
@config_option
@json_option
def show(config: Config, as_json: bool) -> None:
    """Show the serving model: its patterns, classes and rules."""
    model = models.current_model(config.state_dir)
    if as_json:
        click.echo(models.encode_model(model), nl=False)
        return
    source = (
        "the starter, learned from other homes and scaled to this one"
        if model.is_starter
        else f"trained on {model.first_date} to {model.last_date} by the {model.method} method"
    )
    click.echo(f"Model {model.id}: {source}. Created {model.created_at:%Y-%m-%d %H:%M %Z}.\n")
    _print_patterns(model.patterns)
    print_demand(model.forecaster())


@command.command("list")
@config_option
def list_models(config: Config) -> None:
    """List the kept models, and the latest attempts to replace the serving one."""
    store, zone = ModelStore(config.state_dir), config.home.timezone
    kept = [*models.kept_models(store).values(), models.starter_model()]
    print_records(
        kept,
        {
            "Model": lambda model: model.id,
            "Created": lambda model: f"{model.created_at.astimezone(zone):%Y-%m-%d %H:%M}",
            "Days until": lambda model: model.last_date,
            "Method": lambda model: model.method,
            ">Patterns": lambda model: len(model.patterns.patterns),
            "": lambda model: "serving" if model is kept[0] else "",
        },
    )
    for attempt in store.journal().attempts:
        click.echo(f"{attempt.time:%Y-%m-%d %H:%M} {attempt.source:8} {attempt}")


@command.command()
@click.argument("file", type=FILE)
@config_option
@click.option("--force", is_flag=True, help="Even if it is older, worse, or was rolled back.")
def install(file: Path, config: Config, force: bool) -> None:
    """Test the model in FILE and make it serve. A running daemon picks it up."""
    from dayshape.training.gate import open_gate

    content = read_limited(file)
    with open_gate(config.state_dir, config.home, datetime.now(UTC)) as gate:
        attempt = gate.admit(content, "install", forced=force)
    if attempt.outcome == "refused":
        raise UserError(f"{file}: {attempt} Model {gate.serving.id} still serves.")
    click.echo(attempt)


@command.command()
@click.argument("model_id", metavar="[ID]", required=False)
@config_option
def rollback(model_id: str | None, config: Config) -> None:
    """Go back to the model before the serving one, or to the kept model ID."""
    from dayshape.training.gate import open_gate

    with open_gate(config.state_dir, config.home, datetime.now(UTC)) as gate:
        click.echo(gate.roll_back(model_id))


@command.command()
def schema() -> None:
    """Print the JSON Schema of a model file."""
    click.echo(models.model_schema(), nl=False)


@command.command()
@click.argument("configs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=FILE)
def starter(configs: tuple[Path, ...], out: Path) -> None:
    """Train a starter model on the histories of several homes, given their CONFIGS."""
    from dayshape.analysis.table import load_table, stored_within
    from dayshape.training.trainer import train_starter

    now = datetime.now(UTC)
    tables = []
    for path in configs:
        config = load_config(path)
        with blaming(path), read_history(config.state_dir) as history:
            stored = stored_within(history, config.home.timezone, until=now.date())
            tables.append(load_table(history, config.home.timezone, *stored))
    model = train_starter(tables, now)
    write_atomically(out, models.encode_model(model))
    click.echo(f"Model {model.id}, trained on {len(tables)} homes, is in {out}.")


@command.command()
@click.option("--out", "--key", type=FILE, default=DEFAULT_KEY, help="For the private key.")
def keygen(out: Path) -> None:
    """Make a key pair for signing models. The public key goes beside the private, as .pub."""
    public_path = write_key_pair(out)
    click.echo(
        f"The private key is in {out}: keep it where you sign.\n"
        f"The public key is in {public_path}: name it as updates.public_key_file on each gateway."
    )


@command.command("sign")
@click.argument("file", type=FILE)
@click.option("--key", type=FILE, default=DEFAULT_KEY, help="The private key.")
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


@command.command()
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
        own_home = models.decode_model(content).home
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


def _print_patterns(model: PatternModel) -> None:
    top_w = max(max(_steps_w(pattern)) for pattern in model.patterns) or 1
    title = "Patterns"
    if model.reference_w is not None:
        title += f" of other homes, shown for one that uses {model.reference_w * 0.024:g} kWh a day"
    print_records(
        model.patterns,
        {
            ">Id": lambda pattern: pattern.id,
            "Name": lambda pattern: pattern.name,
            ">Days": lambda pattern: pattern.days,
            ">kWh": lambda pattern: f"{pattern.energy_kwh:.1f}",
            "0 to 24 h": lambda each: "".join(BARS[round(7 * w / top_w)] for w in _steps_w(each)),
            "Usually": _usually,
        },
        title,
    )


def _steps_w(pattern: Pattern) -> list[float]:
    """Return mean power by two hours, which leaves room for the name in 80 columns."""
    return [sum(pattern.mean_w[8 * step : 8 * step + 8]) / 8 for step in range(12)]


def _usually(pattern: Pattern) -> str:
    weekdays = " ".join(weekday[:3] for weekday in pattern.weekdays)
    return ", ".join(filter(None, (weekdays, pattern.season))) or "any day"


def print_demand(model: ForecastModel) -> None:
    from dayshape.report.workings import rules

    spans = class_spans(model.class_edges_kwh)
    print_table(["Class", ">kWh a day"], zip(DEMAND_CLASSES, spans, strict=True), "Demand classes")
    if model.scales_to_home:
        click.echo(f"These are for {model.typical_kwh:g} kWh a day, and are scaled to the home.\n")
    if model.mamdani:
        print_table(["Rule"], ([rule.text] for rule in rules(model)), "Mamdani rules")
        return
    print_table(
        ["Rule", f">kWh on a {model.typical_kwh:.1f} kWh day"],
        ([rule.text, f"{rule.kwh:+.2f}"] for rule in rules(model)),
        "Weather rules",
    )
    click.echo("In a forecast, each rule is measured against the weather of recent days.\n")
    weights = model.horizons[0].weights
    changes = {name.capitalize(): weights.get(name, 0) for name in WEEKDAYS}
    changes["Public holiday"] = changes["Sunday"] + weights.get("holiday", 0)
    print_table(
        ["Day", ">Change, on top of the last weeks' routine"],
        [[name, f"{change:+.1%}"] for name, change in changes.items()],
        "Calendar",
    )
