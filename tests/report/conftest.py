import copy
import functools
import shutil
from datetime import date

import pytest
from playwright.sync_api import sync_playwright

from dayshape.analysis.model import current_model
from dayshape.report.page import Facts, render_facts
from dayshape.storage.history import read_history
from tests.support.mosquitto import require
from tests.support.report_homes import NOW, build_home, with_solar, without


def troubled(time, watts):
    """Lose 34 hours up to today's 13:00 and six on 20 October, and leave a heater on one night."""
    stamp = time.isoformat()
    if "2026-10-20T09" <= stamp < "2026-10-20T15" or "2026-10-23T03" <= stamp < "2026-10-24T13":
        return None
    if stamp >= "2026-10-24T14:30":
        return None
    return watts + 3000 * ("2026-10-14T01" <= stamp < "2026-10-14T05")


HOMES = {
    "one day": {"days": 1},
    "a few hours": {"days": 1, "edit": without("2026-10-23", "2026-10-23T19")},
    "today only": {"days": 1, "until": date(2026, 10, 25), "edit": without("2026-10-24T14", "3")},
    "no weather": {"days": 60, "weather": False, "training": {}},
    "net export": {"days": 60, "edit": with_solar, "training": {}},
    "paper": {"days": 60, "training": {"method": "paper"}},
    "one pattern": {"days": 40, "training": {"pattern_count": 1}},
    "large": {"days": 90, "edit": lambda _, w: 8 * w, "training": {"pattern_count": 20}},
    "nearly zero": {"days": 10, "edit": lambda time, _: 2 + time.minute % 2},
    "ended": {"days": 45, "until": date(2019, 3, 1), "training": {}},
    "troubled": {"days": 60, "until": date(2026, 10, 25), "edit": troubled, "training": {}},
    "stopped": {"days": 20, "edit": without("2026-10-23T03", "3")},
    "three years": {
        "days": 1096,
        "edit": without("2026-08-03T10:00", "2026-08-06T10:00"),
        "training": {},
    },
}


def pytest_generate_tests(metafunc):
    if "any_home" in metafunc.fixturenames:
        metafunc.parametrize("any_home", HOMES)


@pytest.fixture(scope="session")
def config_of(tmp_path_factory):
    return functools.cache(lambda name: build_home(tmp_path_factory.mktemp("home"), **HOMES[name]))


@pytest.fixture(scope="session")
def facts_of(config_of):
    """Return a home's facts, as a copy that a test may edit."""

    @functools.cache
    def gathered(name):
        config = config_of(name)
        with read_history(config.state_dir) as history:
            return Facts(history, config.home, current_model(config.state_dir), NOW)

    return lambda name: copy.deepcopy(gathered(name))


@pytest.fixture(scope="session")
def html_of(facts_of):
    return functools.cache(lambda name: render_facts(facts_of(name)))


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Open HTML from a file. The test fails if it logs an error or asks for anything else."""
    file, complaints = tmp_path / "page.html", []
    page = browser.new_page(has_touch=True)
    page.on("request", lambda got: got.url == file.as_uri() or complaints.append(got.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert complaints == []
