"""Numbers, dates and spans as a resident would write them."""

import re
from datetime import date, datetime


def number(value: float, digits: int = 1, *, signed: bool = False) -> str:
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z,.{digits}f}".replace("-", "−")


def class_spans(edges_kwh: list[float], digits: int = 1) -> list[str]:
    first, second, third = (number(edge, digits) for edge in edges_kwh)
    return [f"under {first}", f"{first} to {second}", f"{second} to {third}", f"over {third}"]


def day_month(day: date) -> str:
    return f"{day.day} {day:%B}"


def long_date(day: date) -> str:
    return f"{day:%A} {day_month(day)} {day.year}"


def short_date(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def moment(time: datetime) -> str:
    return f"{long_date(time)}, {time:%H:%M}"


def money(amount: float, currency: str | None, digits: int = 2) -> str:
    return f"{number(amount, digits)}\N{NO-BREAK SPACE}{(currency or '').upper()}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def duration(minutes: int) -> str:
    if minutes < 120 and minutes != 60:
        return counted(minutes, "minute")
    if minutes < 48 * 60:
        return counted(round(minutes / 60), "hour")
    return counted(round(minutes / 60 / 24), "day")


def percent(share: float) -> str:
    """Round a share, but never to all or nothing."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def unbroken(text: str) -> str:
    """Keep each number on the same line as its unit."""
    return re.sub(r"(?<=\d) (?=°C|%|m/s|kWh|W\b)", "\N{NO-BREAK SPACE}", text)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
