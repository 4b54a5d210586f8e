"""A throwaway authority."""

from pathlib import Path

from .kube import output

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2")


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate = self._make("ca")["tls.crt"]

    def _make(self, name: str, *options: str) -> dict[str, str]:
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        files = ("-out", str(certificate), "-keyout", str(key))
        output("openssl", "req", "-x509", *NEW_KEY, "-subj", f"/CN={name[:64]}", *files, *options)
        return {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}

    def issue(self, name: str, usage: str) -> dict[str, str]:
        """The keys of a Secret, as cert-manager would write them."""
        signer = ("-CA", str(self.folder / "ca.crt"), "-CAkey", str(self.folder / "ca.key"))
        extensions = (f"subjectAltName=DNS:{name}", f"extendedKeyUsage={usage}", "basicConstraints=CA:FALSE")
        options = [word for extension in extensions for word in ("-addext", extension)]
        return {**self._make(name, *signer, *options), "ca.crt": self.certificate}
