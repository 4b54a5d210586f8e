"""Plain gRPC calls. Unlike the client packages these never retry, so a test sees each answer."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
import pytest
from deckhand.v1 import agent_pb2, executor_pb2
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2
from harness import PATIENCE_SECONDS

METHODS = {
    method.name: method
    for module in (agent_pb2, executor_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
SERVICES = {"agent": "deckhand.v1.AgentService", "executor": "deckhand.v1.ExecutorService"}


def methods_of(service: str) -> list[str]:
    return [
        name for name, method in METHODS.items() if method.containing_service.full_name == SERVICES[service]
    ]


class Api:
    """One connection to either service."""

    def __init__(
        self, address: str, token: str | None, tls: grpc.ChannelCredentials | None = None, **options: int
    ) -> None:
        settings = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "max_receive_message_length": -1}
        # On a Unix socket gRPC would send the path as the authority, which HTTP/2 does not allow.
        authority = {"default_authority": "localhost"} if address.startswith("unix:") else {}
        pairs = [(f"grpc.{name}", value) for name, value in {**settings, **authority, **options}.items()]
        self.channel = (
            grpc.secure_channel(address, tls, pairs) if tls else grpc.insecure_channel(address, pairs)
        )
        self.metadata = [] if token is None else [("authorization", f"Bearer {token}")]

    def __call__(self, name: str, /, *pieces: dict[str, Any], **fields: Any) -> Any:
        """Calls a method with a request of `fields`, or with a stream of `pieces`."""
        method = METHODS[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        shape = ["stream" if flag else "unary" for flag in (method.client_streaming, method.server_streaming)]
        path = f"/{method.containing_service.full_name}/{name}"
        call = getattr(self.channel, "_".join(shape))(path, request.SerializeToString, response.FromString)
        sent = (request(**piece) for piece in pieces) if method.client_streaming else request(**fields)
        return call(sent, metadata=self.metadata, timeout=2 * PATIENCE_SECONDS)

    def status_of(self, name: str) -> str:
        """How an empty request to a method ends."""
        try:
            answer = self(name)
            if METHODS[name].server_streaming:
                list(answer)
        except grpc.RpcError as error:
            return error.code().name
        return "OK"

    def start(self, name: str = "run", task: str | None = None, **settings: Any) -> str:
        """Starts a run whose shell has RUN=name, and returns its id."""
        settings = {"model": "openai/scripted", "env": [f"RUN={name}"], **settings}
        return self("StartRun", task=task or f"Do {name}.", settings=settings).run.run_id

    def get(self, run_id: str) -> agent_pb2.Run:
        return self("GetRun", run_id=run_id).run

    def events(self, run_id: str, cursor: int = 0) -> list[agent_pb2.Event]:
        """Follows a run until it stops."""
        return [piece.event for piece in self("WatchRun", run_id=run_id, cursor=cursor)]

    def expect(self, run_id: str, outcome: str = "completed") -> agent_pb2.Run:
        """Waits for a run to stop, and asserts how it did and that its journal has no gap."""
        events, run = self.events(run_id), self.get(run_id)
        assert kinds(events)[-1] == outcome, run
        assert [event.cursor for event in events] == sorted({event.cursor for event in events})
        steps = [event.reply.step for event in events if event.HasField("reply")]
        assert steps == list(range(1, run.steps_used + 1))
        return run


def kinds(events: list[agent_pb2.Event]) -> list[str]:
    return [event.WhichOneof("kind") for event in events]


def reason_of(error: grpc.RpcError) -> str | None:
    details = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
    info = error_details_pb2.ErrorInfo()
    found = any(detail.Unpack(info) for detail in status_pb2.Status.FromString(details).details)
    return info.reason if found else None


@contextlib.contextmanager
def refused(why: str, *words: object) -> Iterator[None]:
    """Asserts an error whose reason, or code if it has no reason, is `why`, and whose message has `words`."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    error = caught.value
    assert (reason_of(error) or error.code().name) == why, error.details()
    for word in words:
        assert str(word) in error.details()
