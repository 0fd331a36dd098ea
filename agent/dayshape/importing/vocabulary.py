"""What a file's names mean: their words, their units and known formats, as formats.toml lists."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Final

import msgspec

from dayshape.config.sources import UNITS, Quantity, conversion
from dayshape.errors import UserError
from dayshape.importing.options import Kind, Stamps

METERED: Final[tuple[Quantity, ...]] = ("energy", "power")
WEATHER: Final[tuple[Quantity, ...]] = ("temperature", "humidity", "wind", "irradiance")
_FRACTION: Final = r"(?<![^\s_(\[])(0[.,]0*1)[ _]?([^\d\s)\]][^\s)\]]*)"
# Some mean by `kWh x10` that the values must be multiplied, and others that they have been.
_UNCLEAR_FACTOR: Final = (
    r"(?i)(?:(?:(?<![^\W_])x|(?<=wh)x|[×*]) ?(?:[1-9]\d+|0[.,]\d+)|(?:wh?|\b[1c]) ?/ ?10+)"
    r"(?![\d/:]| ?(?:min|km|s\b))"
    r"|(?<![\w.])10+(?: ?[x×*](?![a-z])|\^-?\d)"
    r"|(?:(?<=[(\[])|(?<=\bin ))10+ ?(?:kwh|w)\b|(?<![\d.,])10+[ _]?wh(?![a-z])"
)


class Format(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a source's files leave unsaid."""

    name: str = "table"
    columns: list[str] = []
    stamps: Stamps | None = None
    likely_stamps: Stamps | None = None  # unless the file's first and last times disagree
    ending: str | None = None  # a column that alone holds the mean of the step before its time
    kind: Kind | None = None
    counted_at_end: bool = False  # a counter was read a step after its time
    held: bool = False  # a row is written only when the value changes
    values: list[str] = []  # columns that say the same, best first
    unit: str | None = None


class _KnownNames(msgspec.Struct, forbid_unknown_fields=True):
    flows: list[str]
    months: list[str]
    words: dict[str, str]
    units: dict[str, str]
    exposures: dict[str, float]
    zones: dict[str, float]
    formats: list[Format]


VOCABULARY: Final = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("formats.toml").read_text("utf-8")), _KnownNames
)


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """Return a name as plain lower-case words: `Énergie_kWh (T1)` gives `energie kwh t1`."""
    name = unicodedata.normalize("NFKD", name[:200])
    # A meter's registers of active energy are A+ and A-. The k of `totalkWh` stays with its unit.
    name = re.sub(r"(?<!\w)(\+A|A\+)(?!\w)", " import ", name)
    name = re.sub(r"(?<!\w)(-A|A-)(?!\w)", " export ", name)
    name = re.sub(r"(?<=[a-z]{2})(?!(?<=k)W)(?=[A-Z])", " ", name)
    name = re.sub("[\u0300-\u036f]", "", name).casefold().replace("%", " pct ")
    return " ".join(re.findall(r"[^\W_]+", name))


def stem(name: str) -> str:
    """Return a name's letters, which stay the same from one table's or day's title to the next."""
    return re.sub(r"[\d ]", "", words(name))


@cache
def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)")


def says(name: str, meaning: str) -> bool:
    return _whole_words(VOCABULARY.words[meaning]).search(words(name)) is not None


def saying(name: str, meaning: str) -> str:
    """Return the first words of a name that have this meaning."""
    found = _whole_words(VOCABULARY.words[meaning]).search(words(name))
    return found[0] if found else ""


def without(name: str, meaning: str) -> str:
    """Return the words of a name, less those with this meaning."""
    return " ".join(_whole_words(VOCABULARY.words[meaning]).sub("", words(name)).split())


def flow_of(name: str) -> str:
    return next((flow for flow in VOCABULARY.flows if says(name, flow)), "plain")


def flows_in_title(title: str) -> dict[str, str]:
    """Return the flows that free text speaks of, each with its words."""
    text = f"{saying(title, 'of_energy')} {without(title, 'everyday')}" if len(title) < 100 else ""
    found = {flow: saying(text, flow) for flow in ("gas", "export", "import", "solar", "use")}
    return {flow: phrase for flow, phrase in found.items() if phrase}


def month_of(name: str) -> int:
    """Return the number of a month's name, or 0."""
    months = enumerate(VOCABULARY.months, 1)
    return next((number for number, start in months if re.match(start, words(name))), 0)


def format_of(names: Iterable[str]) -> Format:
    header = set(map(words, names))
    for known in VOCABULARY.formats:
        if all(any(re.fullmatch(column, name) for name in header) for column in known.columns):
            return known
    return Format()


def units_of(quantities: tuple[Quantity, ...]) -> list[str]:
    return [unit for quantity in quantities for unit in UNITS[quantity]]


def quantity_of(unit: str) -> Quantity:
    return next(quantity for quantity, units in UNITS.items() if unit in units)


def unit_in(name: str, quantities: tuple[Quantity, ...] = METERED + WEATHER) -> str | None:
    """Return the unit that a name mentions."""
    for unit, pattern in VOCABULARY.units.items():
        if quantity_of(unit) in quantities and _whole_words(pattern).search(words(name)):
            return unit
    return None


def unit_named(text: str) -> str | None:
    """Return the unit, if the text is nothing but a unit."""
    spellings = VOCABULARY.units
    return next((u for u in spellings if _whole_words(spellings[u]).fullmatch(words(text))), None)


def known_unit(spelling: str) -> str | None:
    """Return the usual name of a unit, from any spelling that the config accepts."""
    for quantity, units in UNITS.items():
        if found := conversion(quantity, spelling):
            return next(unit for unit in units if units[unit] == found)
    return None


def exposure_wh(name: str) -> float | None:
    """Return the Wh/m² in one of a column's units, if it holds the sun's energy over each row."""
    units = VOCABULARY.exposures
    return next((units[unit] for unit in units if _whole_words(unit).search(words(name))), None)


def settle_unit(
    name: str,
    stated: str | None,
    given: tuple[str, ...],
    quantities: tuple[Quantity, ...],
    *,
    override: bool,
) -> str:
    """Return the unit of a column from what its file states and what --unit says."""
    offered = [unit for unit in given if quantity_of(unit) in quantities]
    if stated and not (override and len(offered) == 1):
        rivals = [unit for unit in offered if quantity_of(unit) == quantity_of(stated)]
        if rivals and stated not in rivals:
            raise UserError(
                f"{name!r} is in {stated}, but --unit says {rivals[0]}. Leave --unit out or, "
                "if the file is wrong, name the column too, as with --column."
            )
        return stated
    if len(offered) > 1:
        offered = [unit for unit in offered if quantity_of(unit) in METERED]
    if len(offered) != 1:
        choices = ", ".join(units_of(METERED if "energy" in quantities else quantities))
        raise UserError(
            f"it does not state the unit of {name!r}. Give --unit with one of {choices}."
        )
    return offered[0]


def is_scaled_unit(cell: str) -> bool:
    """Say whether a cell is a unit with a factor, such as `0.1 kWh` or `Wh x10`."""
    return bool(unit_in(cell) and (re.match(_FRACTION, cell) or re.search(_UNCLEAR_FACTOR, cell)))


def settle_factor(name: str, unit: str, scale: float | None) -> float:
    """Return the factor in a name such as `Use (0.1 kWh)`. --scale takes its place."""
    if scale and quantity_of(unit) in METERED:
        return 1  # it is applied to every kind of file, once that is read
    if unclear := re.search(_UNCLEAR_FACTOR, name):
        if scale:
            return scale
        raise UserError(
            f"{name[:80]!r} has the factor {unclear[0]!r}, which may or may not be in its values "
            f"already. Give --scale with what turns them into {unit}, such as 10, 0.1 or 1."
        )
    for number, rest in re.findall(_FRACTION, name):
        if unit_in(rest) or exposure_wh(rest) or says(rest, "degrees"):
            return float(number.replace(",", "."))
    return 1
