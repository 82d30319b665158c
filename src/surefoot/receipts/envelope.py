"""A signed in-toto statement in a DSSE envelope. No I/O."""

import base64
import json

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MOST_SIGNATURES = 16  # each costs a pass over the payload


class _Signature(msgspec.Struct):
    sig: str


class _Envelope(msgspec.Struct, rename="camel"):
    payload: str
    payload_type: str
    signatures: list[_Signature]


def sign(statement: bytes, key: Ed25519PrivateKey, key_id: str) -> str:
    signature = key.sign(_authenticated(statement))
    return json.dumps(
        {
            "payload": base64.b64encode(statement).decode(),
            "payloadType": _PAYLOAD_TYPE,
            "signatures": [{"keyid": key_id, "sig": base64.b64encode(signature).decode()}],
        }
    )


def signed_by(text: bytes, key: Ed25519PublicKey) -> bytes | None:
    """The statement, if this key signed it. Raises ValueError for what is no such envelope."""
    envelope = msgspec.convert(json.loads(text), _Envelope)
    if envelope.payload_type != _PAYLOAD_TYPE:
        raise ValueError(f"its payloadType is not {_PAYLOAD_TYPE}")
    if len(envelope.signatures) > _MOST_SIGNATURES:
        raise ValueError(f"it has more than {_MOST_SIGNATURES} signatures")
    statement = _from_base64(envelope.payload)
    for signature in envelope.signatures:  # a `keyid` is not signed, so it decides nothing
        try:
            key.verify(_from_base64(signature.sig), _authenticated(statement))
        except InvalidSignature:
            continue
        return statement
    return None


def _authenticated(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    type_ = _PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %s %d %s" % (len(type_), type_, len(payload), payload)


def _from_base64(text: str) -> bytes:
    """DSSE allows either alphabet."""
    standard = text.replace("-", "+").replace("_", "/")
    return base64.b64decode(standard + "=" * (-len(text) % 4), validate=True)
