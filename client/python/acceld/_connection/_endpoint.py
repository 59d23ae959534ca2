"""Where a daemon is, and what a client shows it."""

from __future__ import annotations

import contextlib
import copy
import ipaddress
import os
import re
import socket
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acceld import errors
from acceld._connection._channels import Settings

File = str | os.PathLike[str] | None
_Ip = ipaddress.IPv4Address | ipaddress.IPv6Address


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
        # For one of the `nodes`: the addresses and ports that it stands for, if they are known.
        self._peers: set[tuple[_Ip, int]] = set()
        self._pems = None
        # One counts for all, lest a slip send a token in the open.
        if any(item.startswith("tls:") for item in self._items):
            chain, secret = _read_pem(certificate, "CERTIFICATE"), _read_pem(key, "KEY")
            if (chain is None) != (secret is None):
                raise errors.InvalidArgument("a certificate and its key go together")
            self._pems = (_read_pem(ca, "CA"), secret, chain)
        elif ca or certificate or key:
            raise errors.InvalidArgument(
                "TLS files were given, but the address is not tls:HOST:PORT"
            )

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """For every call."""
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    @property
    def socket_path(self) -> str | None:
        """For one of the `nodes`: the file of its Unix socket, if it is one."""
        if not self.address.startswith("unix:"):
            return None
        return self.address.removeprefix("unix:").removeprefix("//")

    @property
    def plain_address(self) -> tuple[str, int] | None:
        """For one of the `nodes`: its host and port, if neither TLS nor a proxy is on the way."""
        parts = re.fullmatch(r"(?:\[(.*)\]|([\d.]+|localhost)):(\d{1,5})", self.address)
        has_proxy = any(map(os.environ.get, ("grpc_proxy", "https_proxy", "http_proxy")))
        if not parts or self._pems or (has_proxy and not (self._authority or self._is_local())):
            return None
        return parts[1] or parts[2], int(parts[3])

    def nodes(self) -> list[Endpoint]:
        """One for each address of each name, so that all connections reach the same daemon."""
        found: dict[str, Endpoint] = {}
        for item in self._items:
            name = item.removeprefix("tls:").removeprefix("//")
            for target in _look_up(name) or [name]:
                node = found.setdefault(target, copy.copy(self))
                node.address, node._authority = target, "" if target == name else name
                node._peers = _peers_of(target)
        return list(found.values())

    @property
    def is_looked_up(self) -> bool:
        """For one of the `nodes`: whether its address came from a name."""
        return bool(self._authority)

    def look_up_again(self) -> list[Endpoint]:
        """For such a one: the nodes that its name stands for now."""
        named = copy.copy(self)
        named._items = [self._authority]
        return [node for node in named.nodes() if node.is_looked_up]

    def settings(self, options: tuple[tuple[str, Any], ...]) -> Settings:
        """For a channel to one of the `nodes`."""
        if self._authority:
            options = (
                *options,
                ("grpc.default_authority", self._authority),
                ("grpc.ssl_target_name_override", self._authority),
            )
        # After a look-up, $no_proxy would no longer match the name. And a proxy would take a local
        # address for one of its own, and see the token.
        if self._authority or self._is_local():
            options = (*options, ("grpc.enable_http_proxy", 0))
        return Settings(self.address, options, self._pems)

    def is_at(self, peer: Any) -> bool:
        """Whether a socket with that `getpeername` leads to this one of the `nodes`."""
        if isinstance(peer, tuple):
            with contextlib.suppress(ValueError):
                return (_ip_of(peer[0]), peer[1]) in self._peers
        elif isinstance(peer, str) and (path := self.socket_path) is not None:
            for own in (path, os.path.realpath(path) + ".lane"):
                with contextlib.suppress(OSError):
                    if os.path.samefile(peer, own):
                        return True
        return False

    def _is_local(self) -> bool:
        if self.address.startswith(("unix:", "unix-abstract:")):
            return True
        return bool(self._peers) and all(ip.is_loopback for ip, _ in self._peers)


def _ip_of(text: str) -> _Ip:
    """The address that a connection to `text` has as its peer."""
    ip = ipaddress.ip_address(text.partition("%")[0])
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_unspecified:
        return ipaddress.ip_address("127.0.0.1" if ip.version == 4 else "::1")
    return ip


def _peers_of(address: str) -> set[tuple[_Ip, int]]:
    """For any of gRPC's ways to write a host, such as "dns:///localhost:1" or "ipv6:[::1]:1"."""
    if address.startswith(("unix:", "unix-abstract:", "vsock:")):
        return set()
    place = urllib.parse.unquote(re.sub(r"^(dns|ipv4|ipv6):(//[^/]*)?/?(?!\d+$)", "", address))
    parts = re.fullmatch(r"\[(.*)\](?::(\w*))?|([^:]*):(\w*)", place)
    host, service = (parts[1] or parts[3], parts[2] or parts[4]) if parts else (place, "")
    port = int(service) if service and service.isdecimal() else 80 if service == "http" else 443
    if re.fullmatch(r"(.*\.)?localhost\.?", host or "", re.IGNORECASE):
        return {(_ip_of(each), port) for each in ("127.0.0.1", "::1")}
    # Names without a scheme have been looked up already.
    flags = socket.AI_NUMERICHOST if place == address and service else 0
    try:
        answers = socket.getaddrinfo(host or "", None, type=socket.SOCK_STREAM, flags=flags)
    except (OSError, UnicodeError):
        return set()
    return {(_ip_of(str(answer[4][0])), port) for answer in answers}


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
