"""The keys of a tariff, under `tariff` in the config or at the top of a file of its own."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Final, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, field

from dayshape.config.sources import Scale, Section

WEEKDAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS: Final = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_GROUPS: Final = {"weekday": "mon-fri", "weekdays": "mon-fri"} | dict.fromkeys(
    ("weekend", "weekends"), "sat-sun"
)
DAY_MINUTES: Final = 24 * 60

# A description is the remedy shown when a value is missing or wrong.
Money = Annotated[
    float, Meta(ge=-1e6, le=1e6, description="an amount such as 0.28, with a point for decimals")
]
TimeOfDay = Annotated[
    str,
    Meta(
        pattern=r"^(([01]?\d|2[0-3]):[0-5]\d|24:00)(:00)?\Z",
        description="a time from 00:00 to 24:00",
    ),
]
Currency = Annotated[
    str, Meta(pattern=r"^[A-Za-z]{3}\Z", description="a currency's code, such as EUR or GBP")
]


class Rate(Section, frozen=True, kw_only=True):
    """A price for each kWh, and when it applies by the home's clock."""

    price: Money
    start: TimeOfDay = field(default="00:00", name="from")
    end: TimeOfDay = field(default="24:00", name="to")
    days: list[str] | str = "mon-sun"
    months: list[str] | str = "jan-dec"

    def minutes(self) -> list[range]:
        """Return the minutes of the day that it covers. It may run through midnight."""
        start, end = (
            int(hour) * 60 + int(minute)
            for hour, minute, *_ in (self.start.split(":"), self.end.split(":"))
        )
        return [range(start, end)] if start < end else [range(start, DAY_MINUTES), range(end)]

    def weekday_numbers(self) -> set[int]:
        return _named(self.days, WEEKDAYS)

    def month_numbers(self) -> set[int]:
        return _named(self.months, MONTHS)


class PriceFile(Section, frozen=True, kw_only=True):
    """Prices by time. Each kWh costs the file's number times `scale`, plus `add`."""

    file: Path
    scale: Scale = 1.0
    add: Money = 0.0
    column: str | None = None
    timezone: ZoneInfo | None = None  # of times without an offset; the home's if left out
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None


Price = Money | list[Rate] | PriceFile


class Tariff(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(max_length=64)] | None = None
    currency: Currency | None = None
    standing_per_day: Money = 0.0
    import_price: Price = field(name="import")
    export_price: Price = field(default=0.0, name="export")


def _named(given: list[str] | str, names: tuple[str, ...]) -> set[int]:
    """Return the places, from 0, of names such as `sat, sun` or `nov-feb`. Months may be numbers.

    Days may not: calendars disagree on which is the first.
    """

    def place(word: str) -> int:
        word = word.strip(" .")
        for number, name in enumerate(names):
            is_number = names is MONTHS and word.lstrip("0") == str(number + 1)
            if is_number or (len(word) >= 3 and name.startswith(word)):
                return number
        raise ValueError(word)

    places: set[int] = set()
    for item in (given if isinstance(given, str) else ",".join(given)).lower().split(","):
        ends = re.split(r"[-–]| to ", _GROUPS.get(item.strip(), item), maxsplit=1)
        first, last = place(ends[0]), place(ends[-1])
        places.update((first + n) % len(names) for n in range((last - first) % len(names) + 1))
    return places


def tariff_mistakes(kind: type, given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if kind is Rate:
        for key, names, example in (("days", WEEKDAYS, "mon-fri"), ("months", MONTHS, "nov-feb")):
            try:
                _named(given.get(key, example), names)
            except ValueError:
                yield key, f"expected names such as {names[0][:3]}, a list of them, or {example}."
    if kind is PriceFile and given.get("scale") == 0:
        yield "scale", "of 0 would erase every price. Leave it out, or give a factor."
    if kind is Tariff:
        for key in ("import", "export"):
            rates = given.get(f"{key}_price")
            if isinstance(rates, list) and (text := _rates_mistake(rates)):
                yield key, text


def _rates_mistake(rates: list[Rate]) -> str | None:
    """Find a time without a price, or an entry that can never be the first match."""
    unpriced = {(month, day): (1 << DAY_MINUTES) - 1 for month in range(12) for day in range(7)}
    for number, rate in enumerate(rates):
        bits = sum((1 << span.stop) - (1 << span.start) for span in rate.minutes())
        try:
            cells = [(m, d) for m in rate.month_numbers() for d in rate.weekday_numbers()]
        except ValueError:
            return None  # reported with its entry
        if not any(unpriced[cell] & bits for cell in cells):
            return f"entry {number + 1} never applies, since the first match counts. Move it up."
        for cell in cells:
            unpriced[cell] &= ~bits
    for (month, day), bits in unpriced.items():
        if bits:
            hour, minute = divmod((bits & -bits).bit_length() - 1, 60)
            return (
                f"has no price at {hour:02}:{minute:02} on a {WEEKDAYS[day].title()} in "
                f"{MONTHS[month].title()}. End the list with an entry that has only a `price`."
            )
    return None
