import numpy as np
import pytest
import skfuzzy
from hypothesis import given
from hypothesis import strategies as st
from skfuzzy import control

from dayshape.cli.model import print_demand
from dayshape.forecast.classes import map_demand
from dayshape.forecast.hours import hours_of
from dayshape.forecast.model import WEATHER, WeatherRules
from dayshape.forecast.paper import demand_terms, infer, term_width
from dayshape.forecast.rules import fire, memberships
from tests.support.demand_homes import StoredHome, at, heated, hourly_table, own_model

RULES = WeatherRules(
    variable="temperature",
    terms=["cold", "mild", "hot"],
    centres=[0, 10, 20],
    effects=[0.5, 0, 0.2],
)


def situation(recent_c, forecast_c):
    series = hourly_table(np.ones((11, 24)), np.r_[[recent_c] * 10, forecast_c]).series()
    return hours_of(series, np.array([10]), 0, series.weather).day


@given(st.floats(-100, 100), st.integers(-200, 200), st.sampled_from([np.float32, np.float64]))
def test_the_terms_cover_every_value(value, tenths, precision):
    centres = [centre + tenths / 10 for centre in RULES.centres]

    assert memberships(centres, np.array([value], precision)).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("recent_c", "forecast_c", "kwh"),
    [
        (10, 5, [6, 0, 0]),
        (5, 5, [3, -3, 0]),
        (0, 20, [0, 0, -7.2]),
        (10, -10, [24, 0, 0]),
        (10, np.nan, [0, 0, 0]),
        (np.nan, 0, [0, 0, 0]),
    ],
)
def test_rules_add_only_what_recent_weather_does_not_explain(recent_c, forecast_c, kwh):
    firing = fire([RULES], situation(recent_c, forecast_c))

    assert firing.kwh[0] == pytest.approx(kwh, abs=0.001)


@pytest.fixture(scope="module")
def paper_map():
    random = np.random.default_rng(0)
    weather = random.normal([18, 60, 3], [5, 15, 1], (720, 3))
    return map_demand(weather @ [1, 0.1, -1] + random.normal(0, 2, 720), weather, 4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mamdani_inference_agrees_with_skfuzzy_control(paper_map):
    universe, triangles = demand_terms(paper_map)
    demand = control.Consequent(universe, "demand")
    inputs = [control.Antecedent(np.linspace(-10, 110, 4801), name) for name in WEATHER[:3]]
    rules = []
    for n, triangle in enumerate(triangles):
        demand[str(n)] = triangle
        for each in inputs:
            average = paper_map.cluster_averages[each.label][n]
            each[str(n)] = skfuzzy.gaussmf(
                each.universe, average, term_width(paper_map, each.label)
            )
        temperature, humidity, wind = (each[str(n)] for each in inputs)
        rules.append(control.Rule(temperature & humidity & wind, demand[str(n)]))
    oracle = control.ControlSystemSimulation(control.ControlSystem(rules), cache=False)
    weather = np.random.default_rng(1).normal([18, 60, 3], [4, 8, 0.5], (25, 3))

    totals = infer(paper_map, weather).kwh.sum(axis=1)

    assert np.ptp(totals) > 5
    for values, total in zip(weather, totals, strict=True):
        oracle.inputs(dict(zip(WEATHER[:3], values, strict=True)))
        oracle.compute()
        assert total == pytest.approx(oracle.output["demand"], abs=0.05)


def test_mamdani_rules_answer_for_any_weather_and_for_none(paper_map):
    totals = infer(paper_map, np.array([[-60, 0, 70], [np.nan] * 3])).kwh.sum(axis=1)

    averages = paper_map.cluster_averages["demand"]
    assert ((averages[0] <= totals) & (totals <= averages[-1])).all()


@pytest.mark.parametrize("method", ["default", "paper"])
def test_model_show_prints_every_rule_that_fires(tmp_path, capsys, method):
    hours, daily_c = heated(40)
    model = own_model(hourly_table(hours, daily_c), method=method)
    fired = StoredHome(tmp_path, hours, daily_c).outlook(at(40), model).days[1].rules

    print_demand(model.demand)

    shown = capsys.readouterr().out
    assert fired
    assert all(rule.text.partition(", ")[0] in shown for rule in fired)


@pytest.mark.parametrize(
    ("recent_c", "forecast_c", "rule", "text"),
    [
        (0, 10, 1, "If temperature is mild (about 10 °C), use is 50% lower than lately"),
        (0, 0, 0, "If temperature is cold (0 °C or less), use is the same as lately"),
        (-10, -2, 0, "If temperature is cold (0 °C or less), use is 40% lower than lately"),
        (19.8, 20, 2, "If temperature is hot (20 °C or more), use is 0.4% higher than lately"),
    ],
)
def test_a_fired_rule_says_what_it_adds(recent_c, forecast_c, rule, text):
    firing = fire([RULES], situation(recent_c, forecast_c))

    assert firing.describe(0, rule) == text
