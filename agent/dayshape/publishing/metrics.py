"""Health and results in Prometheus's text format. An unknown value is left out, never zero."""

from collections.abc import Iterable, Iterator
from typing import Final

from dayshape.records.jobs import Health
from dayshape.records.readings import SourceHealth
from dayshape.records.results import Accuracy, DayReport, Forecast, Outlook

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, float | None, str]  # its name, its value and its help


def format_metrics(
    home_name: str, health: Health | None, outlook: Outlook | None, day: DayReport | None
) -> str:
    families: dict[str, str] = {}

    def add(samples: Iterable[Sample], **labels: str) -> None:
        pairs = {"home": home_name, **labels}.items()
        listed = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in pairs)
        for ending, value, help_text in samples:
            name, kind = f"dayshape_{ending}", "counter" if ending.endswith("_total") else "gauge"
            if value is not None:
                families.setdefault(name, f"# HELP {name} {help_text}\n# TYPE {name} {kind}\n")
                families[name] += f"{name}{{{listed}}} {value:.15g}\n"

    is_healthy = health is not None and health.state == "ok"
    add([("healthy", is_healthy, "1 if the daemon is running and nothing is wrong.")])
    if health:
        add(_of_health(health))
        for number, source in enumerate(health.sources):
            # Several sources may read one topic, and a series must not appear twice.
            add(
                _of_source(source, health), source=str(number), kind=source.kind, topic=source.topic
            )
        if health.model:
            add([("model_info", 1, "The id of the serving model.")], id=health.model.id)
        for issued, accuracy in health.forecast_error.items():
            add(_of_accuracy(accuracy), issued=issued)
    for name, forecast in zip(("today", "tomorrow"), outlook.days if outlook else (), strict=False):
        add(_of_forecast(forecast), day=name)
    add(_of_day(day) if day else ())
    return "".join(families.values())


def _of_health(health: Health) -> Iterator[Sample]:
    analysed_s = health.analysed_at.timestamp() if health.analysed_at else None
    trained_s = int(health.model.created_at.timestamp()) if health.model else None
    yield "problems", len(health.problems), "How many things are wrong now."
    yield "unknown_messages_total", health.unknown_messages, "Messages that no source reads."
    yield "rejected_commands_total", health.rejected_commands, "Commands that were ignored."
    yield "analysis_timestamp_seconds", analysed_s, "When the last analysis ended."
    yield "model_created_timestamp_seconds", trained_s, "When the serving model was trained."


def _of_source(source: SourceHealth, health: Health) -> Iterator[Sample]:
    last_s = None if source.age_s is None else round(health.time.timestamp() - source.age_s)
    yield "source_up", source.state == "ok", "1 if the source is delivering readings."
    yield "source_accepted_total", source.accepted, "Readings accepted since the daemon started."
    yield "source_rejected_total", source.rejected, "Messages rejected since the daemon started."
    yield "source_last_reading_timestamp_seconds", last_s, "When its last reading was accepted."


def _of_accuracy(accuracy: Accuracy) -> Iterator[Sample]:
    yield "forecast_error_kwh", accuracy.mae_kwh, "Mean absolute error of recent daily forecasts."
    yield "baseline_error_kwh", accuracy.baseline_mae_kwh, "The same error for the 7-day mean."


def _of_forecast(forecast: Forecast) -> Iterator[Sample]:
    yield "forecast_energy_kwh", forecast.energy_kwh, "The day's expected total."
    yield "forecast_low_kwh", forecast.low_kwh, "The lower end of its 80% range."
    yield "forecast_high_kwh", forecast.high_kwh, "The upper end of its 80% range."
    yield "forecast_remaining_kwh", forecast.remaining_kwh, "The part of it still to come."


def _of_day(day: DayReport) -> Iterator[Sample]:
    yield "day_energy_kwh", day.energy_kwh, "The latest finished day's total."
    yield "day_coverage_ratio", day.coverage, "The share of that day that was measured."
    yield "day_base_load_watts", day.base_load_w, "That day's base load."
    yield "day_pattern", day.pattern, "The id of that day's pattern."
    yield "day_unusual", day.unusual, "1 if that day was unusual."
