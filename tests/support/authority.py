"""A throwaway certificate authority."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc


@dataclass(frozen=True)
class Pair:
    cert: Path
    key: Path

    def flags(self, prefix: str = "--tls") -> list[str | Path]:
        return [f"{prefix}-cert", self.cert, f"{prefix}-key", self.key]


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._root = self._make("ca")
        self.ca = self._root.cert
        self.server = self.issue("server", "IP:127.0.0.1")
        self.client = self.issue("client", "DNS:client.test")

    def issue(self, name: str, alternative_name: str) -> Pair:
        signer = ["-CA", self._root.cert, "-CAkey", self._root.key]
        extensions = ["-addext", f"subjectAltName={alternative_name}", "-addext", "basicConstraints=CA:FALSE"]
        return self._make(name, *signer, *extensions)

    def trusted(self, identity: Pair | None = None) -> grpc.ChannelCredentials:
        """For a client that trusts this authority, and presents `identity`."""
        presented = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
        return grpc.ssl_channel_credentials(self.ca.read_bytes(), *presented)

    def serving(self) -> ssl.SSLContext:
        """For a server of the test's own, at 127.0.0.1."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.server.cert, self.server.key)
        return context

    def _make(self, name: str, *options: str | Path) -> Pair:
        pair = Pair(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", pair.cert, "-keyout", pair.key]
        subprocess.run([*command, *options], check=True, capture_output=True)
        return pair
