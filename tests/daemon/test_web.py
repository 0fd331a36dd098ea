"""The page, the health check, the metrics and the chart, from a running daemon."""

import gzip
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from dayshape.config.loading import load_config
from dayshape.daemon.clock import DrivenClock
from dayshape.daemon.extensions.web import Page
from tests.support import driven_daemon
from tests.support.daemon import (
    COMMAND,
    berlin_s,
    daemon_process,
    import_simulated,
    write_config,
)
from tests.support.mosquitto import Observer, free_port, wait_for
from tests.support.web import fetch

START_S = berlin_s("2026-06-10 00:00:30")


@pytest.fixture
def home(tmp_path, mosquitto):
    """A config with ten days of history, its web port, and an observer."""
    port = free_port()
    config = write_config(tmp_path, mosquitto.port, web={"port": port})
    import_simulated(config, date(2026, 6, 10), 10)
    driven_daemon.SharedClock(config, START_S)
    with Observer(mosquitto.port, "#") as observer:
        yield config, port, observer


def with_modules(folder, **sources):
    """Return an environment in which these modules are found first."""
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return {**os.environ, "PYTHONPATH": str(folder)}


def charts(observer):
    return [payload for topic, payload in list(observer.messages) if topic == "dayshape-chart/home"]


def test_what_is_served_and_drawn_follows_what_is_published(home, mosquitto):
    config, port, observer = home
    with daemon_process(config, driven_daemon.COMMAND):
        tomorrow = observer.latest("forecast/tomorrow")
        observer.latest("health", lambda health: health["model"])
        page, health, metrics = (fetch(port, path) for path in ("/", "/health", "/metrics"))
        wait_for(lambda: charts(observer), "the chart")

        observer.publish("dayshape/home/set/away", {"dates": ["2026-06-11"]})
        wait_for(lambda: b"you will be away" in fetch(port).body, "the page to change")
        wait_for(lambda: len(set(charts(observer))) == 2, "the chart to change")

    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert int(page.headers["Refresh"]) <= 3600
    assert "As of Wednesday 10 June 2026, 00:00" in page.body.decode()
    assert f"<b>{tomorrow['energy_kwh']:.1f}</b> kWh" in page.body.decode()
    assert (health.status, json.loads(health.body)["model"]["id"]) == (200, tomorrow["model"])
    sample = (
        f'dayshape_forecast_energy_kwh{{home="home",day="tomorrow"}} {tomorrow["energy_kwh"]:g}'
    )
    assert sample in metrics.body.decode().splitlines()
    with Observer(mosquitto.port, "#") as latecomer:
        (chart,) = wait_for(lambda: charts(latecomer), "the retained chart")
    assert chart.startswith(b"\x89PNG")
    assert len(chart) < 50_000


def test_the_results_are_served_as_published_and_the_curve_in_any_step(home):
    config, port, observer = home
    with daemon_process(config, driven_daemon.COMMAND):
        observer.latest("summary", lambda summary: summary["curve_ready"])
        for topic in ("forecast/today", "forecast/tomorrow", "forecast/curve", "day"):
            assert json.loads(fetch(port, f"/{topic}").body) == observer.latest(topic)
        curves = [json.loads(fetch(port, f"/forecast/curve?step={n}").body) for n in (15, 60)]
        refusals = [fetch(port, f"/forecast/curve?step={text}") for text in ("45", "", "1e1")]

    assert [len(curve["load_power_forecast"]) for curve in curves] == [4 * 49, 49]
    assert curves[0]["next_48h_kwh"] == curves[1]["next_48h_kwh"]
    assert all(one.status == 400 and b"15, 30 or 60" in one.body for one in refusals)


def test_a_home_without_a_forecast_serves_the_reason(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto.port, web={"port": (port := free_port())})
    with Observer(mosquitto.port) as observer, daemon_process(config):
        observer.latest("summary")
        replies = [fetch(port, path) for path in ("/forecast/curve", "/forecast/today", "/day")]

    assert [reply.status for reply in replies] == [503] * 3
    assert b"no current forecast" in replies[0].body


def test_a_failure_to_draw_shows_in_health_and_stops_nothing(home, tmp_path):
    config, port, observer = home
    broken = "raise ImportError('damaged install')"
    environment = with_modules(tmp_path, jinja2=broken, matplotlib=broken)
    with daemon_process(config, driven_daemon.COMMAND, env=environment):
        observer.latest("forecast/tomorrow")
        observer.latest("health", lambda health: "chart could not" in str(health["problems"]))
        page = fetch(port)
        observer.latest("health", lambda health: "page could not" in str(health["problems"]))

        assert (page.status, fetch(port, "/health").status) == (500, 503)
        assert b"damaged install" in page.body
        assert b'dayshape_healthy{home="home"} 0' in fetch(port, "/metrics").body


def test_a_problem_in_health_is_at_the_top_of_the_page(home, tmp_path):
    config, port, observer = home
    environment = with_modules(tmp_path, matplotlib="raise ImportError('damaged install')")
    with daemon_process(config, driven_daemon.COMMAND, env=environment):
        observer.latest("health", lambda health: "chart could not" in str(health["problems"]))

        wait_for(lambda: b"A problem:</b> The chart could not" in fetch(port).body, "the problem")


def test_without_the_extra_there_is_health_but_no_page_or_chart(home, tmp_path):
    config, port, observer = home
    hidden = "import sys; sys.modules.update(jinja2=None, matplotlib=None)"
    environment = with_modules(tmp_path, sitecustomize=hidden)
    with daemon_process(config, driven_daemon.COMMAND, env=environment):
        health = observer.latest("health", lambda health: health["model"])
        page = fetch(port)

        assert (page.status, fetch(port, "/health").status) == (501, 200)
    assert b"`report` extra" in page.body
    assert "`report` extra" in str(health["notes"])
    assert charts(observer) == []


def test_run_stops_at_once_on_an_unusable_token_file(tmp_path, mosquitto):
    config = write_config(tmp_path, mosquitto.port, web={"port": free_port(), "token_file": "no"})

    done = subprocess.run([*COMMAND, "run", "-c", config], capture_output=True, text=True)

    assert done.returncode == 1
    assert "web.token_file: cannot read" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_page_is_rendered_once_for_all_and_kept_until_outdated(tmp_path):
    config = write_config(tmp_path, free_port())
    import_simulated(config, date(2026, 6, 10), 2)
    clock = DrivenClock(START_S)
    page = Page(load_config(config), clock)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: page.reply(), range(4)))
    clock.advance_to(START_S + 600)
    replies.append(page.reply())
    page.outdate()
    fresh = page.reply()

    assert all(reply.body is replies[0].body for reply in replies)
    assert (replies[0].status, fresh.status) == (200, 200)
    assert b"00:10</p>" in gzip.decompress(fresh.body)
