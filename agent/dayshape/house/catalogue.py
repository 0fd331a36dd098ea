"""The catalogue of a history: whose readings each channel holds, and the corrections over them.

House load is derived from the channels and this catalogue alone, never from today's config.
A channel is named `<role>[:<part>]/<key>`, so that a lost catalogue can be pieced together.
"""

from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

from dayshape.config.sources import (
    DEFAULT_MAX_POWER_W,
    FORMER_FILE_KEY,
    MeterSource,
    channel_prefix,
    live_channels,
)
from dayshape.metering.slots import known_s, scaled, without
from dayshape.records.readings import DAY_S, SLOT_S, SLOTS_PER_DAY, SlotDay

NEVER: Final = 2**62
# Meters that show the whole home between them, so that the silence of one is a gap.
MAIN_ROLES: Final = ("grid", "load")
STATISTICS_SUFFIX: Final = "#statistics"

SourceKind = Literal["live", "import", "statistics", "set aside"]
# A role, and the name of a part or an excluded load.
Group = tuple[str, str | None]
# A time and a counter's Wh then.
CounterReading = tuple[float, float]


class MeterTerm(Struct, array_like=True):
    """The time for which a live meter counts in its role's sum."""

    not_before_s: int  # where the readings ended when it was configured
    since_s: int = NEVER
    until_s: int = NEVER


class StoredSource(Struct, omit_defaults=True, kw_only=True):
    id: int
    kind: SourceKind
    name: str  # the file's name, or the topic
    role: str  # a meter's; `house` for what `export` wrote; or `weather`
    part: str | None = None
    channel: str
    zone: str | None = None  # without one, its readings are not checked
    max_power_w: float = DEFAULT_MAX_POWER_W
    terms: list[MeterTerm] = []
    # The rest is an import's.
    replaces: bool = False  # it stands even over finer readings
    checksum: int = 0  # of its amounts, without their signs
    weather_span_s: tuple[int, int] | None = None
    # Each register's first and last reading, which the next file's are joined to.
    counter_runs: list[tuple[str, CounterReading, CounterReading]] = []

    @property
    def group(self) -> Group:
        return self.role, self.part

    @property
    def is_configured(self) -> bool:
        return bool(self.terms) and self.terms[-1].until_s == NEVER


class Correction(Struct, omit_defaults=True, kw_only=True):
    """Laid over the readings of these sources from `since_s` up to `until_s`."""

    sources: list[int]
    since_s: int = -NEVER
    until_s: int = NEVER
    factor: float | None = None  # None forgets them
    is_whole: bool = False  # it takes in all that they had stored

    def laid_over(self, slots: SlotDay, day: int) -> SlotDay | None:
        """Return a day of one of its sources as corrected, or None if nothing is left of it."""
        if not (span := slots_within(self.since_s, self.until_s, day)):
            return slots
        if self.factor is not None:
            return scaled(slots, self.factor, span)
        rest = without(slots, span)
        return rest if any(known_s(rest)) else None


class Change(Struct, omit_defaults=True, kw_only=True):
    """One import or correction: what `undo` takes back."""

    imported: list[int] = []
    restored: list[int] = []  # sources that had been set aside
    correction: Correction | None = None


class Catalogue(Struct, omit_defaults=True):
    sources: list[StoredSource] = []
    changes: list[Change] = []
    last_id: int = 0

    def add(self, source: StoredSource) -> StoredSource:
        """Give a source its id, and a channel of its own unless it names one."""
        taken = {other.channel for other in self.sources}
        prefix = channel_prefix(source.role, source.part)
        self.last_id += 1
        while f"{prefix}#{self.last_id}" in taken:
            self.last_id += 1
        source.id, source.channel = self.last_id, source.channel or f"{prefix}#{self.last_id}"
        self.sources.append(source)
        return source

    def by_channel(self) -> dict[str, StoredSource]:
        return {source.channel: source for source in self.sources}

    def corrections(self, source: StoredSource) -> list[Correction]:
        laid = (change.correction for change in self.changes)
        return [one for one in laid if one and source.id in one.sources]

    def terms(self, meter: StoredSource) -> list[MeterTerm]:
        """A meter that is forgotten whole leaves the sum, unless the home is short without it."""
        if meter.role in MAIN_ROLES and meter.is_configured:
            return meter.terms
        laid = self.corrections(meter)
        ends_s = [one.until_s for one in laid if one.is_whole and one.factor is None]
        return [MeterTerm(0, max([term.since_s, *ends_s]), term.until_s) for term in meter.terms]

    def is_forgotten(self, source: StoredSource) -> bool:
        return any(one.is_whole and one.factor is None for one in self.corrections(source))

    def edited_channels(self, meters: Sequence[MeterSource]) -> set[str]:
        """Return the channels that have been added to the config, or taken out of it."""
        configured = {source.channel for source in self.sources if source.is_configured}
        return configured ^ set(live_channels(meters))

    def take_zone(self, zone: str | None) -> None:
        for source in self.sources:
            source.zone = source.zone or zone

    def follow(self, meters: Sequence[MeterSource], recorded_until_s: int) -> None:
        """Take up an edit of the config, which holds from where the readings end.

        A meter that takes another's place is needed at once. One that is only added counts from
        its first reading, so the others lose nothing while it is waited for.
        """
        wanted, vacated = dict(zip(live_channels(meters), meters, strict=True)), set()
        for source in self.sources:
            if source.is_configured and source.channel not in wanted:
                source.terms[-1].until_s = recorded_until_s
                if source.terms[-1].since_s < NEVER:
                    vacated.add(source.role)
        known = self.by_channel()
        for channel, meter in wanted.items():
            source = known.get(channel) or self.add(source_of(channel))
            source.max_power_w = meter.max_power_w
            if not source.is_configured:
                since_s = recorded_until_s if meter.role in vacated else NEVER
                source.terms.append(MeterTerm(recorded_until_s, since_s))

    def open_past(self, meter: StoredSource) -> None:
        """Let a meter that brings its own past count for it, back to where a forerunner ended."""
        ends_s = [
            term.until_s
            for other in self.sources
            if other.role == meter.role
            # A load may have been excluded under another name, and must not be subtracted twice.
            if other.part == meter.part or meter.role == "exclude"
            for term in other.terms
            if term.since_s < term.until_s < NEVER
        ]
        term = meter.terms[-1]
        term.not_before_s = min(term.not_before_s, max(ends_s, default=-NEVER))

    def note_reading(self, source: StoredSource, time_s: int) -> tuple[int, int] | None:
        """Begin a meter's term no later than this reading. Return the time that it gained."""
        if not source.is_configured:
            return None
        term = source.terms[-1]
        since_s, before_s = max(time_s, term.not_before_s), term.since_s
        if since_s >= before_s:
            return None
        term.since_s = since_s
        # Phases that were configured together are all needed once any of them has spoken.
        for other in self.sources if source.role in MAIN_ROLES else ():
            if other.role == source.role and other.is_configured:
                own = other.terms[-1]
                if own.not_before_s == term.not_before_s:
                    own.since_s = min(own.since_s, since_s)
        return since_s, before_s


def slots_within(since_s: int, until_s: int, day: int) -> range:
    """Return the slots of a UTC day that hold any of this time."""
    first, stop = (since_s - day * DAY_S) // SLOT_S, -((day * DAY_S - until_s) // SLOT_S)
    return range(max(first, 0), min(stop, SLOTS_PER_DAY)) if since_s < until_s else range(0)


def source_of(channel: str) -> StoredSource:
    """Return all that a channel's name tells of its source."""
    group, _, key = channel.partition("/")
    role, _, part = group.partition(":")
    kind: SourceKind = "live"
    if key.endswith(STATISTICS_SUFFIX):
        kind, key = "statistics", key.removesuffix(STATISTICS_SUFFIX)
    elif key.startswith("#aside"):
        kind = "set aside"
    elif key == FORMER_FILE_KEY or (key.startswith("#") and key[1:].isdigit()):
        kind, key = "import", "earlier imports"
    topic, _, number = key.rpartition("#")
    name = topic if topic and number.isdigit() else key
    return StoredSource(id=0, kind=kind, name=name, role=role, part=part or None, channel=channel)
