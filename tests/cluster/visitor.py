"""Makes a browser's requests to the console, from a pod, and prints the answers as JSON.

Arguments: the address, the console's public name, a folder with the client's certificates, and a token.
"""

import json
import re
import ssl
import sys
from email.message import Message
from http.client import HTTPSConnection

# A gRPC frame with a message of no fields.
EMPTY_MESSAGE = bytes(5)
METHODS = ("ListRuns", "ListAuditRecords")


class Visitor:
    def __init__(self, address: str, host: str, certificates: str) -> None:
        self.address = address
        self.headers = {"host": host, "origin": f"https://{host}"}
        self.tls = ssl.create_default_context(cafile=f"{certificates}/ca.crt")
        self.tls.load_cert_chain(f"{certificates}/tls.crt", f"{certificates}/tls.key")

    def request(self, path: str, body: bytes | None = None, kind: str = "") -> tuple[Message, bytes]:
        """Each has a new connection, which the Service may give to any replica."""
        connection = HTTPSConnection(self.address, context=self.tls, timeout=30)
        if body is None:
            connection.request("GET", path, headers=self.headers)
        else:
            connection.request("POST", path, body, {**self.headers, "content-type": kind})
        response = connection.getresponse()
        answer = response.read()
        connection.close()
        assert response.status == 200, f"{path}: {response.status} {answer!r}"
        return response.headers, answer

    def sign_in(self, token: str) -> None:
        headers, answer = self.request("/session", json.dumps({"token": token}).encode(), "application/json")
        self.headers["cookie"] = headers["set-cookie"].partition(";")[0]
        self.headers["x-deckhand-session"] = json.loads(answer)["key"]

    def call(self, method: str) -> int:
        """Returns the gRPC status, which is a header if no message came, and else in the last frame."""
        path = f"/deckhand.v1.AgentService/{method}"
        headers, answer = self.request(path, EMPTY_MESSAGE, "application/grpc-web+proto")
        return int(headers["grpc-status"] or re.findall(rb"grpc-status: ?(\d+)", answer)[-1])


def main(address: str, host: str, certificates: str, token: str) -> None:
    visitor = Visitor(address, host, certificates)
    _, page = visitor.request("/")
    before = {method: visitor.call(method) for method in METHODS}
    visitor.sign_in(token)
    after = {method: visitor.call(method) for method in METHODS}
    print(json.dumps({"page": page.decode(), "signed_out": before, "signed_in": after}))


if __name__ == "__main__":
    main(*sys.argv[1:])
