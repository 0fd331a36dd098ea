"""A private Mosquitto on a free loopback port, and a client that records what it hears."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

BINARY = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def require(present, what):
    """Skip where a real part is missing, except in CI, which installs them all."""
    if not present:
        (pytest.fail if "DAYSHAPE_NO_SKIPS" in os.environ else pytest.skip)(
            f"{what} is not installed"
        )


def require_mosquitto():
    require(BINARY, "Mosquitto")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what="a condition", timeout_s=60):
    """Return the first true value of `condition()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self._config = folder / "mosquitto.conf"
        # Started by root, Mosquitto would otherwise become a user that cannot read the folder.
        user = "user root" if os.geteuid() == 0 else ""
        self._config.write_text(
            f"{user}\nlog_dest none\nset_tcp_nodelay true\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def start(self):
        self.process = subprocess.Popen([BINARY, "-c", self._config])
        wait_for(lambda: is_listening(self.port), "Mosquitto to listen")

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Observer:
    """Publishes, and keeps every message on `topic` in `messages` as (topic, payload)."""

    def __init__(self, port, topic="dayshape/#"):
        self.messages = []
        subscribed = []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.on_message = lambda _c, _d, got: self.messages.append((got.topic, got.payload))
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        wait_for(lambda: subscribed, "the subscription")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def publish(self, topic, payload, retain=False):
        self.publish_all([(topic, payload)], retain)

    def publish_all(self, messages, retain=False):
        """Publish (topic, payload) pairs, dictionaries as JSON, and wait for the broker."""
        for topic, payload in messages:
            content = json.dumps(payload) if isinstance(payload, dict) else payload
            sent = self.client.publish(topic, content, qos=1, retain=retain)
        sent.wait_for_publish(30)

    def payloads(self, ending):
        """Return the payloads of the topics that end so, objects decoded, oldest first."""
        return [
            json.loads(payload) if payload.startswith(b"{") else payload.decode(errors="replace")
            for topic, payload in list(self.messages)
            if f"/{topic}".endswith(f"/{ending}")
        ]

    def latest(self, ending, condition=lambda _payload: True, timeout_s=60):
        """Wait until the newest payload on a topic meets `condition`, and return it."""
        try:
            return wait_for(
                lambda: [last for last in self.payloads(ending)[-1:] if condition(last)],
                ending,
                timeout_s,
            )[0]
        except AssertionError as error:
            raise AssertionError(f"{error}; last: {self.payloads(ending)[-1:]}") from None
