import logging
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from dayshape.broker import MAX_PACKET_BYTES, Connection, connect
from dayshape.config.schema import Mqtt, Tls
from dayshape.demo.stage import embedded_broker
from dayshape.errors import UserError
from dayshape.publishing.topics import Message
from tests.support.mosquitto import (
    Mosquitto,
    Observer,
    free_port,
    require,
    require_mosquitto,
    wait_for,
)

PASSWORD = "correct horse"


def local(port, **settings):
    return Mqtt(host="127.0.0.1", port=port, **settings)


@contextmanager
def subscriber(mqtt, **options):
    heard = []
    connection = Connection(
        mqtt, ["meter"], lambda _t, payload, _r: heard.append(payload), **options
    )
    connection.start()
    try:
        yield connection, heard
    finally:
        connection.stop()


def say(port, *payloads):
    with Observer(port) as sender:
        sender.publish_all(("meter", payload) for payload in payloads)


def assert_hears(port, connection, heard):
    wait_for(connection.ready.is_set)
    heard.clear()
    say(port, b"42")
    wait_for(lambda: b"42" in heard)


def test_a_broker_without_mqtt_5_gets_3_1_1(caplog):
    caplog.set_level(logging.INFO, "dayshape")
    with embedded_broker() as port, subscriber(local(port)) as (connection, heard):
        assert_hears(port, connection, heard)
    assert "with MQTT 3.1.1" in caplog.text


def test_a_broker_that_is_absent_and_then_restarts_is_resubscribed(mosquitto, caplog):
    caplog.set_level(logging.INFO, "dayshape")
    mosquitto.stop()
    with subscriber(local(mosquitto.port)) as (connection, heard):
        assert "refused" in wait_for(lambda: connection.problem)
        mosquitto.start()
        assert_hears(mosquitto.port, connection, heard)
        mosquitto.stop()
        wait_for(lambda: connection.problem)
        mosquitto.start()
        assert_hears(mosquitto.port, connection, heard)
        assert connection.problem is None
    assert caplog.text.count("with MQTT 5") == 2


def test_a_frozen_broker_is_noticed_and_rejoined(mosquitto):
    with subscriber(local(mosquitto.port)) as (connection, heard):
        wait_for(connection.ready.is_set)
        mosquitto.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: connection.problem, timeout_s=90)
        mosquitto.process.send_signal(signal.SIGCONT)
        assert_hears(mosquitto.port, connection, heard)


def test_a_session_receives_what_was_sent_while_it_was_away(mosquitto):
    with subscriber(local(mosquitto.port), session_id="kept") as (connection, _):
        wait_for(connection.ready.is_set)
    say(mosquitto.port, b"1", b"2")
    with subscriber(local(mosquitto.port), session_id="kept") as (_, heard):
        wait_for(lambda: heard == [b"1", b"2"])


@pytest.mark.parametrize("mqtt5", [True, False])
def test_a_huge_message_is_never_held_and_the_next_one_arrives(mosquitto, mqtt5):
    with subscriber(local(mosquitto.port, mqtt5=mqtt5), session_id="kept") as (connection, heard):
        wait_for(connection.ready.is_set)
        say(mosquitto.port, bytes(30_000_000), b"next")
        wait_for(lambda: b"next" in heard)
    assert len(heard) == (1 if mqtt5 else 2)
    assert len(heard[0]) < 1.1 * MAX_PACKET_BYTES


def test_a_handler_that_raises_does_not_end_the_connection(mosquitto):
    heard = []
    connection = connect(local(mosquitto.port), ["meter"], lambda _t, p, _r: heard.append(int(p)))
    say(mosquitto.port, b"not a number", b"7")
    wait_for(lambda: heard == [7])
    connection.stop()


def test_a_delivery_is_confirmed_or_says_why_not(tmp_path):
    require_mosquitto()
    (rules := tmp_path / "acl").write_text("topic readwrite open\n")
    with Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {rules}") as broker:
        connection = connect(local(broker.port), [], print)
        connection.deliver(Message("open", b"1"))
        with pytest.raises(UserError, match=r"refused closed.*access rules"):
            connection.deliver(Message("closed", b"1"))
    with pytest.raises(UserError, match="did not confirm open"):
        connection.deliver(Message("open", b"1"), timeout_s=0.1)
    connection.stop()


def test_a_wrong_password_is_named_but_not_shown(tmp_path):
    require_mosquitto()
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "gateway", PASSWORD], check=True)
    with Mosquitto(tmp_path, f"password_file {users}") as broker:
        mqtt = local(broker.port, username="gateway", password_file=secret)
        secret.write_text("wrong pony")
        with pytest.raises(UserError, match="password") as refusal:
            connect(mqtt, ["meter"], print)
        assert "pony" not in str(refusal.value)

        secret.write_text(f"{PASSWORD}\r\n")
        connect(mqtt, ["meter"], print).stop()


def test_tls_needs_a_trusted_certificate(tmp_path):
    require_mosquitto()
    require(shutil.which("openssl"), "openssl")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=broker"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    settings = f"allow_anonymous true\ncertfile {tmp_path}/cert\nkeyfile {tmp_path}/key"
    with Mosquitto(tmp_path, settings) as broker:
        with pytest.raises(UserError, match="certificate is not trusted"):
            connect(local(broker.port, tls=True), ["meter"], print)
        with pytest.raises(UserError, match=r"mqtt\.tls"):
            connect(local(broker.port), ["meter"], print)
        connect(local(broker.port, tls=Tls(ca_file=tmp_path / "cert")), ["meter"], print).stop()


def test_a_missing_secret_is_reported_before_connecting(tmp_path):
    with pytest.raises(UserError, match=r"mqtt\.password_file: cannot read"):
        Connection(local(free_port(), username="a", password_file=tmp_path / "none"), [], print)
