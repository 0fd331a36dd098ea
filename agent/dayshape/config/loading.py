"""Read a config file."""

from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import yaml

from dayshape.config.schema import Config
from dayshape.errors import UserError


def load_config(path: Path) -> Config:
    """Return the config in `path`. Relative paths in it start from its folder."""

    def build(kind: type, value: str) -> object:
        return ZoneInfo(value) if kind is ZoneInfo else path.absolute().parent / value

    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()), Config, dec_hook=build)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: {error}") from error
