"""The words, units and formats of formats.toml, and matching a file's names against them."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from dayshape.importing.options import Kind, Stamps


class Format(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a source's files leave unsaid."""

    name: str = ""
    columns: list[str] = []
    stamps: Stamps | None = None
    kind: Kind | None = None
    held: bool = False  # a row is written only when the value changes


class _Vocabulary(msgspec.Struct, forbid_unknown_fields=True):
    words: dict[str, str]
    units: dict[str, str]
    zones: dict[str, float]
    formats: list[Format]


@cache
def _vocabulary() -> _Vocabulary:
    text = Path(__file__).with_name("formats.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Vocabulary)


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return a name as plain lower-case words: `Énergie_kWh (T1)` gives `energie kwh t1`."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKD", name[:200]))
    name = re.sub("[\u0300-\u036f]", "", name).casefold().replace("%", " pct ")
    return " ".join(re.findall(r"[^\W_]+", name))


def _whole(pattern: str) -> str:
    return rf"(?<!\w)(?:{pattern})(?!\w)"


def says(name: str, meaning: str) -> bool:
    return re.search(_whole(_vocabulary().words[meaning]), words(name)) is not None


def without(name: str, meaning: str) -> str:
    """Return the words of a name, less those with this meaning."""
    return " ".join(re.sub(_whole(_vocabulary().words[meaning]), "", words(name)).split())


def unit_in(name: str, among: Iterable[str] | None = None) -> str | None:
    """Return the unit that a name mentions."""
    spellings = _vocabulary().units
    for unit, pattern in spellings.items():
        if (among is None or unit in among) and re.search(_whole(pattern), words(name)):
            return unit
    return None


def unit_named(text: str) -> str | None:
    """Return the unit, if the text is nothing but a unit."""
    spellings = _vocabulary().units
    return next((unit for unit in spellings if re.fullmatch(spellings[unit], words(text))), None)


def zone_offset_min(abbreviation: str) -> int | None:
    hours = _vocabulary().zones.get(abbreviation.upper())
    return None if hours is None else round(hours * 60)


def format_of(names: Iterable[str]) -> Format:
    header = set(map(words, names))
    known = (known for known in _vocabulary().formats if header.issuperset(known.columns))
    return next(known, Format())
