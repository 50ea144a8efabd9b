"""Encrypting a task's output for its one reader, since everyone in a pool can read the topic."""

import zlib
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from google.protobuf.message import DecodeError

from rackfit_proto.errors import RackfitError
from rackfit_proto.output_pb2 import OutputPart

MAX_PART_BYTES: Final = 512 << 10
_SUITE: Final = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_INFO: Final = b"rackfit output 1"


def seal(part: OutputPart, key: bytes) -> bytes:
    """Raises `ValueError` for a key that is none."""
    packed = zlib.compress(part.SerializeToString(), 1)
    return _SUITE.encrypt(packed, X25519PublicKey.from_public_bytes(key), info=_INFO)


class ReadersKey:
    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()

    def open(self, sealed: bytes) -> OutputPart:
        try:
            packed = _SUITE.decrypt(sealed, self._private, info=_INFO)
            return OutputPart.FromString(
                zlib.decompressobj().decompress(packed, 2 * MAX_PART_BYTES)
            )
        except (InvalidTag, zlib.error, DecodeError):
            raise RackfitError("The executor's answer cannot be decrypted.") from None
