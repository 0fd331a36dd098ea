"""`dayshape run`"""

import logging
import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import click

from dayshape.cli.options import config_option
from dayshape.config.schema import Config


@click.command()
@config_option
def command(config: Config) -> None:
    """Run the daemon. SIGTERM or Ctrl-C stops it with everything saved."""
    if not ((config.mqtt and config.mqtt.tls) or config.home_assistant.url):
        _do_without_openssl()
    from dayshape.daemon.clock import Clock
    from dayshape.daemon.service import Daemon

    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "  # the journal adds its own
    logging.basicConfig(format=f"{stamp}%(levelname)s %(message)s", force=True)
    logging.getLogger("dayshape").setLevel(logging.INFO)
    daemon = Daemon(config, Clock())
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: daemon.stop())
    # A closed terminal would otherwise kill it unsaved. Under nohup it carries on.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: daemon.stop())
    daemon.run()


def _do_without_openssl() -> None:
    """Save 4.5 MiB: libraries import it only in case they need it."""
    if not (find_spec("_sha2") or find_spec("_sha256")):
        return  # this build of Python has no SHA-256 of its own
    for module in ("_ssl", "_hashlib"):
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    # paho allows for its absence, but for naming these two in `except` clauses.
    paho = vars(import_module("paho.mqtt.client"))
    paho["ssl"] = paho["ssl"] or SimpleNamespace(SSLWantReadError=(), SSLWantWriteError=())
