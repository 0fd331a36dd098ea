"""One paho client for one attempt to connect: credentials, TLS and the size limit."""

from typing import TYPE_CHECKING, Final

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from dayshape.config.schema import Mqtt, Tls
from dayshape.errors import UserError

if TYPE_CHECKING:
    from ssl import SSLContext

# Just over the largest message that anything reads. paho holds three copies of it at once.
MAX_PACKET_BYTES: Final = 2_100_000
KEEPALIVE_S: Final = 20
SESSION_EXPIRY_S: Final = 7 * 86_400
MAX_UNSENT_MESSAGES: Final = 2000
_READ_BYTES: Final = 65_536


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
        # With this set, a thread that publishes leaves the writing to the one that calls `loop`.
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
