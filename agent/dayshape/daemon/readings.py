"""Publish `reading/5min` and `reading/hour` from what has been stored."""

from functools import cache

from dayshape.daemon.extension import Context, Extension
from dayshape.publishing.readings import ReadingFeed
from dayshape.records.readings import HOUR_S, SLOT_S
from dayshape.storage.unsaved import Unsaved


class Readings(Extension):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        zone = context.config.home.timezone
        self._feeds = {"5min": ReadingFeed(SLOT_S, zone), "hour": ReadingFeed(HOUR_S, zone)}

    def on_saved(self, saved: Unsaved) -> None:
        context = self.context
        changed_s, house_day = saved.slot_starts_s(), cache(context.recorder.house_day)
        for name, feed in self._feeds.items():
            feed.note_changes(changed_s)
            for start_s, payload in feed.finished(context.clock.now_s(), house_day):
                if feed.length_s == HOUR_S:
                    weather = context.recorder.weather_hour(start_s - start_s % HOUR_S)
                    for quantity in ("temperature_c", "humidity_pct", "wind_speed_ms"):
                        value = getattr(weather, quantity)
                        payload[quantity] = None if value is None else round(value, 2)
                context.outbox.publish_if_changed(
                    context.topics.message(f"reading/{name}", payload)
                )
