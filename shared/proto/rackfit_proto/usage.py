"""How `Usage` records are stored."""

from json.encoder import encode_basestring_ascii as _quoted
from typing import Final

from rackfit_proto.usage_pb2 import Usage

USAGE_FORMAT: Final = 1


def usage_key(usage: Usage) -> bytes:
    """Use outside any account keeps the key that it had before there were accounts."""
    # As `json.dumps` of the list, which takes longer to set up than to encode.
    names = ", ".join(map(_quoted, (usage.pool, usage.qos, usage.user, usage.model)))
    account = usage.account
    return f"[{names}, {usage.day}{account and f', {_quoted(account)}'}]".encode()
