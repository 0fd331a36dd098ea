"""The model file: versioned JSON, validated on load, and named after its own content."""

import datetime
import hashlib
import logging
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta

from dayshape.errors import UserError
from dayshape.forecast.model import ForecastModel
from dayshape.patterns.model import MAX_PATTERNS, Method, PatternModel
from dayshape.storage.models import ModelStore, blaming, parsing, read_limited

log = logging.getLogger(__name__)

FORMAT_VERSION: Final = 2
MAX_PARTS: Final = 64

_Text = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=64)]
_Input = Annotated[float, Meta(ge=-1e9, le=1e9)]


class InventedDay(msgspec.Struct, forbid_unknown_fields=True):
    """An invented day: watts by hour, and its °C, % humidity, m/s of wind and W/m² of sun."""

    hourly_w: Annotated[list[_Input], Meta(min_length=24, max_length=24)]
    weather: Annotated[list[_Input], Meta(min_length=3, max_length=4)]


class SelfTest(msgspec.Struct, forbid_unknown_fields=True):
    """Invented days, and the kWh that the trainer's machine computed from them with this model."""

    days: Annotated[list[InventedDay], Meta(min_length=7, max_length=60)]
    expected_kwh: dict[str, list[float]]


class Model(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, dict=True):
    """A dayshape model. A starter has no home or time zone, and suits any."""

    format: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    id: str = ""
    created_at: Annotated[datetime.datetime, Meta(tz=True)]
    home: _Text | None  # its name, or in a fleet its gateway's id
    timezone: _Text | None
    method: Method
    chosen_patterns: Annotated[int, Meta(ge=1, le=MAX_PATTERNS)] | None = None
    first_date: datetime.date
    last_date: datetime.date
    patterns: PatternModel
    demand: ForecastModel
    parts: Annotated[dict[_Text, ForecastModel], Meta(max_length=MAX_PARTS)] = {}
    # Checked on arrival only, so that better forecasting code never strands a stored model.
    self_test: SelfTest | None = None

    def __post_init__(self) -> None:
        years = (self.first_date.year, self.last_date.year, self.created_at.year)
        if self.first_date > self.last_date or not 1900 <= min(years) <= max(years) <= 2200:
            raise ValueError("its dates must be in order, and in the years 1900 to 2200")

    @property
    def is_starter(self) -> bool:
        return self.home is None

    def forecaster(self, part: str | None = None) -> ForecastModel:
        """Return what `fit` and `issue` take, for the house or for one of its parts."""
        starter = starter_model().demand
        own = self.demand if part is None else self.parts.get(part, starter)
        return own.with_starter(starter)


def _content_id(document: dict[str, Any]) -> str:
    """Hash all but the id and creation time, so that equal training gives an equal id."""
    content = {key: value for key, value in document.items() if key not in ("id", "created_at")}
    digest = hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:12]
    return f"starter-{digest}" if document.get("home") is None else digest


def with_id(model: Model) -> Model:
    document = msgspec.json.decode(msgspec.json.encode(model))
    return msgspec.structs.replace(model, id=_content_id(document))


def encode_model(model: Model) -> bytes:
    """Return the model's file. That of a migrated one is the original, which its id stands for."""
    return msgspec.json.encode(vars(model).get("original", model)) + b"\n"


def decode_model(content: bytes) -> Model:
    with parsing(content):
        document = msgspec.json.decode(content, type=dict[str, Any])
        version = document.get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(
                f"the model has format {version}, and this dayshape reads up to "
                f"{FORMAT_VERSION}: upgrade dayshape"
            )
        model = msgspec.convert(_from_format_1(document) if version == 1 else document, Model)
    if model.id != _content_id(document):
        raise UserError("the model's content does not match its id: it was damaged or edited")
    if version == 1:
        vars(model)["original"] = document
    return model


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Keep all but the weights, which were those of other features. The id stays as it was."""
    match document.get("demand"):
        case {"horizons": [{"errors": errors}, *_], **kept}:
            kept.pop("today_gains", None)
            demand = kept | {"errors": errors, "features": "", "horizons": []}
            return document | {"format": FORMAT_VERSION, "demand": demand}
    raise msgspec.ValidationError("`demand` has no `horizons` with `errors`")


def model_schema() -> bytes:
    """Return the file's JSON Schema."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(Model))) + b"\n"


def read_model(path: Path) -> Model:
    with blaming(path):
        return decode_model(read_limited(path))


@cache
def starter_model() -> Model:
    return decode_model((files("dayshape") / "data" / "starter.json").read_bytes())


def find_model(state_dir: Path) -> tuple[Model, list[str]]:
    """Return the newest sound model, or else the starter, and why any newer one was refused."""
    refusals: list[str] = []
    for path in ModelStore(state_dir).installed():
        try:
            return read_model(path), refusals
        except (UserError, OSError) as error:
            refusals.append(str(error))
    return starter_model(), refusals


def kept_models(store: ModelStore) -> dict[Path, Model]:
    """Return the sound installed models, newest first."""
    kept = {}
    for path in store.installed():
        with suppress(UserError, OSError):
            kept[path] = read_model(path)
    return kept


def current_model(state_dir: Path) -> Model:
    model, refusals = find_model(state_dir)
    for refusal in refusals:
        log.warning("%s. Using model %s instead.", refusal, model.id)
    return model
