"""The page says what is missing, estimated or wrong, and works by keyboard and on a small phone."""

import re

import msgspec
import numpy as np
import pytest

from dayshape.analysis.model import current_model
from dayshape.config.loading import load_config
from dayshape.config.tariff import Tariff
from dayshape.importing.load import import_files
from dayshape.records.results import PartForecast, Term
from dayshape.report.page import Facts, render_facts, render_page
from dayshape.storage.history import read_history
from tests.report.test_in_browser import LAYOUT_FAULTS, MARKUP
from tests.support.daemon import write_config
from tests.support.report_homes import NOW

TARIFF = {"currency": "EUR", "import": 0.3, "export": 0.08, "standing_per_day": 0.5}


@pytest.fixture(params=[320, 1280])
def view(request, show):
    """Open a page on a small phone, and again on a desktop."""

    def open_page(html):
        page = show(html)
        page.set_viewport_size({"width": request.param, "height": 640})
        return page

    return open_page


def replace(facts, **changed):
    vars(facts).update(changed)
    return facts


def text_of(page, selector):
    return " ".join(page.inner_text(selector).split())


def tab_to(page, selector, key="Tab", most=25):
    for _ in range(most):
        page.keyboard.press(key)
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"{most} presses of {key} did not reach {selector}")


def is_in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    fits_across = 0 <= box["x"] <= window["width"] - box["width"]
    return fits_across and 0 <= box["y"] <= window["height"] - box["height"]


def hours_of(page, selector):
    titles = page.eval_on_selector_all(selector, "all => all.map(bar => bar.title)")
    return [int(title[:2]) for title in titles]


def test_a_stopped_meter_is_the_first_thing_on_the_page(html_of, view):
    page = view(html_of("stopped"))

    assert text_of(page, "main").startswith("No readings since Friday 23 October 2026, 03:00, 36")
    assert is_in_view(page, "#problems")
    assert "None" not in text_of(page, "#gaps")
    assert "23 Oct 2026, 03:00 until now 36 hours" in text_of(page, "#gaps")


def test_problems_come_first_and_a_sound_home_has_none(facts_of, html_of, view):
    assert view(html_of("troubled")).locator("#problems").count() == 0

    page = view(render_facts(replace(facts_of("troubled"), problems=["the disk is full", MARKUP])))

    assert text_of(page, "main").startswith(f"A problem: The disk is full A problem: {MARKUP}")
    assert is_in_view(page, "#problems")


def test_a_gap_into_today_is_whole_and_listed_first_and_leads_to_its_day(html_of, view):
    page = view(html_of("troubled"))

    assert "23 Oct 2026, 03:00 34 hours 20 Oct 2026, 09:00 6 hours" in text_of(page, "#gaps")
    tab_to(page, "#gaps a[href$='10-20']", most=40)
    page.keyboard.press("Enter")
    assert text_of(page, "#picked b") == "Tuesday 20 October 2026"


def test_estimated_hours_do_not_look_like_measured_ones(html_of, view):
    page = view(html_of("troubled"))

    assert hours_of(page, "#today .bar.estimated") == list(range(13))
    assert hours_of(page, "#today .bar.used") == [13]
    looks = page.eval_on_selector_all(
        "#today .bar", "all => all.map(bar => getComputedStyle(bar).background)"
    )
    assert len(set(looks)) == 3
    assert text_of(page, "#today .key").startswith("Measured Estimated Expected")


def test_a_day_with_a_gap_is_shown_and_judged_as_a_part(facts_of, html_of, view):
    report = facts_of("troubled").past.reports[-4]
    page = view(html_of("troubled"))

    tab_to(page, ".days button")
    for _ in range(3):
        page.keyboard.press("ArrowLeft")

    panel = text_of(page, "#picked")
    assert f"{report.energy_kwh:.1f} kWh so far as known: no readings for 6 hours" in panel
    expected_kwh = float(re.search(r"Expected (\S+) kWh in the time with readings", panel)[1])
    assert 0.6 * report.expected_kwh < expected_kwh < 0.9 * report.expected_kwh
    assert hours_of(page, "#picked .bar.gap") == list(range(9, 15))
    assert page.locator("#picked .bar.gap").first.bounding_box()["height"] > 50


def test_an_incomplete_last_day_is_not_set_against_a_whole_one(config_of, view):
    config = config_of("troubled")

    page = view(render_page(config.state_dir, config.home, NOW.replace(day=21)))

    card = text_of(page, "#yesterday")
    assert "Incomplete The total leaves out 6 hours without readings." in card
    assert "Expected in the time with readings" in card
    assert page.locator("#yesterday .shade.gap").count() == 1


def test_a_home_with_only_daily_totals_is_told_nothing_of_its_hours(tmp_path, view):
    config, totals = load_config(write_config(tmp_path, 1883)), tmp_path / "totals.csv"
    rows = [f"2026-10-{day:02},{8 + day % 3}" for day in range(1, 24)]
    totals.write_text("\n".join(["date,energy_kwh", *rows]))
    import_files(config, [totals])

    page = view(render_page(config.state_dir, config.home, NOW))

    assert "The hours are not known" in text_of(page, "#tomorrow")
    assert not re.search("Even all day|Busiest|Likely pattern", text_of(page, "main"))
    assert page.locator(":is(#tomorrow, #today, #picked) .bar:visible").count() == 0
    assert "Only the total is known" in text_of(page, "#picked")


def test_rounding_leaves_nothing_negative_to_come(facts_of, view):
    facts = facts_of("troubled")
    today = facts.outlook.days[0]
    today.energy_kwh, today.used_kwh, today.remaining_kwh = 8.33, 8.26, 0.01

    assert "and next to nothing to come" in text_of(view(render_facts(facts)), "#today")


def test_many_small_reasons_are_each_named(facts_of, view):
    facts = facts_of("troubled")
    tomorrow = facts.outlook.days[1]
    tomorrow.terms += [Term(name=f"Reason {number}", kwh=0.5) for number in range(8)]
    tomorrow.energy_kwh += 4

    why = text_of(view(render_facts(facts)), "#why")

    assert "else" not in why
    assert len(re.findall(r"Reason \d \+0\.[456]", why)) == 8


def test_classes_give_both_ends_and_the_headline_agrees_with_the_chances(facts_of, view):
    facts = facts_of("troubled")
    tomorrow = facts.outlook.days[1]
    tomorrow.energy_kwh, tomorrow.demand_class, tomorrow.class_edges_kwh = 8.3, "low", [8, 9, 12]
    tomorrow.class_probabilities = {"lowest": 0.45, "low": 0.3, "high": 0.2, "highest": 0.05}

    page = view(render_facts(facts))

    assert text_of(page, "#tomorrow .pill") == "Between lowest and low"
    assert "Lowest under 8.0 kWh 45% Low 8.0 to 9.0 kWh 30%" in text_of(page, ".classes")
    assert "likeliest" not in text_of(page, "#tomorrow")


def test_any_day_is_a_few_keys_away(html_of, view):
    page = view(html_of("three years"))

    tab_to(page, ".days button", most=15)
    for key, date in (
        ("ArrowUp", "16 October 2026"),
        ("PageUp", "18 September 2026"),
        ("ArrowRight", "19 September 2026"),
        ("Home", "24 October 2023"),
    ):
        page.keyboard.press(key)
        assert text_of(page, "#picked b").endswith(date)
        assert is_in_view(page, ".days :focus")
    page.keyboard.press("Tab")
    assert page.locator(".stepper :focus").count() == 1


def test_an_unusual_day_is_a_link_to_its_marked_hours_and_what_was_expected(html_of, view):
    page = view(html_of("troubled"))

    tab_to(page, "#unusual a[href$='10-14']")
    page.keyboard.press("Enter")

    assert text_of(page, "#picked b") == "Wednesday 14 October 2026"
    assert is_in_view(page, "#picked")
    shade, field = (page.locator(f"#picked .{part}").bounding_box() for part in ("shade", "field"))
    hour = field["width"] / 24
    assert [shade["x"] - field["x"], shade["width"]] == pytest.approx([hour, 4 * hour], abs=1)
    assert page.get_attribute("#picked path", "d").count("M") == 24
    tab_to(page, "#picked .plot")
    page.keyboard.press("ArrowRight")
    assert re.fullmatch(r"01:00, 3\.\d\d kW, expected 0\.\d\d", text_of(page, "#picked output"))


@pytest.mark.parametrize("width", [320, 600, 1280])
def test_days_fit_a_finger_and_the_stepper_stays_under_it(html_of, show, width):
    page = show(html_of("three years"))
    page.set_viewport_size({"width": width, "height": 640})
    day, back = page.locator("#d2025-11-03"), page.locator("[aria-label='The day before']")
    day.tap()
    back.scroll_into_view_if_needed()
    box = back.bounding_box()

    assert min(day.bounding_box()[side] for side in ("width", "height")) >= 24
    for _ in range(6):
        page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        assert back.bounding_box() == box
    assert text_of(page, "#picked b") == "Tuesday 28 October 2025"


def test_a_bar_gives_its_value_and_range_on_a_tap_or_by_keys(facts_of, view):
    facts = facts_of("troubled")
    tomorrow = facts.outlook.days[1]
    tomorrow.hourly_kwh = [hour / 10 for hour in range(25)]
    tomorrow.hourly_quantiles_kwh = [
        [kwh * n / 5 for kwh in tomorrow.hourly_kwh] for n in range(1, 10)
    ]
    page = view(render_facts(facts))

    tab_to(page, "#tomorrow .plot")
    page.keyboard.press("End")
    assert text_of(page, "#tomorrow output") == "23:00, 2.40 kWh, likely 0.48 to 4.32"
    page.tap("#tomorrow .bar[title^='09:00']")
    assert text_of(page, "#tomorrow output") == "09:00, 1.00 kWh, likely 0.20 to 1.80"
    assert page.locator("#tomorrow path.range").count() == 25
    assert page.evaluate(LAYOUT_FAULTS) == []


def test_each_part_is_drawn_and_placed_within_or_on_top_of_the_total(facts_of, view):
    facts = facts_of("troubled")
    part = PartForecast(energy_kwh=5, low_kwh=3, high_kwh=8, hourly_kwh=[0.2] * 25)
    facts.outlook.days[1].parts = {"heat_pump": part, "car": part}

    page = view(render_facts(replace(facts, excluded={"car"})))

    assert "Heat pump 5.0 kWh, within the total. Probably 3.0 to 8.0." in text_of(page, "#parts")
    assert "Car 5.0 kWh, on top of the total." in text_of(page, "#parts")
    assert page.locator("#parts .bar").count() == 50
    assert page.evaluate(LAYOUT_FAULTS) == []


def test_a_tariff_gives_costs_and_savings_with_what_they_rest_on(config_of, show):
    config, tariff = config_of("net export"), msgspec.convert(TARIFF, Tariff)
    with read_history(config.state_dir) as history:
        facts = Facts(history, config.home, current_model(config.state_dir), NOW, tariff)
    yesterday, (*_, self_use, planned) = facts.past.reports[-1], facts.battery_cases

    page = show(render_facts(facts))

    assert f"cost about {facts.outlook.days[1].cost:.2f} EUR" in text_of(page, "#tomorrow")
    assert f"Cost {yesterday.cost:.2f} EUR" in text_of(page, "#yesterday")
    assert f"W, {yesterday.base_load_w * 8.76 * 0.3:.0f} EUR a year" in text_of(page, "#yesterday")
    battery = text_of(page, "#battery")
    assert "rests on 60 days, with readings for 100% of the time, 15 minutes apart" in battery
    assert "Nothing is scaled up to fill gaps or a year" in battery
    assert self_use.saving > 10
    assert f"15 kWh {self_use.saving:.2f} {planned.saving:.2f}" in battery
    assert page.locator("#battery path").count() == 2
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate(LAYOUT_FAULTS) == []


def test_a_cost_says_what_it_leaves_out_and_rules_that_never_apply_are_not_listed(facts_of, show):
    facts = replace(facts_of("troubled"), excluded=frozenset({"car"}), has_solar=True)
    facts.outlook.days[1].cost = 1.0
    facts.past.recent.weather[..., 1:] = np.nan

    page = show(render_facts(facts))

    assert "before any solar power and without the loads" in text_of(page, "#tomorrow")
    assert "temperature" in text_of(page, "#rules")
    assert "wind" not in text_of(page, "#rules")


def test_a_lost_price_file_is_a_problem_and_not_the_end_of_the_page(config_of, tmp_path, show):
    config, prices = config_of("stopped"), {"import": {"file": str(tmp_path / "prices.csv")}}
    tariff = msgspec.convert(prices, Tariff, dec_hook=lambda kind, text: kind(text))

    page = show(render_page(config.state_dir, config.home, NOW, tariff))

    assert "prices.csv" in text_of(page, "#problems")
    assert "prices.csv" in text_of(page, "#battery")


def test_open_meteo_is_credited_only_where_it_is_used_and_no_other_link_leaves(facts_of, show):
    def links(facts):
        return show(render_facts(facts)).eval_on_selector_all(
            "a:not([href^='#'])", "all => all.map(link => link.href)"
        )

    assert links(facts_of("troubled")) == []
    assert links(replace(facts_of("troubled"), credits_open_meteo=True)) == 2 * [
        "https://open-meteo.com/",
        "https://creativecommons.org/licenses/by/4.0/",
    ]
