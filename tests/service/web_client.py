"""Plain HTTP and gRPC-Web calls to the console's listener, with whatever headers a test likes."""

import contextlib
import http.client
import json
import re
import ssl
import struct
from dataclasses import dataclass
from email.message import Message
from http.cookies import Morsel, SimpleCookie
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message_factory import GetMessageClass
from harness import PATIENCE_SECONDS

from .api import METHODS, SERVICES

Headers = dict[str, str]
FRAME_HEAD = struct.Struct(">BI")
TRAILERS_FLAG = 0x80
CODES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclass(frozen=True)
class Response:
    status: int
    headers: Message
    body: bytes

    @property
    def cookie(self) -> Morsel[str]:
        (cookie,) = SimpleCookie(self.headers["set-cookie"]).values()
        return cookie


@dataclass(frozen=True)
class Answer:
    # The gRPC code's name, or "HTTP 403" for a call that never became one.
    code: str
    messages: list[Any]


class WebClient:
    """With a `host` it comes as if through a load balancer of that name."""

    def __init__(self, url: str, tls: ssl.SSLContext | None = None, host: str | None = None) -> None:
        self.url = url
        self.address = urlsplit(url).netloc
        self._tls = tls
        self._host = host or self.address

    def request(self, method: str, path: str, headers: Headers | None = None, body: bytes = b"") -> Response:
        if self._tls:
            connection = http.client.HTTPSConnection(
                self.address, timeout=PATIENCE_SECONDS, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, body or None, {"host": self._host, **(headers or {})})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def post_token(self, token: str, headers: Headers | None = None) -> Response:
        headers = {"content-type": "application/json", **(headers or {})}
        return self.request("POST", "/session", headers, json.dumps({"token": token}).encode())

    def sign_in(self, token: str) -> Headers:
        """The headers that a page then sends with each call."""
        response = self.post_token(token)
        assert response.status == 200, response
        cookie = f"{response.cookie.key}={response.cookie.coded_value}"
        return {"cookie": cookie, "x-deckhand-session": json.loads(response.body)["key"]}

    def call(self, name: str, headers: Headers, /, **fields: Any) -> Answer:
        """Calls a method, and reads to the end of its answer."""
        method = METHODS[name]
        sent = GetMessageClass(method.input_type)(**fields).SerializeToString()
        headers = {"content-type": "application/grpc-web+proto", **headers}
        path = f"/{SERVICES['agent']}/{name}"
        response = self.request("POST", path, headers, FRAME_HEAD.pack(0, len(sent)) + sent)
        if response.status != 200:
            return Answer(f"HTTP {response.status}", [])

        status = response.headers["grpc-status"]
        messages = []
        rest = response.body
        while rest:
            flags, length = FRAME_HEAD.unpack_from(rest)
            frame = rest[FRAME_HEAD.size :][:length]
            rest = rest[FRAME_HEAD.size + length :]
            if flags & TRAILERS_FLAG:
                status = re.search(rb"grpc-status: ?(\d+)", frame)[1]
            else:
                messages.append(GetMessageClass(method.output_type).FromString(frame))
        return Answer(CODES[int(status)], messages)

    def name_of(self, headers: Headers) -> str:
        """Who these headers make the caller, or why nobody."""
        answer = self.call("GetCaller", headers)
        return answer.messages[0].name if answer.code == "OK" else answer.code
