"""`dayshape run`"""

import inspect
import logging
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import click

from dayshape.cli.options import config_option
from dayshape.config.schema import Config


@click.command()
@config_option
def command(config: Config) -> None:
    """Run the daemon. SIGTERM or Ctrl-C stops it with everything saved."""
    prepare_process(needs_tls=bool((config.mqtt and config.mqtt.tls) or config.home_assistant.url))
    from dayshape.daemon.clock import Clock
    from dayshape.daemon.service import Daemon

    daemon = Daemon(config, Clock())
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: daemon.stop())
    # A closed terminal would otherwise kill it unsaved. Under nohup it carries on.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: daemon.stop())
    daemon.run()


def prepare_process(*, needs_tls: bool) -> None:
    """Call this before the daemon is imported."""
    _import_lightly(needs_tls=needs_tls)
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "  # the journal adds its own
    logging.basicConfig(format=f"{stamp}%(levelname)s %(message)s", force=True)
    logging.getLogger("dayshape").setLevel(logging.INFO)


def _import_lightly(*, needs_tls: bool) -> None:
    """Save 7 MiB. paho and APScheduler load OpenSSL, asyncio and process pools just in case.

    While they are imported, each of those is replaced by the few names that they look up in it.
    Should a later release look for more, it is imported again in full where it is first needed.
    """
    modules: dict[str, Any] = sys.modules
    stand_ins = {
        "asyncio": SimpleNamespace(iscoroutinefunction=inspect.iscoroutinefunction),
        "apscheduler.executors.pool": SimpleNamespace(ThreadPoolExecutor=None),
    }
    # Some builds of Python have no SHA-256 but OpenSSL's.
    if not needs_tls and (find_spec("_sha2") or find_spec("_sha256")):
        stand_ins["ssl"] = SimpleNamespace(SSLWantReadError=(), SSLWantWriteError=())
        modules.update({name: None for name in ("_ssl", "_hashlib") if name not in modules})
    absent = stand_ins.keys() - modules.keys()
    modules.update({name: stand_ins[name] for name in absent})
    with suppress(ImportError, AttributeError):
        import_module("paho.mqtt.client")
        import_module("apscheduler.schedulers.base")
    for name in absent:
        del modules[name]
