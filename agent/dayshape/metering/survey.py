"""What a broker carries, and which of it the device profiles recognise."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from dayshape.config.profiles import Form, Profile, filled
from dayshape.config.rules import has_unit
from dayshape.config.schema import Config, Home
from dayshape.config.sources import ForecastSource, MeterSource, Source, Value, WeatherSource
from dayshape.config.units import Quantity, conversion
from dayshape.metering.decoding import wildcard_levels
from dayshape.metering.fields import BadMessageError, parse
from dayshape.metering.intake import Intake

MOST_TOPICS: Final = 5000
MOST_BYTES: Final = 16 * 1024 * 1024
_KEPT_A_TOPIC: Final = 16

Heard = tuple[bytes, bool, float]  # payload, retained, time


class Survey:
    """The last few messages on each topic, within limits."""

    def __init__(self) -> None:
        self.topics: dict[str, deque[Heard]] = {}
        self.is_full = False
        self._bytes = 0

    def add(self, topic: str, payload: bytes, retained: bool, now_s: float) -> None:
        if len(topic) > 200 or not topic.isprintable():
            return
        if self._bytes + len(payload) > MOST_BYTES or (
            topic not in self.topics and len(self.topics) >= MOST_TOPICS
        ):
            self.is_full = True
            return
        kept = self.topics.setdefault(topic, deque())
        kept.append((payload, retained, now_s))
        self._bytes += len(payload) - (len(kept.popleft()[0]) if len(kept) > _KEPT_A_TOPIC else 0)


class Found(Struct):
    device: str
    source: Source
    values: dict[str, float]
    # The numbers whose unit is unknown, as sent, with what each could measure by key.
    unitless: list[tuple[float, dict[str, Quantity]]] = []
    units: dict[str, str] = {}

    def take_unit(self, unit: str) -> bool:
        """Apply a unit to the first number that it can fit, and say whether there was one."""
        for entry in self.unitless:
            for key, quantity in entry[1].items():
                if conversion(quantity, unit):
                    self.units[key] = unit
                    self.unitless.remove(entry)
                    return True
        return False


def recognise(survey: Survey, profiles: Mapping[str, Profile], home: Home) -> list[Found]:
    """Return each source whose topics fit a profile and whose messages it can read."""
    found: dict[tuple[str, str, str], Found] = {}
    for device, profile in profiles.items():
        for heard_on, source in _candidates(survey, profile):
            key = (source.KIND, source.topic, str(source.match))
            if key in found and not found[key].unitless:
                continue
            if one := _try(device, source, heard_on, survey, home):
                found[key] = one
    return [one for _, one in sorted(found.items(), key=lambda item: item[0])]


def _candidates(survey: Survey, profile: Profile) -> Iterator[tuple[str, Source]]:
    form: Form[Any]
    for kind in (MeterSource, WeatherSource, ForecastSource):
        for form in getattr(profile, kind.KIND):
            for topic, heard in survey.topics.items() if form.detect else ():
                detected = re.fullmatch(form.detect or "", topic)
                if not detected or not _may_hold(form.source, heard):
                    continue
                if fitting := profile.form(kind, detected.groupdict().get("topic") or topic):
                    source = filled(fitting[0].source, fitting[1])
                    for match in _identities(source.told_apart_by, heard):
                        yield topic, replace(source, match=match)


def _may_hold(source: Source, heard: deque[Heard]) -> bool:
    """Rule out, without decoding, messages that name none of a source's fields."""
    fields = [value.field for key in source.QUANTITIES for value in source.values(key)]
    names = {name for field in fields for name in re.findall(r"\w+", field or "")}
    return None in fields or any(f'"{n}"'.encode() in one[0] for n in names for one in heard)


def _identities(fields: list[str], heard: deque[Heard]) -> Iterator[dict[str, str]]:
    if not fields:
        yield {}
    for payload, _, _ in heard if fields else ():
        try:
            document = parse(payload)
        except BadMessageError:
            continue
        if type(document) is dict:
            match = {name: str(document[name]) for name in fields if name in document}
            if match and all(text.isprintable() and len(text) <= 64 for text in match.values()):
                yield match


def _try(device: str, source: Source, heard_on: str, survey: Survey, home: Home) -> Found | None:
    known: dict[str, Any] = {
        key: [v for v in source.values(key) if has_unit(v) or quantity == "humidity"]
        for key, quantity in source.QUANTITIES.items()
    }
    found = Found(device, source, _read(replace(source, **known), heard_on, survey, home))
    places: dict[object, tuple[float, dict[str, Quantity]]] = {}
    for key, quantity in source.QUANTITIES.items():
        for value in (v for v in source.values(key) if v not in known[key]):
            # Read in watts, a number stays as it was sent.
            probe = replace(value, unit="W")
            if (sent := _sent(source, probe, heard_on, survey, home)) is not None:
                places.setdefault((value.topic, value.field), (sent, {}))[1][key] = quantity
    found.unitless = list(places.values())
    # Humidity alone is too common a field to tell a device by.
    return found if found.unitless or found.values.keys() - {"humidity"} else None


def _sent(source: Source, probe: Value, heard_on: str, survey: Survey, home: Home) -> float | None:
    if isinstance(source, ForecastSource):
        probe = replace(
            probe, field=f"({source.rows})[0].{probe.field}" if source.rows else f"{probe.field}[0]"
        )
    meter = MeterSource(topic=source.topic, power=probe, match=source.match, max_power_w=inf)
    return _read(meter, heard_on, survey, home).get("power")


def _read(source: Source, heard_on: str, survey: Survey, home: Home) -> dict[str, float]:
    sources: dict[str, Any] = {source.KIND: [source]}
    intake = Intake(Config(home=home, state_dir=Path(), **sources), None)
    topics = [heard_on, *intake.subscriptions]
    for topic in dict.fromkeys(topics):
        for heard in survey.topics.get(topic, ()):
            intake.handle(topic, *heard)
    # The other phases are worth a search only once this one has proved the device.
    wildcards = [one for one in intake.subscriptions if "+" in one or "#" in one]
    for topic, messages in survey.topics.items() if wildcards and intake.feeds[0].shown() else ():
        if topic not in topics and any(wildcard_levels(w, topic) is not None for w in wildcards):
            for heard in messages:
                intake.handle(topic, *heard)
    return intake.feeds[0].shown()
