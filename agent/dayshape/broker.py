"""A connection that keeps itself up: MQTT 5, falling back to 3.1.1, resubscribing each time.

Each attempt gets a new client, so nothing stale is queued across an outage.
"""

import logging
import select
import socket
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Final

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from dayshape.config.schema import Mqtt, Tls
from dayshape.errors import UserError
from dayshape.publishing.topics import Message
from dayshape.storage.files import read_secret

if TYPE_CHECKING:
    from ssl import SSLContext

log = logging.getLogger(__name__)

# Just over the largest message that anything reads. paho holds three copies of it at once.
MAX_PACKET_BYTES: Final = 2_100_000
MAX_UNSENT_MESSAGES: Final = 2000
KEEPALIVE_S: Final = 20
SESSION_EXPIRY_S: Final = 7 * 86_400
MAX_RETRY_S: Final = 15
ANSWER_TIMEOUT_S: Final = 10
# Some 3.1.1 brokers meet MQTT 5 with silence, so the first try gives up sooner.
_PROBE_TIMEOUT_S: Final = 3
_READ_BYTES: Final = 65_536
_HUNG_UP: Final = "it closed the connection without answering; check mqtt.port and mqtt.tls"
_SILENCE: Final = "it does not answer"
_WRONG_VERSION: Final = "Unsupported protocol version"

OnMessage = Callable[[str, bytes, bool], None]  # topic, payload, retained


class _BoundedClient(Client):
    """Cuts a huge message short as it arrives, so that it is refused like any oversized one.

    MQTT 3.1.1 has no size limit, and nor has paho. One such message in a persistent session could
    exhaust memory at every start. These two private names are why paho's releases are pinned.
    """

    def _sock_recv(self, bufsize: int) -> bytes:
        if bufsize > _READ_BYTES:
            del self._in_packet["packet"][MAX_PACKET_BYTES:]
            bufsize = _READ_BYTES
        return super()._sock_recv(bufsize)


class Doorbell:
    """Wakes a loop from any thread. A socket, since a lock is unsafe in a signal handler."""

    def __init__(self) -> None:
        self._button, self._bell = socket.socketpair()
        self._button.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._button.send(b"!")

    def wait(self, timeout_s: float, *sockets: Any, writing: bool = False) -> bool:
        """Wait for a ring, or for a socket to be ready. Return whether one can be read."""
        watched = [self._bell, *sockets]
        readable = select.select(watched, sockets if writing else (), (), timeout_s)[0]
        if self._bell in readable:
            self._bell.recv(4096)
            readable.remove(self._bell)
        return bool(readable)

    def close(self) -> None:
        self._button.close()
        self._bell.close()


class Connection:
    """Callbacks run on the connection's own thread."""

    def __init__(
        self,
        mqtt: Mqtt,
        subscriptions: Sequence[str],
        on_message: OnMessage,
        *,
        session_id: str = "",  # with one, the broker queues for us while we are away
        will: Message | None = None,
        commands: Collection[str] = (),  # topics whose live messages keep their retain flag
        may_connect: Callable[[], bool] = lambda: True,  # before each attempt; False ends them
        on_link: Callable[[bool], None] = lambda _is_up: None,
        on_ready: Callable[[], None] = lambda: None,  # after every subscribe
    ) -> None:
        self._mqtt, self._port = mqtt, mqtt.port or (8883 if mqtt.tls else 1883)
        # Read now, so that a missing file is reported at the start.
        file, self._tls = mqtt.password_file, _tls_context(mqtt)
        self._password = read_secret(file, "mqtt.password_file") if file else None
        self._subscriptions, self._commands = list(dict.fromkeys(subscriptions)), commands
        self._session_id, self._will, self._may_connect = session_id, will, may_connect
        self._on_message, self._on_link, self._on_ready = on_message, on_link, on_ready
        self._had_mqtt5 = self._is_stopping = self.is_quiet = False
        self._client: Client | None = None
        self._refusal: str | None = None
        self._doorbell = Doorbell()
        self._thread = threading.Thread(target=self._keep_up, name="mqtt", daemon=True)
        self.start, self.is_alive = self._thread.start, self._thread.is_alive
        self.endpoint, self.ready = f"{mqtt.host}:{self._port}", threading.Event()
        self.problem: str | None = None
        self.refused_topics: list[str] = []

    def publish(self, message: Message, qos: int = 1) -> MQTTMessageInfo | None:
        """While the broker is away the message is dropped, and None returned."""
        client = self._client
        if client is None or not self.ready.is_set():
            return None
        sent = client.publish(message.topic, message.payload, qos, message.retain)
        self._doorbell.ring()
        return sent

    def deliver(self, message: Message, timeout_s: float = 30) -> None:
        """Return once the broker has the message. Nothing else may publish meanwhile."""
        answers = SimpleQueue[ReasonCode]()
        if is_ready := self.ready.wait(timeout_s):
            if client := self._client:
                # Only this callback hears that the broker's access rules refused a message.
                client.on_publish = lambda _client, _data, _id, code, _: answers.put(code)
            self.publish(message)
        try:
            answer = answers.get(is_ready, timeout_s)
        except Empty:
            raise UserError(
                f"Broker {self.endpoint} did not confirm {message.topic}. Check that it is up and "
                f"takes messages of {len(message.payload):,} bytes, then publish again."
            ) from None
        if answer.is_failure:
            raise UserError(
                f"Broker {self.endpoint} refused {message.topic}: {answer}. Check its access rules."
            )

    def stop(self, farewell: Message | None = None) -> None:
        """Disconnect. No message is handled after this returns."""
        if farewell and (sent := self.publish(farewell)):
            with suppress(RuntimeError, ValueError):
                sent.wait_for_publish(timeout=2)
        self._is_stopping = True
        self._doorbell.ring()
        self._thread.join(timeout=2)

    def _keep_up(self) -> None:
        retry_s = 0.5
        with closing(self._doorbell):
            # Asking takes a while, so a stop may come meanwhile.
            while not self._is_stopping and self._may_connect() and not self._is_stopping:
                problem = self._attempt_each_version()
                if self._is_stopping:
                    return
                if problem is None:
                    problem, retry_s = "the connection was lost", 0.5
                if problem != self.problem and not self.is_quiet:
                    log.warning("Broker %s: %s. Retrying.", self.endpoint, problem)
                self.problem = problem
                self._doorbell.wait(retry_s)
                retry_s = min(2 * retry_s, MAX_RETRY_S)

    def _attempt_each_version(self) -> str | None:
        if self._mqtt.mqtt5:
            problem = self._attempt(True, ANSWER_TIMEOUT_S if self._had_mqtt5 else _PROBE_TIMEOUT_S)
            self._had_mqtt5 |= problem is None
            is_frozen = problem == _SILENCE and self._had_mqtt5
            if (
                problem not in (_HUNG_UP, _SILENCE, _WRONG_VERSION)
                or is_frozen
                or self._is_stopping
            ):
                return problem
        return self._attempt(False, ANSWER_TIMEOUT_S)

    def _attempt(self, is_mqtt5: bool, timeout_s: int) -> str | None:
        """Connect and stay connected. Return why that failed, or None if it worked for a while."""
        self._refusal = _HUNG_UP
        try:
            client = self._client = self._open(is_mqtt5)
        except (OSError, UnicodeError) as error:
            if distrust := getattr(error, "verify_message", None):
                return f"its TLS certificate is not trusted ({distrust}); check mqtt.tls"
            if isinstance(error, OSError) and (reason := getattr(error, "reason", None)):
                return f"the TLS handshake failed ({reason}); check mqtt.tls and mqtt.port"
            return f"cannot connect ({error}); check mqtt.host and mqtt.port"
        try:
            self._serve(client, timeout_s)
            client.disconnect()
            client.loop_write()
        except Exception:
            log.exception("The connection to the broker failed.")
        if link := client.socket():
            link.close()
        self._client = None
        self.ready.clear()
        if self._refusal is None:
            self._on_link(False)
        return self._refusal

    def _open(self, is_mqtt5: bool) -> Client:
        is_guest = not self._session_id
        client = (Client if is_mqtt5 else _BoundedClient)(
            CallbackAPIVersion.VERSION2,
            self._session_id,
            clean_session=None if is_mqtt5 else is_guest,
            protocol=MQTTv5 if is_mqtt5 else MQTTv311,
            reconnect_on_failure=False,
        )
        client.max_queued_messages_set(MAX_UNSENT_MESSAGES)
        client.on_connect, client.on_subscribe = self._answered, self._subscribed
        client.on_message = self._received
        # With this set, a thread that publishes leaves the writing to the connection's own.
        client.on_socket_register_write = lambda *_: None
        client.username_pw_set(self._mqtt.username, self._password)
        if self._will:
            client.will_set(self._will.topic, self._will.payload, qos=1, retain=True)
        if self._tls:
            client.tls_set_context(self._tls)
        options: dict[str, Any] = {}
        if is_mqtt5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = 0 if is_guest else SESSION_EXPIRY_S
            # With the usual window of 20, a burst overflows the broker's queue and is dropped.
            properties.ReceiveMaximum = 65_535
            properties.MaximumPacketSize = MAX_PACKET_BYTES
            options = {"clean_start": is_guest, "properties": properties}
        client.connect(self._mqtt.host, self._port, KEEPALIVE_S, **options)
        return client

    def _serve(self, client: Client, timeout_s: int) -> None:
        """paho's own loop would wake itself, through a socket, to send each acknowledgement."""
        link, wait, silent_s = client.socket(), self._doorbell.wait, 0
        decrypted_bytes = getattr(link, "pending", int)  # under TLS, unseen by `select`
        # Each of paho's calls returns an error once the connection has ended, or is found dead.
        while not (self._is_stopping or client.loop_misc()):
            if decrypted_bytes() or wait(1, link, writing=client.want_write()):
                if client.loop_read():
                    return
            elif not client.want_write():
                silent_s += 1
            if self._refusal == _HUNG_UP and silent_s >= timeout_s:
                self._refusal = _SILENCE
                return
            if client.want_write() and client.loop_write():
                return

    def _answered(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
        if code.is_failure:
            self._refusal = str(code)
            if code in ("Not authorized", "Bad user name or password"):
                self._refusal += ": check mqtt.username and the password in mqtt.password_file"
            return
        self._refusal = None
        self._on_link(True)
        if not self._subscriptions:
            self._subscribed(client, None, 0, [], None)
        elif client.protocol == MQTTv5:
            client.subscribe(
                [
                    (topic, SubscribeOptions(qos=1, retainAsPublished=topic in self._commands))
                    for topic in self._subscriptions
                ]
            )
        else:
            client.subscribe([(topic, 1) for topic in self._subscriptions])

    def _subscribed(
        self, client: Client, _data: Any, _id: int, codes: list[ReasonCode], _: Any
    ) -> None:
        answers = zip(self._subscriptions, codes, strict=False)
        self.refused_topics = [topic for topic, code in answers if code.is_failure]
        version = "5" if client.protocol == MQTTv5 else "3.1.1"
        name = self._session_id or "a guest"
        if not self.is_quiet:
            log.info("Connected to %s with MQTT %s, as %s.", self.endpoint, version, name)
        self.problem = None
        self.ready.set()
        self._on_ready()

    def _received(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        try:
            self._on_message(message.topic, bytes(message.payload), message.retain)
        except Exception:
            # Unacknowledged, the message would come back after every reconnect.
            log.exception("A message could not be handled.")


class Outbox:
    """Remembers the latest of each retained topic, for a broker that comes back empty."""

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.retained: dict[str, Message] = {}

    def publish(self, message: Message) -> None:
        if message.retain:
            self.retained[message.topic] = message
        if self.connection:
            self.connection.publish(message)

    def publish_if_changed(self, message: Message) -> None:
        """Automations fire on every message, so an unchanged one is not sent again."""
        if self.retained.get(message.topic) != message:
            self.publish(message)

    def republish(self) -> None:
        for message in list(self.retained.values()):
            self.publish(message)


def connect(mqtt: Mqtt, topics: Sequence[str], on_message: OnMessage) -> Connection:
    """Return a subscribed connection for a short command, which must `stop` it."""
    connection = Connection(mqtt, topics, on_message)
    connection.is_quiet = True
    connection.start()
    for _ in range(2 * ANSWER_TIMEOUT_S * 100):
        if connection.ready.wait(0.01):
            connection.is_quiet = False
            return connection
        if connection.problem:
            break
    connection.stop()
    problem = connection.problem or "it did not confirm the subscription"
    raise UserError(f"Broker {connection.endpoint}: {problem}.")


def _tls_context(mqtt: Mqtt) -> "SSLContext | None":
    if not mqtt.tls:
        return None
    import ssl  # a daemon without TLS never loads OpenSSL

    tls, key = Tls() if mqtt.tls is True else mqtt.tls, "ca_file"
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            key = "cert_file"
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise UserError(
            f"mqtt.tls.{key}: cannot load {getattr(tls, key)}: {error.strerror}. "
            "Give a readable PEM file, and a key without a passphrase."
        ) from error
    return context
