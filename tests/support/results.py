"""Made-up analysis results, and what a broker retains."""

from datetime import datetime, timedelta

from dayshape.analysis.model import decode_model, encode_model, with_id
from dayshape.records.jobs import AnalysisResult, Health, ModelSummary
from dayshape.records.readings import midnight_s
from dayshape.records.results import DayReport, Forecast, Outlook
from tests.support.daemon import dayshape
from tests.support.mosquitto import Observer, wait_for


def forecast(now, lead, basis):
    """Hour n of day `lead` takes 1 + lead + n/100 kWh, so that no two hours are alike."""
    day, zone = now.date() + timedelta(days=lead), now.tzinfo
    length_s = midnight_s(day + timedelta(days=1), zone) - midnight_s(day, zone)
    hourly_kwh = [1 + lead + hour / 100 for hour in range(-(-length_s // 3600))]
    energy_kwh = round(sum(hourly_kwh), 3)
    return Forecast(
        date=day,
        issued_at=now,
        demand_class="high",
        class_probabilities={"high": 1.0},
        class_edges_kwh=[10, 20, 90],
        energy_kwh=energy_kwh,
        low_kwh=energy_kwh - 2,
        high_kwh=energy_kwh + 3,
        used_kwh=4,
        remaining_kwh=energy_kwh - 4,
        hourly_kwh=hourly_kwh,
        hourly_quantiles_kwh=[[kwh * (0.5 + n / 8) for kwh in hourly_kwh] for n in range(9)],
        pattern=None,
        pattern_name=None,
        rules=[],
        terms=[],
        weather="none",
        away=False,
        basis=basis,
        model="made-up",
    )


def outlook(now, basis="load"):
    return Outlook(days=[forecast(now, lead, basis) for lead in range(3)])


def result(now, basis="load", **day):
    usual = {"energy_kwh": 9.5, "pattern": 1, "pattern_name": "flat", "base_load_w": 110.0}
    yesterday = now.date() - timedelta(days=1)
    return AnalysisResult(
        model=ModelSummary(id="made-up", created_at=now, pattern_names=["flat"], refusals=[]),
        days=[DayReport(date=yesterday, coverage=1, basis=basis, model="made-up", **usual | day)],
        outlook=outlook(now, basis),
    )


def health(now: datetime):
    return Health(time=now, sources=[], unknown_messages=0)


def install_other_patterns(config):
    """Make a model serve whose pattern names no other model has."""
    path = config.with_name("renamed.json")
    dayshape("train", "-c", config, "--patterns", 2, "--out", path)
    model = decode_model(path.read_bytes())
    for pattern, name in zip(model.patterns.patterns, ["one, {{ odd }}", "another"], strict=True):
        pattern.name = name
    path.write_bytes(encode_model(with_id(model)))
    dayshape("model", "install", "-c", config, "--force", path)


def retained(port):
    """Return what a newcomer gets from the broker, by topic."""
    with Observer(port, "#") as observer:
        # The broker sends all that is retained before anything newer.
        observer.publish("newcomer", "here")
        wait_for(lambda: observer.payloads("newcomer"))
        return {topic: payload for topic, payload in observer.messages if topic != "newcomer"}
