"""Read a config file: validate it whole, and spell out its devices."""

from pathlib import Path
from typing import Any

from dayshape.config.checking import INVALID, Checker
from dayshape.config.entities import spell_out_entity
from dayshape.config.profiles import spell_out
from dayshape.config.reading import read_file, read_text
from dayshape.config.rules import config_mistakes, source_mistakes
from dayshape.config.schema import Config
from dayshape.config.sources import Source
from dayshape.config.tariff import Tariff
from dayshape.errors import UserError


def load_config(path: Path) -> Config:
    """Return the config in `path`. Relative paths in it start from its folder."""
    try:
        return read_file(path, Config, _finish)
    except FileNotFoundError:
        raise UserError(
            f"{path}: there is no such config file. Name yours with -c, "
            "or write one with `dayshape init`."
        ) from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None


def load_tariff(path: Path) -> Tariff:
    return read_file(path, Tariff, _finish)


def parse_config(text: str, path: Path) -> Config:
    """Return the config that `path` would give if it held `text`."""
    return read_text(text.encode(), path, Config, _finish)


def _finish(
    checker: Checker, kind: type, given: dict[str, Any], line: int, key: str
) -> dict[str, Any]:
    valid = {name: value for name, value in given.items() if value is not INVALID}
    mistakes = list(config_mistakes(kind, valid))
    is_placed = issubclass(kind, Source) and ("topic" in valid or "entity" in valid)
    if is_placed and given.get("device") is not INVALID:
        try:
            spelled = valid
            if "entity" in valid:
                spelled = spell_out_entity(kind, valid)
            elif "device" in valid:
                spelled = spell_out(kind, valid, checker.folder)
        except UserError as error:
            mistakes.append(("", str(error)))
            given = {**given, "topic": INVALID}
        else:
            mistakes += source_mistakes(kind(**spelled), is_whole=valid == given)
            given = {**spelled, **{name: INVALID for name in given if name not in valid}}
    for name, text in mistakes:
        checker.note(line, ".".join(filter(None, (key, name))), text)
    return given
