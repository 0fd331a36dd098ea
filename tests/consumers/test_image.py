"""The built container and add-on, run with buildah's chroot isolation: `make test-image`.

They share this machine's loopback with real Home Assistant, real Mosquitto and a stand-in for the
Supervisor. With no Docker engine, the tests run the image's health check themselves.
"""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.consumers.running_hass import ServingHass
from tests.support.daemon import stored_wh
from tests.support.home_assistant import (
    SUPERVISOR_TOKEN,
    Ingress,
    SimulatedCounters,
    StandInSupervisor,
    last_midnight_s,
)
from tests.support.mosquitto import Mosquitto, free_port, wait_for
from tests.support.web import fetch

pytestmark = pytest.mark.timeout(1200)
USER_ID, PASSWORD = 10001, "the-brokers-secret"
BUILDAH = os.environ | {"BUILDAH_ISOLATION": "chroot", "STORAGE_DRIVER": "vfs"}


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], env=BUILDAH, text=True)


class Container:
    def __init__(self, image, folder):
        self.data, self._memory, self.log = folder / "data", folder / "shm", folder / "log"
        self.data.mkdir()
        self._memory.mkdir()
        self._memory.chmod(0o1777)
        self._image = image
        self._settings = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]

    def __enter__(self):
        self._name = buildah("from", "--pull-never", self._image).strip()
        return self

    def __exit__(self, *_):
        buildah("rm", self._name)

    def command(self, *words, options=()):
        volumes = [f"--volume={self.data}:/data", f"--volume={self._memory}:/dev/shm"]
        return ["buildah", "run", *volumes, *options, self._name, "--", *words]

    def run(self, *arguments):
        subprocess.run(self.command("dayshape", *arguments), env=BUILDAH, check=True)

    def is_healthy(self):
        _, check = self._settings["Healthcheck"]["Test"]
        done = subprocess.run(self.command("sh", "-c", check), env=BUILDAH, capture_output=True)
        return done.returncode == 0

    @contextmanager
    def started(self, *arguments, options=()):
        """Run the image's own command and yield its process. Then stop it as an engine does."""
        words = [*self._settings["Entrypoint"], *self._settings["Cmd"], *arguments]
        with self.log.open("a") as log:
            command = self.command(*words, options=options)
            runner = psutil.Popen(command, env=BUILDAH, stdout=log, stderr=log)
        (main,) = wait_for(
            lambda: [one for one in runner.children(recursive=True) if one.name() == "dayshape"]
        )
        try:
            yield main
        finally:
            main.terminate()
            code = runner.wait(30)
            print(self.log.read_text())
        assert code == 0
        assert self.log.read_text().rstrip().endswith("Stopped with everything saved.")


@pytest.fixture
def ha(mosquitto, tmp_path):
    with ServingHass(tmp_path / "hass", mosquitto.port) as ha:
        yield ha


def test_the_container_runs_without_root_and_keeps_its_state_in_the_volume(ha, mosquitto, tmp_path):
    ha.live_in(counters := SimulatedCounters(last_midnight_s(), 20))
    with Container("localhost/dayshape", tmp_path) as container:
        os.chown(container.data, USER_ID, USER_ID)  # as a new volume takes from the image
        (container.data / "token").write_text(ha.token)
        link = [f"--home-assistant={ha.url}", "--token-file=token", f"--port={mosquitto.port}"]
        container.run("init", *link, "--exclude=car")
        assert not container.is_healthy()

        with container.started() as main:
            ha.wait("sensor.dayshape_home_tomorrow_energy")
            assert set(main.uids()) == {USER_ID}
            assert container.is_healthy()

    span = counters.span_s
    stored = stored_wh(container.data / "dayshape.yaml", *span)
    assert stored == pytest.approx(counters.true_wh(*span), rel=1e-3)


def test_the_add_on_needs_no_option_and_shows_its_page_through_ingress(ha, tmp_path):
    ha.live_in(SimulatedCounters(last_midnight_s(), 60))
    users = tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "addons", PASSWORD], check=True)
    port, login = free_port(), {"username": "addons", "password": PASSWORD}
    # Home Assistant's own broker takes anyone, so this one shows that the password is passed on.
    with (
        Mosquitto(tmp_path, f"password_file {users}") as broker,
        StandInSupervisor(
            ha.api_port, ha.token, {"host": "127.0.0.1", "port": broker.port, **login}
        ) as supervisor,
        Ingress(port, "127.0.0.2") as ingress,
        Container("localhost/dayshape-add-on", tmp_path) as add_on,
        sync_playwright() as playwright,
    ):
        options = add_on.data / "options.json"
        options.write_text('{"parts": [], "exclusions": [], "weather_service": false}')
        options.chmod(0o600)
        flags = [f"--supervisor={supervisor.url}", "--ingress-peer=127.0.0.2"]
        flags += ["--listen=127.0.0.1", f"--port={port}"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", errors.append)

        with add_on.started(*flags, options=[f"--env=SUPERVISOR_TOKEN={SUPERVISOR_TOKEN}"]) as main:
            wait_for(lambda: "Serving" in add_on.log.read_text(), "the daemon", 600)
            page.goto(ingress.url, timeout=120_000)
            frame = page.frame_locator("iframe")
            expect(frame.locator("svg").first).to_be_visible(timeout=300_000)
            expect(frame.locator("body")).to_contain_text("Tomorrow")
            page.screenshot(path=tmp_path / "sidebar.png")
            health = wait_for(lambda: fetch(ingress.server_port, f"{ingress.PREFIX}/health").body)
            assert json.loads(health)["problems"] == []
            assert fetch(port).status == 403
            assert set(main.uids()) == {USER_ID}
            assert add_on.is_healthy()
            print(f"The add-on holds {main.memory_info().rss / 2**20:.1f} MiB.")

    assert (errors, ingress.strays) == ([], [])
    kept = [add_on.log, *(file for file in add_on.data.rglob("*") if file.is_file())]
    for secret in (SUPERVISOR_TOKEN, PASSWORD):
        assert not any(secret.encode() in file.read_bytes() for file in kept)
