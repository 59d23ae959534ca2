"""Where a daemon is, and what a client shows it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import grpc

from acceld import errors

File = str | os.PathLike[str] | None


class Endpoint:
    """What is None comes from the environment."""

    def __init__(
        self, address: str | None, token: str | None, ca: File, certificate: File, key: File
    ) -> None:
        self.address = address or os.environ.get("ACCELD_ADDRESS") or "127.0.0.1:7420"
        self.token = (token or os.environ.get("ACCELD_TOKEN", "")).strip()
        if not all("!" <= character <= "~" for character in self.token):
            raise errors.InvalidArgument("the token has spaces, or characters that are not ASCII")
        self._security = None
        if self.address.startswith("tls:"):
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

    def channel(self, options: Any) -> grpc.Channel:
        if self._security is None:
            return grpc.insecure_channel(self.address, options)
        target = self.address.removeprefix("tls:").removeprefix("//")
        return grpc.secure_channel(target, self._security, options)


def _read_pem(given: File, variable: str) -> bytes | None:
    path = given or os.environ.get(f"ACCELD_TLS_{variable}")
    if not path:
        return None
    text = Path(path).read_bytes()
    if b"-----BEGIN " not in text:
        raise errors.InvalidArgument(f"{os.fspath(path)} is not in PEM")
    return text
