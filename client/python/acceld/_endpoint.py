"""Where a daemon is, and what a client shows it."""

from __future__ import annotations

import copy
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from acceld import errors

File = str | os.PathLike[str] | None


class Endpoint:
    """What is None comes from the environment."""

    def __init__(
        self,
        address: str | Sequence[str] | None,
        token: str | None,
        ca: File,
        certificate: File,
        key: File,
    ) -> None:
        listed = address if address is None or isinstance(address, str) else ",".join(address)
        self.address = listed or os.environ.get("ACCELD_ADDRESS") or "127.0.0.1:7420"
        self._items = [item.strip() for item in self.address.split(",") if item.strip()]
        if not self._items:
            raise errors.InvalidArgument(f"{self.address!r} is not an address")
        # The HOST:PORT that the address was looked up by, which a certificate must match.
        self._authority = ""
        self.token = (token or os.environ.get("ACCELD_TOKEN", "")).strip()
        if not all("!" <= character <= "~" for character in self.token):
            raise errors.InvalidArgument("the token has spaces, or characters that are not ASCII")
        self._security = None
        # One counts for all, lest a slip send a token in the open.
        if any(item.startswith("tls:") for item in self._items):
            chain, secret = _read_pem(certificate, "CERTIFICATE"), _read_pem(key, "KEY")
            if (chain is None) != (secret is None):
                raise errors.InvalidArgument("a certificate and its key go together")
            self._security = grpc.ssl_channel_credentials(_read_pem(ca, "CA"), secret, chain)
        elif ca or certificate or key:
            raise errors.InvalidArgument(
                "TLS files were given, but the address is not tls:HOST:PORT"
            )

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """For every call."""
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def nodes(self) -> list[Endpoint]:
        """One for each address of each name, so that all connections reach the same daemon."""
        found: dict[str, Endpoint] = {}
        for item in self._items:
            name = item.removeprefix("tls:").removeprefix("//")
            for target in _look_up(name) or [name]:
                node = found.setdefault(target, copy.copy(self))
                node.address, node._authority = target, "" if target == name else name
        return list(found.values())

    def channel(self, options: Any) -> grpc.Channel:
        """For one of the `nodes`."""
        if self._authority:
            options = (
                *options,
                ("grpc.default_authority", self._authority),
                ("grpc.ssl_target_name_override", self._authority),
                # $no_proxy would no longer match the name.
                ("grpc.enable_http_proxy", 0),
            )
        if self._security is None:
            return grpc.insecure_channel(self.address, options)
        return grpc.secure_channel(self.address, self._security, options)


def _look_up(address: str) -> list[str]:
    """Nothing for what is not NAME:PORT, or what DNS does not know: gRPC reports that."""
    host, _, port = address.partition(":")
    if host in ("unix", "localhost") or not port.isdigit():
        return []
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    hosts = (str(answer[4][0]) for answer in answers)
    return [f"[{each}]:{port}" if ":" in each else f"{each}:{port}" for each in hosts]


def _read_pem(given: File, variable: str) -> bytes | None:
    path = given or os.environ.get(f"ACCELD_TLS_{variable}")
    if not path:
        return None
    text = Path(path).read_bytes()
    if b"-----BEGIN " not in text:
        raise errors.InvalidArgument(f"{os.fspath(path)} is not in PEM")
    return text
