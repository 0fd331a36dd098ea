"""A connection that keeps itself up: MQTT 5, falling back to 3.1.1, resubscribing each time.

Each attempt gets a new client, so nothing stale is queued across an outage.
"""

import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Final

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from dayshape.config.schema import Mqtt, Tls
from dayshape.errors import UserError
from dayshape.publishing.topics import Message

if TYPE_CHECKING:
    from ssl import SSLContext

# Just over the largest message that anything reads. paho holds three copies of it at once.
MAX_PACKET_BYTES: Final = 2_100_000
KEEPALIVE_S: Final = 20
SESSION_EXPIRY_S: Final = 7 * 86_400
MAX_UNSENT_MESSAGES: Final = 2000
_READ_BYTES: Final = 65_536

log = logging.getLogger(__name__)

OnMessage = Callable[[str, bytes, bool], None]  # topic, payload, retained
MAX_RETRY_S: Final = 15
ANSWER_TIMEOUT_S: Final = 10
DELIVERY_TIMEOUT_S: Final = 30
_HUNG_UP: Final = "it closed the connection without answering; check mqtt.port and mqtt.tls"
_SILENCE: Final = "it does not answer"
# Some 3.1.1 brokers meet MQTT 5 with silence, so the first try gives up sooner.
_PROBE_TIMEOUT_S: Final = 3
_WRONG_VERSION: Final = "Unsupported protocol version"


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


class Endpoint:
    """A broker and the secrets for it, read once so that a missing file is reported at start."""

    def __init__(self, mqtt: Mqtt) -> None:
        self.host = mqtt.host
        self.port = mqtt.port or (8883 if mqtt.tls else 1883)
        self._username = mqtt.username
        self._password = _read_password(mqtt)
        self._tls = _tls_context(Tls() if mqtt.tls is True else mqtt.tls) if mqtt.tls else None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def client(self, session_id: str, protocol: MQTTProtocolVersion) -> Client:
        """Return a client. With a `session_id`, the broker queues for it while it is away."""
        client = (Client if protocol == MQTTv5 else _BoundedClient)(
            CallbackAPIVersion.VERSION2,
            session_id,
            clean_session=None if protocol == MQTTv5 else not session_id,
            protocol=protocol,
            reconnect_on_failure=False,
        )
        client.max_queued_messages_set(MAX_UNSENT_MESSAGES)
        # With this set, a thread that publishes leaves the writing to the connection's own.
        client.on_socket_register_write = lambda *_: None
        if self._username is not None:
            client.username_pw_set(self._username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        return client

    def connect(self, client: Client, *, persistent: bool) -> None:
        if client.protocol != MQTTv5:
            client.connect(self.host, self.port, KEEPALIVE_S)
            return
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_EXPIRY_S if persistent else 0
        # With the usual window of 20, a burst overflows the broker's queue and is dropped.
        properties.ReceiveMaximum = 65_535
        properties.MaximumPacketSize = MAX_PACKET_BYTES
        client.connect(
            self.host, self.port, KEEPALIVE_S, clean_start=not persistent, properties=properties
        )


def _read_password(mqtt: Mqtt) -> str | None:
    if mqtt.password_file is None:
        return None
    try:
        return mqtt.password_file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UserError(
            f"mqtt.password_file: cannot read {mqtt.password_file}: {error.strerror}."
        ) from error
    except UnicodeDecodeError:
        raise UserError(f"mqtt.password_file: save {mqtt.password_file} as UTF-8 text.") from None


def _tls_context(tls: Tls) -> "SSLContext":
    import ssl  # a daemon without TLS never loads OpenSSL

    key = "ca_file"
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
    """Callbacks run on the connection's own thread. `on_ready` follows every subscribe."""

    def __init__(
        self,
        mqtt: Mqtt,
        subscriptions: Sequence[str],
        on_message: OnMessage,
        *,
        session_id: str = "",
        will: Message | None = None,
        commands: Collection[str] = (),
        may_connect: Callable[[], bool] = lambda: True,
        on_connected: Callable[[], None] = lambda: None,
        on_ready: Callable[[], None] = lambda: None,
        on_lost: Callable[[], None] = lambda: None,
    ) -> None:
        """`commands` are the subscriptions whose live messages keep their sender's retain flag.

        `may_connect` is asked before each attempt, and False ends them.
        """
        self.endpoint = Endpoint(mqtt)
        self.ready = threading.Event()
        self.problem: str | None = None
        self.is_quiet = False
        self.refused_topics: list[str] = []
        self._subscriptions = list(dict.fromkeys(subscriptions))
        self._on_message, self._on_connected = on_message, on_connected
        self._may_connect, self._on_ready, self._on_lost = may_connect, on_ready, on_lost
        self._session_id, self._will, self._commands = session_id, will, commands
        self._try_mqtt5, self._had_mqtt5 = mqtt.mqtt5, False
        self._client: Client | None = None
        self._doorbell: Doorbell | None = None
        self._refusal: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="mqtt", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def publish(self, message: Message, qos: int = 1) -> MQTTMessageInfo | None:
        """While the broker is away the message is dropped, and None returned."""
        client = self._client
        if client is None or not self.ready.is_set():
            return None
        sent = client.publish(message.topic, message.payload, qos, message.retain)
        self._wake()
        return sent

    def deliver(self, message: Message, timeout_s: float = DELIVERY_TIMEOUT_S) -> None:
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
        self._stopping.set()
        self._wake()
        self._thread.join(timeout=2)

    def _wake(self) -> None:
        if doorbell := self._doorbell:
            doorbell.ring()

    def _keep_up(self) -> None:
        retry_s = 0.5
        while self._may_connect() and not self._stopping.is_set():
            problem = self._attempt_each_version()
            if self._stopping.is_set():
                return
            if problem is None:
                problem, retry_s = "the connection was lost", 0.5
            if problem != self.problem and not self.is_quiet:
                log.warning("Broker %s: %s. Retrying.", self.endpoint, problem)
            self.problem = problem
            if self._stopping.wait(retry_s):
                return
            retry_s = min(2 * retry_s, MAX_RETRY_S)

    def _attempt_each_version(self) -> str | None:
        if self._try_mqtt5:
            problem = self._attempt(
                MQTTv5, ANSWER_TIMEOUT_S if self._had_mqtt5 else _PROBE_TIMEOUT_S
            )
            self._had_mqtt5 |= problem is None
            is_frozen = problem == _SILENCE and self._had_mqtt5
            may_be_old = problem in (_HUNG_UP, _SILENCE, _WRONG_VERSION) and not is_frozen
            if not may_be_old or self._stopping.is_set():
                return problem
        return self._attempt(MQTTv311, ANSWER_TIMEOUT_S)

    def _attempt(self, protocol: MQTTProtocolVersion, timeout_s: float) -> str | None:
        """Connect and stay connected. Return why that failed, or None if it worked for a while."""
        client = self.endpoint.client(self._session_id, protocol)
        client.on_connect, client.on_subscribe = self._answered, self._subscribed
        client.on_message = self._received
        if self._will:
            client.will_set(self._will.topic, self._will.payload, qos=1, retain=True)
        self._refusal = _HUNG_UP
        try:
            self.endpoint.connect(client, persistent=bool(self._session_id))
        except (OSError, UnicodeError) as error:
            if distrust := getattr(error, "verify_message", None):
                return f"its TLS certificate is not trusted ({distrust}); check mqtt.tls"
            if isinstance(error, OSError) and (reason := getattr(error, "reason", None)):
                return f"the TLS handshake failed ({reason}); check mqtt.tls and mqtt.port"
            return f"cannot connect ({error}); check mqtt.host and mqtt.port"
        self._client = client
        with closing(Doorbell()) as self._doorbell:
            try:
                self._serve(client, self._doorbell, timeout_s)
                client.disconnect()
                client.loop_write()
            except Exception:
                log.exception("The connection to the broker failed.")
        if link := client.socket():
            link.close()
        self._client = None
        self.ready.clear()
        if self._refusal is None:
            self._on_lost()
        return self._refusal

    def _serve(self, client: Client, doorbell: Doorbell, timeout_s: float) -> None:
        """paho's own loop would wake itself, through a socket, to send each acknowledgement."""
        link = client.socket()
        decrypted_bytes = getattr(link, "pending", int)  # under TLS, unseen by `select`
        looked_s = started_s = time.monotonic()
        while client.socket() and not self._stopping.is_set():
            can_read = decrypted_bytes() or doorbell.wait(1, link, writing=client.want_write())
            if (can_read and client.loop_read()) or (client.want_write() and client.loop_write()):
                return
            if (now_s := time.monotonic()) - looked_s >= 1:
                looked_s = now_s
                if client.loop_misc():  # it keeps the connection alive, or finds it dead
                    return
                if self._refusal == _HUNG_UP and now_s - started_s > timeout_s:
                    self._refusal = _SILENCE
                    return

    def _answered(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
        if code.is_failure:
            self._refusal = str(code)
            if code in ("Not authorized", "Bad user name or password"):
                self._refusal += ": check mqtt.username and the password in mqtt.password_file"
            return
        self._refusal = None
        self._on_connected()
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
        self._retained: dict[str, Message] = {}

    def publish(self, message: Message) -> None:
        if message.retain:
            self._retained[message.topic] = message
        if self.connection:
            self.connection.publish(message)

    def publish_if_changed(self, message: Message) -> None:
        """Automations fire on every message, so an unchanged one is not sent again."""
        if self._retained.get(message.topic) != message:
            self.publish(message)

    def latest(self, topic: str) -> bytes | None:
        return self._retained[topic].payload if topic in self._retained else None

    def republish(self) -> None:
        for message in list(self._retained.values()):
            self.publish(message)


def connect(mqtt: Mqtt, topics: Sequence[str], on_message: OnMessage) -> Connection:
    """Return a subscribed connection for a short command, which must `stop` it."""
    connection = Connection(mqtt, topics, on_message)
    connection.is_quiet = True
    connection.start()
    deadline_s = time.monotonic() + 2 * ANSWER_TIMEOUT_S
    while not connection.ready.wait(0.02):
        if connection.problem or time.monotonic() > deadline_s:
            connection.stop()
            problem = connection.problem or "it did not confirm the subscription"
            raise UserError(f"Broker {connection.endpoint}: {problem}.")
    connection.is_quiet = False
    return connection


def listen(
    mqtt: Mqtt,
    topics: Sequence[str],
    seconds: float,
    on_message: OnMessage,
    each_tick: Callable[[Connection], bool] = lambda _connection: False,
) -> None:
    """Hand over messages, on another thread, for `seconds` or until `each_tick` returns True.

    `each_tick` runs ten times a second and may publish, for sources that need a keepalive.
    """
    connection = connect(mqtt, topics, on_message)
    try:
        deadline_s = time.monotonic() + seconds
        while not each_tick(connection) and time.monotonic() < deadline_s:
            time.sleep(0.1)
    finally:
        connection.stop()
