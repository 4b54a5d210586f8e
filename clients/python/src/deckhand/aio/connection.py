"""One connection to a service, whose calls ride out a short absence of it."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from deckhand import channel, errors
from deckhand.aio import runtime
from deckhand.local import LocalService

if TYPE_CHECKING:
    from grpc.aio import UnaryStreamMultiCallable, UnaryUnaryMultiCallable

Request = TypeVar("Request")
Response = TypeVar("Response")

CALL_SECONDS = 60
RETRY_PAUSE_SECONDS = 0.1

# A stream that lasted this long was connected, though quiet: gRPC gives up on connecting after 20 s.
HEALTHY_SECONDS = 25

# A server that goes away in the middle of a call may reset the stream, which reads as CANCELLED.
PASSING = {("UNAVAILABLE", None), ("CANCELLED", None), ("UNAVAILABLE", "JOURNAL_UNAVAILABLE")}


class AsyncConnection:
    def __init__(
        self, to: str | LocalService, token: str | None, tls: channel.Tls | None, patience: float
    ) -> None:
        self.local = None if isinstance(to, str) else to
        self.address = to if isinstance(to, str) else to.address
        self._metadata = channel.metadata(token)
        self._patience = patience
        self._has_answered = False
        self._is_closed = False
        target, options = channel.target(self.address), channel.options(self.address, tls)
        self.channel = runtime.connect(target, tls.credentials() if tls else None, options)

    async def ready(self) -> None:
        if self._is_closed:
            raise errors.DeckhandError("the connection is closed", "CANCELLED")
        if self.local and not self._has_answered:
            await runtime.blocking(self.local.wait_until_listening)

    async def close(self) -> None:
        self._is_closed = True
        await self.channel.close()
        if self.local:
            await runtime.blocking(self.local.stop)

    async def call(
        self, method: UnaryUnaryMultiCallable[Request, Response], request: Request, lasting: float = 0
    ) -> Response:
        """Makes a call that is safe to repeat, and that is meant to take up to `lasting` seconds."""
        return await self.attempt(
            lambda: method(request, timeout=lasting + CALL_SECONDS, metadata=self._metadata)
        )

    async def upload(self, method: Any, requests: Callable[[], object]) -> Any:
        return await self.attempt(lambda: method(requests(), metadata=self._metadata))

    async def attempt(self, call: Callable[[], runtime.Pending[Response]]) -> Response:
        await self.ready()
        failing_since = None
        while True:
            try:
                response = await call()
            except grpc.RpcError as error:
                failing_since = await self._pause_or_raise(error, failing_since)
            else:
                self._has_answered = True
                return response

    async def stream(
        self, method: UnaryStreamMultiCallable[Request, Response], request: Request, *, resumes: bool = False
    ) -> AsyncIterator[Response]:
        """If it `resumes`, the caller keeps `request` up to date, and it is sent again after a break."""
        await self.ready()
        failing_since, has_begun = None, False
        while True:
            began, call = time.monotonic(), method(request, metadata=self._metadata)
            try:
                async for response in call:
                    self._has_answered, has_begun, failing_since = True, True, None
                    yield response
                return
            except grpc.RpcError as error:
                if has_begun and not resumes:
                    raise errors.from_rpc(error, self.address) from None
                if time.monotonic() - began > HEALTHY_SECONDS:
                    failing_since = None
                failing_since = await self._pause_or_raise(error, failing_since)
            finally:
                call.cancel()

    async def _pause_or_raise(self, error: grpc.RpcError, failing_since: float | None) -> float:
        failure = errors.from_rpc(error, self.address)
        since = time.monotonic() if failing_since is None else failing_since
        may_pass = (failure.code, failure.reason) in PASSING and not self._is_closed
        if may_pass and self.local:
            self.local.check()
        # A service that has never answered is more likely a wrong address than a restart.
        if not (may_pass and self._has_answered) or time.monotonic() - since >= self._patience:
            raise failure from None
        await runtime.sleep(RETRY_PAUSE_SECONDS)
        return since
