"""What a connection is made with: its target, options, TLS and token."""

from __future__ import annotations

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from urllib.parse import quote

import grpc

MAX_MESSAGE_BYTES = 16 << 20

Options = list[tuple[str, int | str]]


@dataclass(frozen=True)
class Tls:
    """PEM files for TLS. With no `ca` the usual public authorities are trusted."""

    ca: str | PathLike[str] | None = None
    cert: str | PathLike[str] | None = None
    """With `key`, what this client presents for mutual TLS."""
    key: str | PathLike[str] | None = None
    name: str | None = None
    """The name that the server's certificate must have, if not the address's host."""

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert is None) != (self.key is None):
            raise ValueError("mutual TLS needs both cert and key")
        ca, key, cert = (Path(file).read_bytes() if file else None for file in (self.ca, self.key, self.cert))
        return grpc.ssl_channel_credentials(ca, key, cert)


def target(address: str) -> str:
    if address.startswith("unix:") and (path := address.removeprefix("unix:")):
        return f"unix:{quote(path)}"
    if re.fullmatch(r"[^/@ ]+:\d+", address) and not address.startswith("exec:"):
        return f"dns:///{address}"
    raise ValueError(f"{address!r} is not an address; write unix:PATH or HOST:PORT")


def options(address: str, tls: Tls | None) -> Options:
    chosen: Options = [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # A session is bound to its connection, so that is neither shared nor dropped when idle.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.client_idle_timeout_ms", 2**31 - 1),
        ("grpc.keepalive_time_ms", 20_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2_000),
    ]
    if tls and tls.name:
        chosen.append(("grpc.ssl_target_name_override", tls.name))
    elif address.startswith("unix:"):
        # gRPC would send the socket's path, which the server's HTTP/2 library refuses as an authority.
        chosen.append(("grpc.default_authority", "localhost"))
    return chosen


def metadata(token: str | None) -> tuple[tuple[str, str], ...]:
    """Takes TOKEN or NAME:TOKEN, so that one line serves both a server and its client."""
    if not token:
        return ()
    secret = token.split(":", 1)[-1].strip()
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError("a token must be printable ASCII")
    return (("authorization", f"Bearer {secret}"),)
