from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dayshape.analysis.model import starter_model
from dayshape.config.loading import load_config
from dayshape.config.requests import ChartRequest, request_for
from dayshape.importing.load import import_files
from dayshape.patterns.model import MAX_PATTERNS
from dayshape.records.results import Term
from dayshape.report.chart import draw_chart
from dayshape.report.forecasts import ForecastView, reasons
from dayshape.report.gaps import Gaps
from dayshape.report.page import Facts
from dayshape.report.past import MAX_YEARS, sheets
from dayshape.report.patterns import view_patterns
from dayshape.report.plot import Plot, colours, round_ticks
from dayshape.report.words import duration, listed, number, percent
from dayshape.storage.history import read_history
from tests.support.daemon import BERLIN, write_config
from tests.support.report_homes import NOW, build_home, without


def starter_facts(config):
    with read_history(config.state_dir) as history:
        return Facts(history, config.home, starter_model(), NOW)


@pytest.fixture(scope="module")
def facts(config_of):
    return starter_facts(config_of("net export"))


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_an_axis_holds_its_values_in_a_few_distinct_steps(low, span):
    ticks = round_ticks(low, low + span)

    assert min(ticks) - 1e-6 <= low <= low + span <= max(ticks) + 1e-6
    assert 2 <= len(set(ticks.values())) == len(ticks) <= 6


def test_a_line_breaks_at_a_gap_instead_of_falling_to_zero():
    plot = Plot("", round_ticks(0, 4))

    plot.line("", np.array([0, 6, 12, 18, 24]), np.array([1, 2, np.nan, 3, 4]))

    assert plot.paths[0].shape == "M0,750 250,500h0M750,250 1000,0h0"


@given(parts_wh=st.lists(st.integers(-3000, 3000), max_size=8))
def test_the_reasons_add_up_as_they_are_printed(facts, parts_wh):
    tomorrow = facts.outlook.days[1]
    extra = [Term(name=str(n), kwh=wh / 1000) for n, wh in enumerate(parts_wh)]
    total_kwh = tomorrow.energy_kwh + sum(parts_wh) / 1000

    shown = reasons(replace(tomorrow, terms=tomorrow.terms + extra, energy_kwh=total_kwh), 1)

    assert sum(kwh for _, kwh in shown) == pytest.approx(round(total_kwh, 1))
    for term in extra:
        assert dict(shown).get(term.name, 0) == pytest.approx(term.kwh, abs=0.1)


@given(parts_wh=st.tuples(*[st.integers(-9000, 9000)] * 3))
def test_todays_parts_add_up_as_they_are_printed(facts, parts_wh):
    used, unmeasured, remaining = (wh / 1000 for wh in parts_wh)
    total = used + unmeasured + remaining
    today = replace(facts.outlook.days[0], energy_kwh=total, used_kwh=used, remaining_kwh=remaining)

    shown = ForecastView(today, BERLIN, facts.past.coverage).progress()

    assert sum(shown) == pytest.approx(round(total, 1))
    assert shown == pytest.approx((used, unmeasured, remaining), abs=0.1)
    assert all(kwh * wh >= 0 for kwh, wh in zip(shown, parts_wh, strict=True))


def test_lists_and_spans_read_as_they_are_spoken():
    assert [listed(list("abc"[:count])) for count in (1, 2, 3)] == ["a", "a and b", "a, b and c"]
    assert [duration(minutes) for minutes in (60, 90, 180)] == ["1 hour", "90 minutes", "3 hours"]


@pytest.mark.parametrize(
    ("day", "count", "steps"),
    [(date(2026, 3, 29), 23, [0, 5, 11, 17, 23]), (date(2026, 10, 25), 25, [0, 7, 13, 19, 25])],
)
def test_the_time_axis_follows_a_clock_change(facts, day, count, steps):
    forecast = replace(facts.outlook.days[1], date=day, hourly_kwh=[1.0] * count)

    assert list(ForecastView(forecast, BERLIN, facts.past.coverage).ticks) == steps


def test_every_pattern_has_a_colour_of_its_own():
    for count in range(1, MAX_PATTERNS + 1):
        assert len(set(colours(count))) == count


def test_rounding_claims_neither_a_sign_nor_completeness():
    assert [number(-0.01), number(0.01, signed=True), number(-1234.5)] == ["0.0", "0.0", "−1,234.5"]
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


def test_borrowed_patterns_are_scaled_to_the_home(config_of):
    facts = starter_facts(config_of("large"))

    sizes_kwh = [
        kind.energy_kwh for kind in view_patterns(facts.model.patterns, facts.past).values()
    ]

    assert sizes_kwh[0] < np.mean([day.energy_kwh for day in facts.past.reports]) < sizes_kwh[-1]


@pytest.mark.parametrize(
    ("dropped", "found"),
    [
        (("2026-03-28T23", "2026-03-29T01"), [("2026-03-28T23:00", 120)]),
        (("2026-03-27", "2026-03-27T15"), []),  # before the first reading
        (("2026-03-30T09", "2026-03-31"), []),  # after the last
    ],
)
def test_gaps_lie_between_readings_and_a_skipped_hour_is_none(tmp_path, dropped, found):
    config = build_home(tmp_path, 4, until=date(2026, 3, 31), edit=without(*dropped))

    gaps = Gaps(starter_facts(config).past.coverage, NOW)

    assert [(f"{gap.start:%FT%R}", gap.minutes) for gap in gaps.latest] == found


def test_daily_totals_are_not_gaps_but_a_missing_one_is(tmp_path):
    config, totals = load_config(write_config(tmp_path, 1883)), tmp_path / "totals.csv"
    rows = [f"2026-10-{day},{8 + day % 3}" for day in range(10, 20) if day != 15]
    totals.write_text("\n".join(["date,energy_kwh", *rows]))
    import_files(config, [totals])

    gaps = Gaps(starter_facts(config).past.coverage, NOW)

    assert (gaps.missing_share, gaps.total_only_share) == pytest.approx((0.1, 0.9))
    assert gaps.latest == [(datetime(2026, 10, 15, tzinfo=BERLIN), 24 * 60, False)]


def test_a_stray_old_day_neither_fills_the_calendar_nor_unbounds_the_work(tmp_path):
    build_home(tmp_path, 1, until=date(2001, 1, 2))
    facts = starter_facts(build_home(tmp_path, 3))

    assert facts.past.is_cut
    assert NOW.date() - facts.past.reports[0].date < timedelta(days=366 * MAX_YEARS)
    assert len(sheets(facts.past.days)) == 1


def chart_of(config, today, tomorrow):
    request = request_for(ChartRequest, config, NOW.timestamp(), today=today, tomorrow=tomorrow)
    return draw_chart(request)


def test_the_chart_tells_estimated_hours_from_measured_ones(config_of, facts_of):
    figure = chart_of(config_of("troubled"), *facts_of("troubled").outlook.days[:2])

    bars = figure.axes[0].patches
    assert [bar.get_label() for bar in bars] == 13 * ["Estimated"] + ["Measured"] + 10 * [
        "Expected"
    ]
    assert [bool(bar.get_hatch()) for bar in bars] == 13 * [True] + 11 * [False]


def test_the_chart_draws_each_hour_and_keeps_its_words_apart(facts, config_of):
    today, tomorrow, _ = facts.outlook.days
    today = replace(today, demand_class="highest", low_kwh=-100.0, high_kwh=1000.0)

    figure = chart_of(config_of("net export"), today, tomorrow)

    drawn = figure.get_tightbbox()
    assert all(figure.bbox_inches.contains(*corner) for corner in drawn.corners())
    for axes, forecast in zip(figure.axes, (today, tomorrow), strict=True):
        assert [bar.get_height() for bar in axes.patches] == forecast.hourly_kwh
        assert f"{number(forecast.energy_kwh)} kWh net" in [text.get_text() for text in axes.texts]
        assert max(text.get_window_extent().x1 for text in axes.texts) < axes.bbox.x1 + 10
