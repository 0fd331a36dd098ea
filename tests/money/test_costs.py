"""Costs through the commands, against sums made by hand. Homes and prices are invented."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from click.testing import CliRunner

from dayshape.analysis.job import analyse
from dayshape.cli.main import dayshape
from dayshape.config.loading import load_config
from dayshape.config.requests import AnalysisRequest, request_for
from tests.support.history_files import AUTUMN, BERLIN, JUNE, SPRING, power_lines, times

NIGHT = '[{from: "00:30", to: "04:30", price: 0.1}, {price: 0.3}]'


class PayingHome:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "dayshape.yaml"
        self.tariff(None)

    def tariff(self, text):
        lines = f"home: {{timezone: Europe/Berlin}}\nstate_dir: state\ntariff: {text or ''}\n"
        self.config.write_text(lines)

    def write(self, name, lines):
        (self.folder / name).write_text("\n".join(lines) + "\n")
        return str(self.folder / name)

    def load(self, first, watts, *options, minutes=60):
        name = f"{len(list(self.folder.iterdir()))}.csv"
        result = self.run("import", self.write(name, power_lines(first, watts, minutes)), *options)
        assert result.exit_code == 0, result.output

    def run(self, command, *options):
        return CliRunner().invoke(dayshape, [command, "-c", str(self.config), *options])

    def json(self, command, *options):
        result = self.run(command, "--json", *options)
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refusal(self, *options):
        result = self.run("cost", *options)
        assert result.exit_code != 0
        assert isinstance(result.exception, SystemExit)
        return result.stderr


@pytest.fixture
def home(tmp_path):
    return PayingHome(tmp_path)


def lively(count, mean_w=1000):
    """Alternate around a mean, since a value that never moves is taken for a stuck meter."""
    return [mean_w + (-1) ** n * (50 + n // 2 % 7) for n in range(count)]


@pytest.mark.parametrize(("first", "hours"), [(SPRING, 23), (JUNE, 24), (AUTUMN, 25)])
def test_a_night_rate_follows_the_clock_through_its_changes(home, first, hours):
    home.tariff(f"{{standing_per_day: 0.5, import: {NIGHT}}}")
    home.load(first, lively(4 * (24 + hours)), minutes=15)
    second_day = 0.5 + (hours - 20) * 0.1 + 20 * 0.3

    (line,) = home.json("cost")

    assert [day["cost"] for day in home.json("days")] == pytest.approx([6.9, second_day])
    assert line["cost"] == pytest.approx(6.9 + second_day)
    assert (line["import_kwh"], line["control"], line["coverage"]) == (24 + hours, "none", 1)
    assert line["step_minutes"] == 15


def test_rates_by_day_and_month_and_through_midnight(home):
    home.tariff(
        "{import: [{days: Weekend, months: [may, 6], price: 0.2},"
        " {from: 22:00, to: 6:00, days: thu-fri, price: 0.1}, {price: 1}]}"
    )
    home.load(JUNE, lively(96))  # from a Friday

    costs = [day["cost"] for day in home.json("days")]

    assert costs == pytest.approx([8 * 0.1 + 16, 4.8, 4.8, 24])


@pytest.mark.parametrize("spelling", ["iso", "german", "two columns"])
def test_file_prices_below_zero_across_a_clock_change(home, spelling):
    random = np.random.default_rng(1)
    watts, prices = random.integers(-2000, 3000, 73), random.normal(0.02, 0.1, 73).round(4)
    rows = list(zip(times(AUTUMN, 73), prices, strict=True))
    lines = {
        "iso": ["timestamp,price", *(f"{t.isoformat()},{p}" for t, p in rows)],
        "german": [
            "Börsenpreise",
            "",
            "Zeit;Preis (EUR/kWh)",
            *(f"{t:%d.%m.%Y %H:%M};{str(p).replace('.', ',')}" for t, p in rows),
        ],
        "two columns": ["Date,Time,Price", *(f"{t:%Y-%m-%d,%H:%M},€{p}" for t, p in rows)],
    }
    home.write("prices.csv", lines[spelling])
    home.tariff("{import: {file: prices.csv, scale: 1.19, add: 0.05}, export: {file: prices.csv}}")
    home.load(AUTUMN, watts)

    (line,) = home.json("cost")

    by_hand = sum(
        w / 1000 * (p * 1.19 + 0.05 if w > 0 else p) for w, p in zip(watts, prices, strict=True)
    )
    assert line["cost"] == pytest.approx(by_hand, abs=1e-3)
    assert line["export_kwh"] == pytest.approx(-watts[watts < 0].sum() / 1000)


def test_a_gap_is_stated_and_never_scaled(home):
    home.tariff("{standing_per_day: 1, import: 0.25}")
    home.load(JUNE, lively(24))
    home.load(JUNE.replace(day=23), lively(24))

    (line,) = home.json("cost")

    assert (line["cost"], line["days"], line["coverage"]) == (14, 2, 0.5)
    assert "covering 50% of the time at steps of 60 minutes" in home.run("cost").output
    assert home.json("cost", "--until", "2025-06-23")[0]["cost"] == 7


def solar_days(days):
    sun_w = [2400 if 10 <= hour % 24 < 14 else 0 for hour in range(24 * days)]
    return np.array(lively(24 * days, 400)) - sun_w


def test_each_tariff_and_size_gets_its_lines(home):
    home.load(JUNE, solar_days(10))
    flat = home.write("flat.yaml", ["import: 0.3", "export: 0.05"])
    night = home.write("night.yaml", [f"import: {NIGHT}", "export: 0.15"])

    lines = home.json(
        *("cost", "--tariff", flat, "--tariff", night),
        *("--battery", "2", "--battery", "4", "--efficiency", "1"),
    )

    saving = {(one["tariff"], one["battery_kwh"], one["control"]): one["saving"] for one in lines}
    assert len(saving) == len(lines) == 10
    # Each noon fills it, and each evening empties it.
    assert saving["flat", 2, "self-use"] == pytest.approx(10 * 2 * 0.25)
    assert saving["flat", 2, "planned"] == pytest.approx(10 * 2 * 0.25)
    assert saving["night", 4, "planned"] > 1.2 * saving["night", 4, "self-use"]


def test_a_plan_knows_nothing_of_the_day_it_is_made_for(home, tmp_path_factory):
    """A forecast of no evening load sells the battery's charge, and the surprise is then bought."""
    other = PayingHome(tmp_path_factory.mktemp("other"))
    usual = np.array(lively(24 * 15, 100))
    surprise = usual + np.isin(np.arange(len(usual)), [24 * 14 + 20, 24 * 14 + 21]) * 2000
    costs = []
    for one, watts in ((home, usual), (other, surprise)):
        one.tariff(
            "{import: [{to: 4:00, price: 0.1}, {price: 0.5}],"
            " export: [{from: 12:00, to: 16:00, price: 0.4}, {price: 0}]}"
        )
        one.load(JUNE, watts)
        costs.append(one.json("cost", "--battery", "6", "--efficiency", "1")[-1]["cost"])

    # With hindsight, the 4 kWh would have been kept back, at 0.4 each.
    assert costs[1] - costs[0] > 4 * 0.47


def test_an_existing_battery_is_taken_out_first(home):
    flow_w = solar_days(3)
    battery_w = np.array([{11: -1500, 20: 300}.get(hour % 24, 0) for hour in range(72)])
    home.tariff("{import: 0.3, export: 0.1}")
    home.load(JUNE, flow_w - battery_w)
    home.load(JUNE, battery_w, "--role", "battery")

    (line,) = home.json("cost")

    assert line["import_kwh"] == pytest.approx(flow_w[flow_w > 0].sum() / 1000)
    assert line["export_kwh"] == pytest.approx(-flow_w[flow_w < 0].sum() / 1000)
    assert line["metered_cost"] - line["cost"] == pytest.approx(3 * (1.5 * 0.1 - 0.3 * 0.3))


def test_without_a_grid_meter_the_other_meters_give_the_flow(home):
    load_w = np.array(lively(48, 400))
    flow_w = solar_days(2)
    home.tariff("{import: 0.3}")
    home.load(JUNE, load_w, "--role", "load")
    home.load(JUNE, load_w - flow_w, "--role", "solar")

    assert home.json("cost")[0]["export_kwh"] == pytest.approx(-flow_w[flow_w < 0].sum() / 1000)


def test_an_inverter_that_sleeps_and_a_car_that_seldom_charges_lose_no_time(home):
    load_w, hours = np.array(lively(24 * 7, 400)), np.arange(24 * 7)
    sun_w = np.interp(hours % 24, [6, 7, 13, 19, 20], [0, 30, 2400, 30, 0]).round()
    car_w = np.isin(hours, [3, 4, 147, 148]) * (7000 + hours)
    home.tariff("{import: 0.3}")
    home.load(JUNE, load_w + car_w, "--role", "load")
    for role, watts in (("solar", sun_w), ("exclude", car_w)):
        header, *rows = power_lines(JUNE, watts, 60)
        running = [row for row, w in zip(rows, watts, strict=True) if w]
        ended = [f"{row},{times(JUNE, 170)[rows.index(row) + 1].isoformat()}" for row in running]
        file = home.write(f"{role}.csv", [f"{header},end", *ended])
        assert home.run("import", file, "--role", role).exit_code == 0

    (line,) = home.json("cost")

    assert line["coverage"] == 1
    assert line["import_kwh"] == pytest.approx((load_w + car_w - sun_w).clip(0).sum() / 1000)


@pytest.mark.parametrize(
    "changes",
    [
        {-4000: 0.5, -2000: 0.2, 24: 0.4},
        {0: 0.2, 1: 0.1, 5: 0.3, 6: 0.2, 8: 0.4, 9: 0.1, 30: 0.2, 31: 0.3, 40: 0.1},
    ],
)
def test_a_file_of_changes_holds_each_price_until_the_next(home, changes):
    rows = (f"{(JUNE + timedelta(hours=h)).isoformat()},{p}" for h, p in changes.items())
    home.write("prices.csv", ["time,price", *rows])
    home.tariff("{import: {file: prices.csv}}")
    home.load(JUNE, watts := lively(48))

    prices = [changes[max(h for h in changes if h <= hour)] for hour in range(48)]
    assert home.json("cost")[0]["cost"] == pytest.approx(np.dot(watts, prices) / 1000)


def analysed(home):
    now = datetime(2025, 6, 30, 0, 10, tzinfo=BERLIN)
    day = now.date().replace(day=29)
    config = load_config(home.config)
    return analyse(
        request_for(AnalysisRequest, config, now.timestamp(), first_day=day, last_day=day)
    )


def test_the_daemons_results_carry_costs(home):
    home.tariff("{standing_per_day: 0.4, import: 0.25}")
    home.load(JUNE, lively(240))

    result = analysed(home)

    (day,), tomorrow = result.days, result.outlook.days[1]
    assert day.cost == pytest.approx(6.4)
    assert day.base_load_cost_per_year == pytest.approx(day.base_load_w * 8.76 * 0.25, abs=0.01)
    assert tomorrow.cost == pytest.approx(0.4 + 0.25 * tomorrow.energy_kwh, abs=0.005)
    assert result.problems == []


def test_a_lost_price_file_is_a_problem_and_costs_no_forecast(home):
    home.tariff("{import: {file: gone.csv}}")
    home.load(JUNE, lively(240))

    result = analysed(home)

    assert result.outlook.days[1].cost is None
    assert "gone.csv: No such file" in result.problems[0]


@pytest.mark.parametrize(
    ("tariff", "header", "hours", "cause"),
    [
        (None, "", 0, "There are no prices"),
        ("{import: [{from: 1:00, to: 5:00, price: 0.1}]}", "", 0, "no price at 00:00"),
        ("{import: [{price: 0.3}, {to: 5:00, price: 0.1}]}", "", 0, "entry 2 never applies"),
        ("{import: [{days: [1], price: 0.3}]}", "", 0, "expected names such as mon"),
        ("{export: 0.1}", "", 0, "import: is missing"),
        ("{import: {file: p.csv}}", "time,price", 24, "2025-06-20 to 2025-06-20"),
        ("{import: {file: p.csv}}", "time,Price (EUR/MWh)", 48, "`scale: 0.001`"),
        ("{import: {file: p.csv, scale: 1.19}}", "time,Preis (ct/kWh)", 48, "`scale: 0.0119`"),
        ("{currency: GBP, import: {file: p.csv}}", "time,value", 48, "31.5 GBP for a kWh"),
        ("{currency: eur, import: 0.3, export: 8}", "", 0, "`export` comes to 8 EUR"),
    ],
)
def test_a_mistake_in_a_tariff_is_named(home, tariff, header, hours, cause):
    home.load(JUNE, lively(48))
    home.write("p.csv", [header, *(f"{t.isoformat()},31.5" for t in times(JUNE, hours))])
    home.tariff(tariff)

    assert cause in home.refusal()
