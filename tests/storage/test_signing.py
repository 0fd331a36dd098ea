import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nacl.signing import VerifyKey

from dayshape.errors import UserError
from dayshape.storage.signing import read_key, sign, verified_model
from tests.support.models import fails, succeeds

MODEL = b'{"weights":[1.5,2]}'


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "fleet.key"
    succeeds("model", "keygen", "--out", path)
    return path


@pytest.fixture(scope="module")
def public(key_file):
    return read_key(key_file.with_suffix(".pub"), "public")


@pytest.fixture(scope="module")
def signed(key_file):
    return sign(MODEL + b"\n", "home", read_key(key_file, "private"))


def test_a_private_key_is_owner_only_and_never_overwritten(key_file):
    before = key_file.read_bytes()

    assert "already exists" in fails("model", "keygen", "--out", key_file)
    assert key_file.read_bytes() == before
    assert key_file.stat().st_mode & 0o777 == 0o600


def test_one_kind_of_key_is_not_taken_for_the_other(key_file):
    with pytest.raises(UserError, match="is not a public key") as raised:
        read_key(key_file, "public")
    assert key_file.read_text().split()[1] not in str(raised.value)


def test_the_signature_is_plain_ed25519_over_the_documented_bytes(signed, public):
    signature = bytes.fromhex(json.loads(signed)["signature"])

    VerifyKey(public).verify(b"dayshape model\0home\0" + MODEL, signature)
    assert verified_model(signed, public, "home") == MODEL


def test_a_signature_cannot_be_readdressed(signed, public):
    with pytest.raises(UserError, match="signed for another home"):
        verified_model(signed, public, "barn")
    with pytest.raises(UserError, match="does not verify"):
        verified_model(signed.replace(b'"home"', b'"barn"'), public, "barn")


@given(st.data(), st.integers(1, 255))
def test_any_changed_byte_is_refused(signed, public, data, flip):
    changed = bytearray(signed)
    changed[data.draw(st.integers(0, len(signed) - 1))] ^= flip

    with pytest.raises(UserError):
        verified_model(bytes(changed), public, "home")
