"""Health and results in Prometheus's text format. An unknown value is left out, never zero."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from dayshape.records.days import DayReport
from dayshape.records.forecasts import Outlook
from dayshape.records.health import Health

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"

HELP: Final = {
    "healthy": "1 if the daemon is running and nothing is wrong.",
    "problems": "How many things are wrong now.",
    "source_up": "1 if the source is delivering readings.",
    "source_last_reading_timestamp_seconds": "When the source's last reading was accepted.",
    "source_accepted_total": "Readings accepted since the daemon started.",
    "source_rejected_total": "Messages rejected since the daemon started.",
    "unknown_messages_total": "Messages that no source reads.",
    "rejected_commands_total": "Commands that were ignored.",
    "analysis_timestamp_seconds": "When the last analysis ended.",
    "model_info": "The id of the serving model.",
    "model_created_timestamp_seconds": "When the serving model was trained.",
    "forecast_error_kwh": "Mean absolute error of recent daily forecasts.",
    "baseline_error_kwh": "The same error for the 7-day mean.",
    "forecast_energy_kwh": "The day's expected total.",
    "forecast_low_kwh": "The lower end of its 80% range.",
    "forecast_high_kwh": "The upper end of its 80% range.",
    "forecast_remaining_kwh": "The part of it still to come.",
    "day_energy_kwh": "The latest finished day's total.",
    "day_coverage_ratio": "The share of that day that was measured.",
    "day_base_load_watts": "That day's base load.",
    "day_pattern": "The id of that day's pattern.",
    "day_unusual": "1 if that day was unusual.",
}
_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, float | None, dict[str, str]]


def format_metrics(
    home_name: str, health: Health | None, outlook: Outlook | None, day: DayReport | None
) -> str:
    samples: list[Sample] = [("healthy", health is not None and health.state == "ok", {})]
    samples += _of_health(health) if health else []
    samples += _of_outlook(outlook) if outlook else []
    samples += _of_day(day) if day else []
    families = defaultdict(list)
    for name, value, labels in samples:
        if value is not None:
            pairs = {"home": home_name, **labels}.items()
            listed = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in pairs)
            families[name].append(f"dayshape_{name}{{{listed}}} {value:.15g}\n")
    return "".join(
        f"# HELP dayshape_{name} {HELP[name]}\n"
        f"# TYPE dayshape_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        + "".join(lines)
        for name, lines in families.items()
    )


def _of_health(health: Health) -> Iterator[Sample]:
    yield "problems", len(health.problems), {}
    yield "unknown_messages_total", health.unknown_messages, {}
    yield "rejected_commands_total", health.rejected_commands, {}
    for number, source in enumerate(health.sources):
        # Several sources may read one topic, and a series must not appear twice.
        labels = {"source": str(number), "kind": source.kind, "topic": source.topic}
        yield "source_up", source.state == "ok", labels
        yield "source_accepted_total", source.accepted, labels
        yield "source_rejected_total", source.rejected, labels
        if source.age_s is not None:
            last_s = round(health.time.timestamp() - source.age_s)
            yield "source_last_reading_timestamp_seconds", last_s, labels
    if health.analysed_at:
        yield "analysis_timestamp_seconds", health.analysed_at.timestamp(), {}
    if health.model:
        yield "model_info", 1, {"id": health.model.id}
        yield "model_created_timestamp_seconds", int(health.model.created_at.timestamp()), {}
    for issued, accuracy in health.forecast_error.items():
        yield "forecast_error_kwh", accuracy.mae_kwh, {"issued": issued}
        yield "baseline_error_kwh", accuracy.baseline_mae_kwh, {"issued": issued}


def _of_outlook(outlook: Outlook) -> Iterator[Sample]:
    for name, forecast in zip(("today", "tomorrow"), outlook.days, strict=False):
        yield "forecast_energy_kwh", forecast.energy_kwh, {"day": name}
        yield "forecast_low_kwh", forecast.low_kwh, {"day": name}
        yield "forecast_high_kwh", forecast.high_kwh, {"day": name}
        yield "forecast_remaining_kwh", forecast.remaining_kwh, {"day": name}


def _of_day(day: DayReport) -> Iterator[Sample]:
    yield "day_energy_kwh", day.energy_kwh, {}
    yield "day_coverage_ratio", day.coverage, {}
    yield "day_base_load_watts", day.base_load_w, {}
    yield "day_pattern", day.pattern, {}
    yield "day_unusual", day.unusual, {}
