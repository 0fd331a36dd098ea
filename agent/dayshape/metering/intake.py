"""Messages in, batches of slots and weather out. No I/O and no clock; one thread at a time."""

import logging
from typing import Final

import msgspec

from dayshape.config.entities import is_external
from dayshape.config.schema import Config
from dayshape.config.sources import live_channels
from dayshape.metering.decoding import fewest_filters
from dayshape.metering.feed import Feed, Handler, Tally
from dayshape.metering.meter_feed import MeterFeed, MeterState
from dayshape.metering.weather_feed import ForecastFeed, HourMeans, WeatherFeed, WeatherHours
from dayshape.records.readings import Batch, SourceHealth

log = logging.getLogger(__name__)

# Under a flood of topics the routes are dropped and found again, so memory stays flat.
MOST_ROUTES: Final = 1024
MOST_TOPIC_CHARACTERS: Final = 1024


class _Saved(msgspec.Struct, array_like=True):
    meters: dict[str, MeterState] = {}
    weather: HourMeans = {}


class Intake:
    def __init__(self, config: Config, ledger_state: bytes | None) -> None:
        saved, zone = _restore(ledger_state), config.home.timezone
        self._config, self._hours = config, WeatherHours(saved.weather)
        self._weather = [WeatherFeed(source, zone, self._hours) for source in config.weather]
        self._forecasts = [ForecastFeed(source, zone) for source in config.weather_forecast]
        self._start_meters(saved.meters)
        self.subscriptions = fewest_filters(t for feed in self._by_broker for t in feed.topics)
        self._unknown = Tally("other topics")

    def _start_meters(self, states: dict[str, MeterState]) -> None:
        config = self._config
        channels = live_channels(config.meter)
        # A meter with a new role or name is still the same counter.
        by_topic = {name.partition("/")[2]: states[name] for name in states.keys() - set(channels)}
        self._meters = {
            channel: MeterFeed(
                source,
                config.home.timezone,
                states.get(channel) or by_topic.pop(channel.partition("/")[2], None),
            )
            for channel, source in zip(channels, config.meter, strict=True)
        }
        self.feeds: list[Feed] = [*self._meters.values(), *self._weather, *self._forecasts]
        self._by_broker = [feed for feed in self.feeds if not feed.source.entity]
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
        if handlers is None:
            handlers = self._route(topic)
        if not handlers:
            self._unknown.reject(f"no source reads {topic[:80]!r}", now_s)
        for handler in handlers:
            handler(payload, retained, now_s)

    def _route(self, topic: str) -> list[Handler]:
        if len(topic) > MOST_TOPIC_CHARACTERS:
            return []
        if len(self._routes) >= MOST_ROUTES:
            self._routes.clear()
        self._routes[topic] = [handler for feed in self.feeds if (handler := feed.handler(topic))]
        return self._routes[topic]

    def connected(self, now_s: float) -> None:
        """A backlog may follow. The ledgers know one by its pace."""
        for feed in self.feeds:
            feed.connected()

    def disconnected(self, now_s: float) -> None:
        for feed in self._by_broker:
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
        for feed in self.feeds:
            feed.has_late_readings = False
        changes = {
            (day, channel): slots
            for channel, feed in self._meters.items()
            for day, slots in feed.take(now_s).items()
        }
        for station in self._weather:
            station.hold(now_s)
        weather = self._hours.take(now_s)
        forecast = [hour for feed in self._forecasts for hour in feed.take()]
        saved = _Saved(
            {name: feed.state for name, feed in self._meters.items()}, self._hours.saved()
        )
        return Batch(changes, weather, forecast, msgspec.msgpack.encode(saved))

    def health(self, now_s: float) -> list[SourceHealth]:
        reports = [feed.health(now_s) for feed in self.feeds]
        for feed, report in zip(self.feeds, reports, strict=True):
            if is_external(feed.source.entity or ""):
                report.state = "statistics"  # nothing live is awaited
        return reports


def _restore(state: bytes | None) -> _Saved:
    try:
        return msgspec.msgpack.decode(state, type=_Saved) if state else _Saved()
    except (msgspec.DecodeError, UnicodeError):
        log.warning("The meters' saved positions are unreadable, so counting starts afresh.")
        return _Saved()
