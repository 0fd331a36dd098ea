from datetime import UTC, date, datetime

from dayshape.daemon.extensions.web import format_metrics
from dayshape.records.jobs import Health
from dayshape.records.readings import SourceHealth
from dayshape.records.results import Accuracy, DayReport


def samples(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(lines)) == len(lines)
    return dict(lines)


def source(age_s):
    return SourceHealth(topic="t", kind="meter", state="ok", age_s=age_s, accepted=7, rejected=0)


def test_before_any_report_the_daemon_is_not_healthy():
    assert format_metrics("home", None, None, None) == (
        "# HELP dayshape_healthy 1 if the daemon is running and nothing is wrong.\n"
        "# TYPE dayshape_healthy gauge\n"
        'dayshape_healthy{home="home"} 0\n'
    )


def test_sources_on_one_topic_are_separate_series_of_one_family():
    health = Health(
        time=datetime.fromtimestamp(1_800_000_000, UTC),
        sources=[source(12.2), source(None)],
        unknown_messages=0,
        forecast_error={"noon": Accuracy(days=3, mae_kwh=1.25, baseline_mae_kwh=2)},
    )

    text = format_metrics("h", health, None, None)

    first = '{home="h",source="0",kind="meter",topic="t"}'
    assert samples(text)[f"dayshape_source_last_reading_timestamp_seconds{first}"] == "1799999988"
    assert samples(text)['dayshape_forecast_error_kwh{home="h",issued="noon"}'] == "1.25"
    assert text.count("# TYPE dayshape_source_accepted_total counter\n") == 1
    assert text.count("dayshape_source_accepted_total{") == 2
    assert text.count("dayshape_source_last_reading_timestamp_seconds{") == 1


def test_an_unknown_value_is_left_out():
    day = DayReport(date=date(2026, 1, 1), energy_kwh=None, coverage=0, basis="load", model="m")

    text = format_metrics("h", None, None, day)

    assert samples(text)['dayshape_day_coverage_ratio{home="h"}'] == "0"
    assert "day_energy_kwh" not in text


def test_a_name_cannot_break_out_of_its_label():
    text = format_metrics('a"} 1\n\\', None, None, None)

    assert samples(text) == {r'dayshape_healthy{home="a\"} 1\n\\"}': "0"}
