"""Ed25519 keys, models signed for one home, and messages signed by a gateway."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec
from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from dayshape.config.schema import HomeName
from dayshape.errors import UserError
from dayshape.storage.models import MAX_SIGNED_BYTES, parsing

KeyKind = Literal["private", "public"]
_KEY_BYTES: Final = 32
_SEAL: Final = re.compile(rb',"key":"([0-9a-f]{64})","signature":"([0-9a-f]{128})"\}\Z')


class SignedModel(msgspec.Struct, forbid_unknown_fields=True):
    signed_for: HomeName
    signature: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{128}\Z")]
    model: msgspec.Raw  # the very bytes that were signed


class _Outline(msgspec.Struct):
    signature: msgspec.Raw = msgspec.Raw()


def write_key_pair(private_path: Path) -> Path:
    """Write a new private key, owner-only, and return the path of the public one beside it."""
    public_path = private_path.with_suffix(".pub")
    if public_path == private_path:
        raise UserError(f"{private_path}: .pub is for the public key. Use a name like fleet.key.")
    for path in (private_path, public_path):
        if path.exists():
            raise UserError(f"{path} already exists, and gateways may need it. Choose another.")
    key = SigningKey.generate()
    _write_key(private_path, "private", bytes(key), 0o600)
    _write_key(public_path, "public", bytes(key.verify_key), 0o644)
    return public_path


def _write_key(path: Path, kind: KeyKind, key: bytes, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
        file.write(f"dayshape-{kind}-key {key.hex()}\n")


def read_key(path: Path, kind: KeyKind) -> bytes:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            words = file.read(1000).lower().split()
    except OSError as error:
        raise UserError(f"cannot read the {kind} key {path}: {error.strerror}.") from error
    if len(words) == 2 and words[0] == f"dayshape-{kind}-key":
        with suppress(ValueError):
            if len(key := bytes.fromhex(words[1])) == _KEY_BYTES:
                return key
    raise UserError(
        f"{path} is not a {kind} key. Give the file from `dayshape model keygen` whose one line "
        f"begins with dayshape-{kind}-key."
    )


def sign(model: bytes, home: str, private_key: bytes) -> bytes:
    """Return the message for `model/update`. `home` is a home's name or a gateway's id."""
    try:
        msgspec.convert(home, HomeName)
    except msgspec.ValidationError:
        raise UserError(
            f"{home!r} is no home's name: use 1 to 64 characters, no / + or #."
        ) from None
    model = model.strip()
    signature = SigningKey(private_key).sign(_covered(model, home)).signature.hex()
    return msgspec.json.encode(SignedModel(home, signature, msgspec.Raw(model)))


def open_signed(content: bytes) -> SignedModel | None:
    """Take a signed model apart, without verifying it. Return None if it has no signature."""
    with parsing(content, MAX_SIGNED_BYTES):
        if msgspec.json.decode(content, type=_Outline).signature:
            return msgspec.json.decode(content, type=SignedModel)
    return None


def without_signature(content: bytes) -> bytes:
    signed = open_signed(content)
    return bytes(signed.model) if signed else content


def verified_model(content: bytes, public_key: bytes, home: str) -> bytes:
    """Return the model inside, if it was signed with our key's twin and for this home."""
    if (signed := open_signed(content)) is None:
        raise UserError("it has no signature: sign it with `dayshape model sign`")
    model = bytes(signed.model)
    try:
        VerifyKey(public_key).verify(
            _covered(model, signed.signed_for), bytes.fromhex(signed.signature)
        )
    except BadSignatureError:
        raise UserError(
            "its signature does not verify: it was changed after signing, or signed with another "
            "key than that of updates.public_key_file"
        ) from None
    if signed.signed_for != home:
        raise UserError(
            f"it was signed for another home: {signed.signed_for!r}, not {home!r}. If it is this "
            "home's, sign it with that as --home"
        )
    return model


def _covered(model: bytes, home: str) -> bytes:
    return b"dayshape model\0" + home.encode() + b"\0" + model


def sign_message(topic: str, document: bytes, private_key: bytes) -> bytes:
    """Add `key` and `signature` to a JSON object, where a reader that checks neither skips them."""
    key = SigningKey(private_key)
    public, signature = bytes(key.verify_key), key.sign(_on_topic(topic, document)).signature
    return document[:-1] + f',"key":"{public.hex()}","signature":"{signature.hex()}"}}'.encode()


def message_signer(topic: str, payload: bytes) -> bytes | None:
    """Return the public key that signed a message for this topic, or None if it is unsigned."""
    if (seal := _SEAL.search(payload, max(len(payload) - 256, 0))) is None:
        return None
    public, signature = (bytes.fromhex(part.decode()) for part in seal.groups())
    try:
        VerifyKey(public).verify(_on_topic(topic, payload[: seal.start()] + b"}"), signature)
    except BadSignatureError:
        raise UserError("its signature does not verify") from None
    return public


def _on_topic(topic: str, document: bytes) -> bytes:
    return b"dayshape message\0" + topic.encode() + b"\0" + document
