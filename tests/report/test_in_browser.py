import re
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from dayshape.records.results import FiredRule, IssuedForecast, Term
from dayshape.report.page import render_facts
from tests.support.report_homes import NOW

LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()
MARKUP = "\"'><img id=x src=x><b>{{7*7}}"
# For each home, what some parts of its page must say.
PARTICULARS = {
    "one day": {
        "main": "borrowed from other homes",
        "#accuracy": "too few complete days",
        "#today": "estimated where readings are missing, and",
    },
    "a few hours": {
        "#tomorrow": "too few readings for a forecast",
        "#yesterday": "21% of the day was measured",
    },
    "today only": {"#yesterday": "Today so far"},
    "no weather": {"#why": "No recent weather is known"},
    "net export": {"main": "This home exports power", "#today": "kWh net"},
    "paper": {"#rules": "one for each group"},
    "one pattern": {"#tree": "no tree to draw"},
    "large": {},
    "nearly zero": {"#tomorrow": "Even all day"},
    "ended": {
        "main": "No readings since Friday 1 March 2019, 00:00",
        "#yesterday": "The last full day",
    },
    "troubled": {},
    "stopped": {},
    "three years": {"#gaps": "3 Aug 2026, 10:00\t3 days", "#accuracy": "these are replayed"},
}


def test_each_home_is_described_and_laid_out_from_phone_to_desktop(any_home, html_of, show):
    page = show(html_of(any_home))

    for part, text in PARTICULARS[any_home].items():
        assert text in page.inner_text(part)
    for width in (320, 820, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert (width, page.evaluate(LAYOUT_FAULTS)) == (width, [])
    assert not re.search(r"\b(nan|inf|None(?!\.)|undefined)\b", page.inner_text("body"))


def test_the_layout_check_notices_overlap(html_of, show):
    page = show(html_of("one day"))

    page.add_style_tag(content=".tick { left: 50% !important }")

    assert "overlap: 06:00 | 12:00" in page.evaluate(LAYOUT_FAULTS)


def test_the_sections_run_from_tomorrow_down_to_the_rules(html_of, show):
    page = show(html_of("three years"))

    assert " ".join(page.eval_on_selector_all("section", "all => all.map(one => one.id)")) == (
        "tomorrow why today yesterday calendar patterns accuracy gaps mixture tree map terms rules"
    )


def test_tomorrow_shows_the_forecast_with_its_repeated_hour(facts_of, html_of, show):
    tomorrow = facts_of("three years").outlook.days[1]

    card = show(html_of("three years")).locator("#tomorrow")

    assert card.locator(".figure b").inner_text() == f"{tomorrow.energy_kwh:.1f}"
    assert tomorrow.demand_class in card.locator(".pill").inner_text().lower().split()
    assert f"{tomorrow.low_kwh:.1f} and {tomorrow.high_kwh:.1f} kWh" in card.inner_text()
    assert (card.locator(".bar").count(), card.locator(".bar[title^='02:00']").count()) == (25, 2)


def test_stored_forecasts_are_scored_in_preference_to_a_replay(facts_of, show):
    facts = facts_of("no weather")
    facts.past.issued = [
        IssuedForecast(day.date, "midnight", day.energy_kwh + 2, 0, 99, day.energy_kwh - 1, 0)
        for day in facts.past.reports[-5:]
    ]

    page = show(render_facts(facts))

    assert page.locator(".race b").all_inner_texts() == ["2.00 kWh", "1.00 kWh"]
    assert "Over 5 days, it missed by 100% more" in page.inner_text("#accuracy")
    assert "much of that is luck" in page.inner_text("#accuracy")
    assert "as they were made" in page.inner_text("#accuracy")


def test_a_class_has_one_colour_all_over_the_page(html_of, show):
    page = show(html_of("no weather"))

    def colours(selector):
        return page.eval_on_selector_all(
            selector, "all => all.map(one => getComputedStyle(one).backgroundColor)"
        )

    assert colours(".averages .swatch") == colours(".classes .meter i") != []


def test_a_day_can_be_picked_and_stepped_from_across_years(html_of, show):
    page = show(html_of("three years"))
    assert page.locator(".days [data-w]").count() == 1096
    assert page.inner_text("#picked b") == f"{NOW - timedelta(days=1):%A %d %B %Y}"

    page.click("[title^='Tuesday 4 August 2026']")
    assert page.inner_text("#picked p") == "No readings"
    page.click("[title^='Saturday 1 November 2025']")
    page.click("[aria-label='The day before']")

    assert page.inner_text("#picked b") == "Friday 31 October 2025"
    assert page.is_visible(".picked")
    page.select_option("#year", index=2)
    assert page.inner_text("#picked b") == "Thursday 31 October 2024"


def test_a_day_stands_under_its_weekday(html_of, show):
    page = show(html_of("one day"))

    friday, day = page.locator(".days b").nth(4), page.locator("[title^=Friday]")

    assert day.bounding_box()["x"] == pytest.approx(friday.bounding_box()["x"])


def test_picking_a_pattern_leaves_only_its_days_lit(facts_of, html_of, show):
    reports = facts_of("no weather").past.reports
    page = show(html_of("no weather"))

    page.click(f".choices .k{reports[0].pattern}")

    lit = page.eval_on_selector_all(
        "[data-w]", "all => all.map(one => getComputedStyle(one).opacity == 1)"
    )
    assert lit == [report.pattern == reports[0].pattern for report in reports]


def test_the_page_follows_the_systems_dark_mode(html_of, show):
    page = show(html_of("one day"))

    def is_dark(scheme):
        page.emulate_media(color_scheme=scheme)
        style = page.evaluate("(s = getComputedStyle(document.body), [s.backgroundColor, s.color])")
        background, text = (sum(map(int, re.findall(r"\d+", colour))) for colour in style)
        return background < text

    assert (is_dark("light"), is_dark("dark")) == (False, True)


def test_markup_in_names_and_reasons_stays_text(facts_of, show):
    facts = facts_of("no weather")
    for pattern in facts.model.patterns.patterns:
        pattern.name, pattern.season = f"{MARKUP} {pattern.id}", MARKUP
    facts.model.demand.rules[0].terms[0] = facts.past.reports[-1].reason = MARKUP
    tomorrow = facts.outlook.days[1]
    tomorrow.terms.append(Term(name=MARKUP, kwh=1))
    tomorrow.rules, tomorrow.weather = [FiredRule(text=MARKUP, strength=1, kwh=0)], "forecast"
    name = f"</title></script>{MARKUP}"
    facts.home = replace(facts.home, name=name)

    page = show(render_facts(facts))

    assert page.locator("img").count() == 0
    assert (page.inner_text("h1"), page.title()) == (name, f"{name} · dayshape")
    for part in ("tomorrow", "why", "yesterday", "picked", "patterns", "tree", "terms", "rules"):
        assert MARKUP in page.inner_text(f"#{part}"), part
