"""The model file: versioned JSON, validated on load, and named after its own content."""

import datetime
import hashlib
import logging
from importlib.resources import files
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from dayshape.demand.model import DemandModel
from dayshape.errors import UserError
from dayshape.patterns.model import PatternModel
from dayshape.storage.models import MAX_MODEL_BYTES, ModelStore

log = logging.getLogger(__name__)

FORMAT_VERSION: Final = 1
Method = Literal["default", "paper"]


class Model(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT_VERSION
    id: str = ""
    created_at: datetime.datetime
    home: str | None  # None in a starter, which suits any home
    timezone: str | None
    method: Method
    first_date: datetime.date
    last_date: datetime.date
    patterns: PatternModel
    demand: DemandModel

    @property
    def is_starter(self) -> bool:
        return self.home is None


def _content_id(document: dict[str, Any]) -> str:
    """Hash all but the id and creation time, so that equal training gives an equal id."""
    content = {key: value for key, value in document.items() if key not in ("id", "created_at")}
    digest = hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:12]
    return f"starter-{digest}" if document.get("home") is None else digest


def with_id(model: Model) -> Model:
    document = msgspec.json.decode(msgspec.json.encode(model))
    return msgspec.structs.replace(model, id=_content_id(document))


def encode_model(model: Model) -> bytes:
    return msgspec.json.encode(model) + b"\n"


def decode_model(content: bytes) -> Model:
    if len(content) > MAX_MODEL_BYTES:
        raise UserError(f"the model is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
    try:
        document = msgspec.json.decode(content, type=dict[str, Any])
        version = document.get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(
                f"the model has format {version}, and this dayshape reads up to "
                f"{FORMAT_VERSION}: upgrade dayshape"
            )
        model = msgspec.convert(document, Model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"not a valid model file: {error}") from error
    if model.id != _content_id(document):
        raise UserError("the model's content does not match its id: it was damaged or edited")
    return model


def read_model(path: Path) -> Model:
    with path.open("rb") as file:
        content = file.read(MAX_MODEL_BYTES + 1)
    try:
        return decode_model(content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def starter_model() -> Model:
    return decode_model((files("dayshape") / "data" / "starter.json").read_bytes())


def find_model(state_dir: Path) -> tuple[Model, list[str]]:
    """Return the newest sound model, or else the starter, and why any newer one was refused."""
    refusals = []
    for path in ModelStore(state_dir).installed():
        try:
            return read_model(path), refusals
        except (UserError, OSError) as error:
            refusals.append(str(error))
    return starter_model(), refusals


def current_model(state_dir: Path) -> Model:
    model, refusals = find_model(state_dir)
    for refusal in refusals:
        log.warning("%s. Using model %s instead.", refusal, model.id)
    return model
