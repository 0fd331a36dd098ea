"""`dayshape add-on`: what the Home Assistant add-on runs. It sets itself up, then is the daemon."""

import hashlib
import logging
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Final, NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import click
import msgspec

from dayshape.config.loading import load_config
from dayshape.config.schema import Config, HomeAssistant, Web
from dayshape.daemon.clock import Clock
from dayshape.daemon.service import Daemon, Notifier
from dayshape.daemon.web_server import Reply, Server, plain
from dayshape.errors import UserError
from dayshape.home_assistant.client import connected
from dayshape.home_assistant.dashboard import read_preferences
from dayshape.records.readings import HOUR_S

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


class _Answer(msgspec.Struct):
    data: _Broker


class _Failure(NamedTuple):
    digest: str  # of what the set-up was made from
    retry_s: float
    reason: str


@click.command()
@click.option("--data", type=click.Path(path_type=Path), default="/data", show_default=True)
@click.option("--supervisor", default="http://supervisor", show_default=True, metavar="URL")
@click.option(
    "--ingress-peer",
    default="172.30.32.2",
    show_default=True,
    help="The only address that is shown the page.",
)
@click.option("--listen", default="0.0.0.0", show_default=True, help="Where the page is served.")
@click.option("--port", type=click.IntRange(1, 65535), default=8099, show_default=True)
@click.option(
    "--look-every",
    type=click.FloatRange(0.1),
    default=300,  # each look costs lines in the Supervisor's log
    show_default=True,
    help="Seconds between looks for changes to the Energy dashboard and the broker.",
)
@click.option("--user", help="Give the data to this user, and carry on as that user.")
def command(
    data: Path,
    supervisor: str,
    ingress_peer: str,
    listen: str,
    port: int,
    look_every: float,
    user: str | None,
) -> None:
    """Run as a Home Assistant add-on. The Supervisor starts this; nobody else needs to."""
    # Taken out of the environment, which every child would inherit.
    if not (token := os.environ.pop("SUPERVISOR_TOKEN", "")):
        raise UserError("SUPERVISOR_TOKEN is not set. Outside an add-on, use `dayshape run`.")
    os.environ.pop("HASSIO_TOKEN", None)
    try:
        options = msgspec.json.decode((data / "options.json").read_bytes(), type=Options)
    except msgspec.DecodeError as error:
        raise UserError(f"The add-on's options cannot be read: {error}.") from None
    if user:
        _become(user, data)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.getLogger("dayshape").setLevel(logging.INFO)
    web = Web(host=listen, port=port, trusted_proxy=ingress_peer)
    AddOn(data, options, supervisor.rstrip("/"), token, web, look_every).run()


def _become(user: str, data: Path) -> None:
    account = pwd.getpwnam(user)
    for path in (data, *data.rglob("*")):
        if path.name != "options.json":
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


class AddOn:
    def __init__(
        self, data: Path, options: Options, supervisor: str, token: str, web: Web, look_s: float
    ) -> None:
        self._options, self._supervisor, self._token = options, supervisor, token
        self._web, self._look_s = web, look_s
        self._config_path, self._done_path = data / "dayshape.yaml", data / "set-up-from"
        # Outside /data, so that no backup holds them.
        self._secrets = Path(tempfile.gettempdir()) / "dayshape"
        self._secrets.mkdir(mode=0o700, exist_ok=True)
        self._link = HomeAssistant(
            url=f"ws{supervisor.removeprefix('http')}/core/websocket",
            token_file=self._secret("token", token),
        )
        self._status = "Starting."
        self._failure: _Failure | None = None
        self._daemon: Daemon | None = None
        self._is_stopping = False

    def run(self) -> None:
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, self._stop)
        while not self._is_stopping:
            with self._status_page():
                config = self._wait_for_config()
            has_ended = threading.Event()
            config = msgspec.structs.replace(config, web=self._web)
            daemon = self._daemon = Daemon(config, Clock(), more_problems=self._problems)
            threading.Thread(target=self._watch, args=(daemon, has_ended), daemon=True).start()
            try:
                daemon.run()
            finally:
                has_ended.set()
                self._daemon = None

    def _problems(self) -> list[str]:
        """An option that was not taken up must show on the page, since nobody reads the log."""
        failure = self._failure
        return [f"The add-on keeps its earlier set-up. {failure.reason}"] if failure else []

    def _stop(self, *_: object) -> None:
        self._is_stopping = True
        if self._daemon is None:
            sys.exit(0)  # `init` writes in transactions, and starts afresh next time
        self._daemon.stop()

    @contextmanager
    def _status_page(self) -> Iterator[None]:
        """Until the daemon runs, the sidebar says what is being done or is missing."""

        def status(*_: object) -> Reply:
            return plain(HTTPStatus.OK, self._status, {"Refresh": "5"})

        server, is_over = Server(self._web, {"/": status}), threading.Event()

        def beat(notifier: Notifier) -> None:
            while not is_over.wait(1):
                notifier.ping_watchdog()

        threading.Thread(target=beat, args=(Notifier(Clock()),), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            server.stop()

    def _wait_for_config(self) -> Config:
        """An earlier config serves on while a new one cannot be made, unless it cannot start."""
        while True:
            try:
                if plan := self._changed_plan():
                    self._init(*plan)
            except UserError as error:
                self._say(str(error))
            with suppress(UserError):
                config = load_config(self._config_path)
                password_file = config.mqtt and config.mqtt.password_file
                if not password_file or password_file.exists():
                    return config
            time.sleep(min(_RETRY_S, self._look_s))

    def _watch(self, daemon: Daemon, has_ended: threading.Event) -> None:
        while not has_ended.wait(self._look_s):
            with suppress(UserError):  # the daemon reports a lost broker or Home Assistant
                if self._changed_plan():
                    log.info("The Energy dashboard or the broker has changed.")
                    daemon.stop()
                    return

    def _changed_plan(self) -> tuple[list[str], str] | None:
        """Return the flags for `init` and a digest of all that it reads, if that is news."""
        broker, options = self._broker(), self._options
        flags = [f"--host={broker.host}", *(["--tls"] if broker.ssl else [])]
        flags += [f"--port={broker.port}"] if broker.port else []
        flags += [f"--username={broker.username}"] if broker.username else []
        if broker.password:
            flags.append(f"--password-file={self._secret('password', broker.password)}")
        flags += [f"--part={one}" for one in options.parts]
        flags += [f"--exclude={one}" for one in options.exclusions]
        flags.append("--weather-service" if options.weather_service else "--no-weather-service")
        with connected(self._link) as client:
            known, preferences = client.ask("get_config"), read_preferences(client)
        home = [known.get(key) for key in _HOME_KEYS]
        read = msgspec.json.encode([flags, broker, home, preferences], order="sorted")
        digest = hashlib.sha256(read).hexdigest()
        is_done = self._config_path.exists() and self._done_path.exists()
        is_done = is_done and self._done_path.read_text() == digest
        if self._failure and self._failure.digest != digest:
            self._failure = None
        is_resting = self._failure and time.monotonic() < self._failure.retry_s
        return None if is_done or is_resting else (flags, digest)

    def _init(self, flags: list[str], digest: str) -> None:
        """It runs as a child, so that the daemon's process never loads numpy."""
        self._say("Reading the Energy dashboard and its statistics. This can take some minutes.")
        link = [f"--home-assistant={self._link.url}", f"--token-file={self._link.token_file}"]
        init = ["init", f"--config={self._config_path}", "--force", "--yes", *link, *flags]
        done = subprocess.run(
            [sys.executable, "-P", "-m", "dayshape", *init], stderr=subprocess.PIPE, text=True
        )
        if done.returncode:
            # A retry stops a running daemon, so one that has a config is left in peace for longer.
            pause_s = HOUR_S if self._config_path.exists() else self._look_s
            said = done.stderr.strip().rpartition("Error: ")[2][-1000:]
            reason = said or f"The set-up ended with {done.returncode}."
            self._failure = _Failure(digest, time.monotonic() + pause_s, reason)
            raise UserError(reason)
        self._failure = None
        self._done_path.write_text(digest)

    def _broker(self) -> _Broker:
        given = self._options
        if given.mqtt_host:
            login = given.mqtt_username, given.mqtt_password
            return _Broker(given.mqtt_host, given.mqtt_port, *login, ssl=given.mqtt_tls)
        request = Request(f"{self._supervisor}/services/mqtt")
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=_RETRY_S) as answer:
                return msgspec.json.decode(answer.read(_MOST_ANSWER_BYTES), type=_Answer).data
        except (HTTPError, msgspec.DecodeError):
            raise UserError(_NO_BROKER) from None
        except (OSError, HTTPException) as error:
            raise UserError(f"The Supervisor cannot be reached: {error}.") from None

    def _secret(self, name: str, text: str) -> Path:
        path = self._secrets / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        return path

    def _say(self, status: str) -> None:
        if status != self._status:
            self._status = status
            log.info("%s", status)
