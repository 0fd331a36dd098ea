"""The Home Assistant add-on: `init`, then the daemon, and both again whenever their input changes.

`init` runs as a child, so that the daemon's process never loads numpy.
"""

import hashlib
import logging
import os
import pwd
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Final
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import msgspec

from dayshape.config.loading import load_config
from dayshape.config.schema import Config, HomeAssistant, Web
from dayshape.daemon.clock import Clock
from dayshape.daemon.jobs import SET_UP, Job
from dayshape.daemon.service import Daemon, Notifier
from dayshape.daemon.web_server import Server, plain
from dayshape.errors import UserError
from dayshape.home_assistant.client import Json, connected
from dayshape.setup.dashboard import read_preferences

log = logging.getLogger(__name__)

_RETRY_S: Final = 10.0
_MOST_ANSWER_BYTES: Final = 64 * 1024
_HOME_KEYS: Final = ("time_zone", "country", "latitude", "longitude", "currency")
_NO_BROKER: Final = (
    "No MQTT broker was found. Install and start the Mosquitto broker add-on, and accept the MQTT "
    "integration that Home Assistant then offers. For a broker elsewhere, set mqtt_host in this "
    "add-on's options."
)


class Options(msgspec.Struct):
    parts: list[str] = []
    exclusions: list[str] = []
    weather_service: bool = False
    mqtt_host: str | None = None
    mqtt_port: int | None = None
    mqtt_username: str | None = None
    mqtt_password: str | None = None
    mqtt_tls: bool = False


class _Broker(msgspec.Struct):
    host: str
    port: int | None = None
    username: str | None = None
    password: str | None = None
    ssl: bool = False


class _StatusPage(Server):
    """Until the daemon runs, the sidebar says what is being done or is missing."""

    def __init__(self, web: Web) -> None:
        self._status, self._notifier = "Starting.", Notifier(Clock())
        super().__init__(web, {"/": lambda _: plain(HTTPStatus.OK, self._status, {"Refresh": "5"})})

    def say(self, status: str) -> None:
        if status != self._status:
            self._status = status
            log.info("%s", status)

    def service_actions(self) -> None:
        self._notifier.ping_watchdog()  # waiting for the user is no ill health


class AddOn:
    def __init__(self, data: Path, supervisor: str, look_s: float, user: str | None) -> None:
        # Taken out of the environment, which every child would inherit.
        self._token = os.environ.pop("SUPERVISOR_TOKEN", "")
        os.environ.pop("HASSIO_TOKEN", None)
        if not self._token:
            raise UserError("SUPERVISOR_TOKEN is not set. Outside an add-on, use `dayshape run`.")
        try:
            self._options = msgspec.json.decode((data / "options.json").read_bytes(), type=Options)
        except msgspec.DecodeError as error:
            raise UserError(f"The add-on's options cannot be read: {error}.") from None
        if user:
            _become(user, data)
        self._supervisor, self._look_s = supervisor.rstrip("/"), look_s
        self._config_path, self._digest_path = data / "dayshape.yaml", data / "set-up-from"
        url = f"ws{self._supervisor.removeprefix('http')}/core/websocket"
        self._link = HomeAssistant(url=url, token_file=_secret_file("token", self._token))
        self._job, self._digest = Job(SET_UP, Clock()), ""  # `init`, and what it last ran on
        with suppress(UserError, OSError):  # a config that is missing or damaged is made again
            load_config(self._config_path)
            self._digest = self._digest_path.read_text()
        self._daemon: Daemon | None = None
        self._is_stopping = False

    def run(self, web: Web) -> None:
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, self._stop)
        threading.Thread(target=self._watch, daemon=True).start()
        while not self._is_stopping:
            page = _StatusPage(web)
            while not (config := self._set_up(page)):
                time.sleep(min(_RETRY_S, self._look_s))
            page.stop()
            config = msgspec.structs.replace(config, web=web)
            self._daemon = Daemon(config, Clock(), more_problems=self._problems)
            self._daemon.run()
            self._daemon = None

    def _stop(self, *_: object) -> None:
        self._is_stopping = True
        if self._daemon is None:
            self._job.stop()
            sys.exit(0)  # `init` writes in transactions, and starts afresh next time
        self._daemon.stop()

    def _watch(self) -> None:
        while True:
            time.sleep(self._look_s)
            with suppress(UserError):  # the daemon reports a lost broker or Home Assistant
                if (daemon := self._daemon) and self._new_input():
                    log.info("The Energy dashboard or the broker has changed.")
                    daemon.stop()

    def _problems(self) -> list[str]:
        """An option that was not taken up must show on the page, since nobody reads the log."""
        return [problem] if (problem := self._job.problem) else []

    def _set_up(self, page: _StatusPage) -> Config | None:
        """An earlier config serves on while a new one cannot be made, unless it cannot start."""
        try:
            if news := self._new_input():
                page.say("Reading the Energy dashboard and its statistics. This can take minutes.")
                self._init(*news)
        except UserError as error:
            page.say(str(error))
        with suppress(UserError):
            config = load_config(self._config_path)
            password_file = config.mqtt and config.mqtt.password_file
            if not password_file or password_file.exists():
                return config
        return None

    def _new_input(self) -> tuple[list[str], str] | None:
        """Return the flags for `init` and a digest of all that it reads, if it is due to run."""
        broker = self._broker()
        flags = self._flags(broker)
        with connected(self._link) as client:
            known, preferences = client.ask("get_config"), read_preferences(client)
        read = [flags, broker, [known.get(key) for key in _HOME_KEYS], preferences]
        digest = hashlib.sha256(msgspec.json.encode(read, order="sorted")).hexdigest()
        return (flags, digest) if digest != self._digest or self._job.is_due else None

    def _flags(self, broker: _Broker) -> list[str]:
        options, password = self._options, broker.password
        given = [
            ("home-assistant", self._link.url),
            ("token-file", self._link.token_file),
            *((key, getattr(broker, key)) for key in ("host", "port", "username")),
            ("password-file", password and _secret_file("password", password)),
            *(("part", device) for device in options.parts),
            *(("exclude", device) for device in options.exclusions),
        ]
        switches = {"--tls": broker.ssl, "--weather-service": options.weather_service}
        return [*(f"--{key}={one}" for key, one in given if one), *filter(switches.get, switches)]

    def _init(self, flags: list[str], digest: str) -> None:
        self._digest_path.unlink(missing_ok=True)  # even a run that fails may replace the config
        self._job.start(None, "init", f"--config={self._config_path}", "--force", "--yes", *flags)
        self._job.wait()
        self._digest = digest
        if (output := self._job.collect()) is None:
            raise UserError(self._job.problem)
        log.info("%s", output.decode(errors="replace"))
        self._digest_path.write_text(digest)

    def _broker(self) -> _Broker:
        given = self._options
        if given.mqtt_host:
            login = given.mqtt_username, given.mqtt_password
            return _Broker(given.mqtt_host, given.mqtt_port, *login, ssl=given.mqtt_tls)
        request = Request(f"{self._supervisor}/services/mqtt")
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=_RETRY_S) as answer:
                said = msgspec.json.decode(answer.read(_MOST_ANSWER_BYTES), type=Json)
            return msgspec.convert(said.get("data"), _Broker)
        except (HTTPError, msgspec.DecodeError):
            raise UserError(_NO_BROKER) from None
        except (OSError, HTTPException) as error:
            raise UserError(f"The Supervisor cannot be reached: {error}.") from None


def _become(user: str, data: Path) -> None:
    account = pwd.getpwnam(user)
    for path in (data, *data.rglob("*")):
        if path.name != "options.json":
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def _secret_file(name: str, text: str) -> Path:
    """It lies outside /data, so that no backup holds it. The daemon may be reading it."""
    path = Path(tempfile.gettempdir(), "dayshape", name)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path
