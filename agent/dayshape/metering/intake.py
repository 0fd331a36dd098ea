"""Messages in, batches of slots and weather out. No I/O and no clock; one thread at a time.

Each batch carries all that is needed to resume from it. That is every `array_like` struct here,
by the position of its fields, so a new field goes last and has a default. What a struct's `start`
sets comes from the config or lasts for one run, and is not saved.
"""

import logging
from math import inf
from typing import Final

import msgspec

from dayshape.config.schema import Config
from dayshape.config.sources import live_channels
from dayshape.metering.decoding import wildcard_levels
from dayshape.metering.feed import Feed, Handler, Tally
from dayshape.metering.meter_feed import MeterFeed, SavedMeter
from dayshape.metering.weather_feed import ForecastFeed, HourSums, WeatherFeed, take_observed
from dayshape.records.readings import Batch, SourceHealth

log = logging.getLogger(__name__)

# Under a flood of topics the routes are dropped and found again, so memory stays flat.
_MOST_ROUTES: Final = 1024
_MOST_TOPIC_CHARACTERS: Final = 1024
_SAVED_HOURS: Final = 2


class _Saved(msgspec.Struct, array_like=True):
    meters: dict[str, SavedMeter] = {}
    weather: HourSums = {}
    layout: int = 2


def _restore(state: bytes) -> _Saved:
    try:
        saved = msgspec.msgpack.decode(state)
        if len(saved) == 2:  # the first layout had no number, and fields that have since gone
            for _, (ledger, *_), *_ in saved[0].values():
                for register in filter(None, ledger[:2]):
                    del register[7:], register[2][11:14]
                if ledger[0] and ledger[11:]:
                    ledger[0].append(ledger.pop())  # the import counter's leap
        return msgspec.convert(saved, _Saved)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, AttributeError):
        log.warning("The meters' saved positions are unreadable, so counting starts afresh.")
        return _Saved()


class Intake:
    def __init__(self, config: Config, ledger_state: bytes | None) -> None:
        saved = _restore(ledger_state) if ledger_state else _Saved()
        self._config, self._hours, zone = config, saved.weather, config.home.timezone
        self._stations = [WeatherFeed(source, zone, self._hours) for source in config.weather]
        self._forecasts = [ForecastFeed(source, zone) for source in config.weather_forecast]
        self._unknown = Tally("other topics")
        self._start_meters(saved.meters)
        topics = dict.fromkeys(
            t for feed in self.feeds if not feed.source.entity for t in feed.topics
        )
        # A broker may send a message once for each filter that includes it.
        self.subscriptions = [
            one
            for one in topics
            if all(t == one or wildcard_levels(t, one) is None for t in topics)
        ]

    def _start_meters(self, saved: dict[str, SavedMeter]) -> None:
        channels, zone = live_channels(self._config.meter), self._config.home.timezone
        # A meter with a new role or name is still the same counter.
        by_topic = {name.partition("/")[2]: saved[name] for name in saved if name not in channels}
        self._meters: dict[str, MeterFeed] = {}
        for channel, source in zip(channels, self._config.meter, strict=True):
            meter = saved.get(channel) or by_topic.pop(channel.partition("/")[2], SavedMeter())
            self._meters[channel] = MeterFeed(source, zone, meter)
        self.feeds: list[Feed] = [*self._meters.values(), *self._stations, *self._forecasts]
        self._routes: dict[str, list[Handler]] = {}

    def restart_meters(self) -> None:
        """Forget the meters' positions, and all that they have booked since the last drain."""
        self._start_meters({})

    @property
    def unknown_messages(self) -> int:
        return self._unknown.rejected

    @property
    def has_late_readings(self) -> bool:
        """Whether something undrained belongs to slots that ended minutes ago or more."""
        return any(feed.has_late_readings for feed in self.feeds)

    def handle(self, topic: str, payload: bytes, retained: bool, now_s: float) -> None:
        """Take one message. Bad input is counted and costs nothing else."""
        handlers = self._routes.get(topic)
        if handlers is None and len(topic) <= _MOST_TOPIC_CHARACTERS:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            handlers = self._routes[topic] = [h for f in self.feeds if (h := f.handler(topic))]
        if not handlers:
            self._unknown.reject(f"no source reads {topic[:80]!r}", now_s)
        for handler in handlers or ():
            handler(payload, retained, now_s)

    def connected(self, now_s: float) -> None:
        for feed in self.feeds:
            feed.keepalive_s = -inf

    def disconnected(self, now_s: float) -> None:
        for feed in self.feeds:
            if not feed.source.entity:
                feed.interrupt(now_s)

    def clock_stepped(self, by_s: float, now_s: float) -> None:
        """The wall clock jumped by `by_s` and now reads `now_s`."""
        for feed in self._meters.values():
            feed.clock_stepped(by_s, now_s)

    def keepalives(self, now_s: float) -> list[tuple[str, bytes]]:
        """Return the messages that are due, for sources that publish only while asked."""
        return list(dict.fromkeys(filter(None, (feed.keepalive(now_s) for feed in self.feeds))))

    def drain(self, now_s: float) -> Batch:
        """Return everything since the last drain, to be stored whole with its state."""
        changes = {
            (day, channel): slots
            for channel, feed in self._meters.items()
            for day, slots in feed.take(now_s).items()
        }
        weather = take_observed(self._stations, self._hours, now_s)
        forecast = [hour for feed in self._forecasts for hour in feed.take()]
        meters = {channel: feed.saved for channel, feed in self._meters.items()}
        saved = _Saved(meters, dict(sorted(self._hours.items())[-_SAVED_HOURS:]))
        return Batch(changes, weather, forecast, msgspec.msgpack.encode(saved))

    def health(self, now_s: float) -> list[SourceHealth]:
        return [feed.health(now_s) for feed in self.feeds]
