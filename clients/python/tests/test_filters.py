"""Listing, cancelling and deleting the runs that pass a filter."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import until
from scripted_model import DONE, reply

from deckhand import Client, DeckhandError, Deleted
from deckhand.v1 import agent_pb2, agent_pb2_grpc

from .scripts import HELD, using


def test_runs_are_found_and_deleted_by_filter(scratch):
    settings = using(scratch.model(reply(("echo $((6 * 7))nd street\n", 30)), DONE))
    with Client() as client:
        red = client.start("Paint the door.", labels={"team": "red"}, **settings).wait().run_id
        blue = client.start("Paint the wall.", labels={"team": "blue"}, max_steps=1, **settings).wait().run_id

        def found(*outcome, **filter):
            return [result.run_id for result in client.runs(*outcome, **filter)]

        assert found(labels={"team": "red"}) == found(search="the DOOR") == [red]
        assert found(search="42nd street", model="openai/scripted", page_size=1) == [blue, red]
        assert found("incomplete", search="paint", batch=None) == [blue]
        assert found(active=True) == found(model="openai/other") == found(started_by="nobody") == []
        with pytest.raises(TypeError, match="label is not a filter"):
            found(label="team=red")

        with pytest.raises(DeckhandError) as refusal:
            client.delete_runs(labels={})
        assert refusal.value.code == "INVALID_ARGUMENT"
        assert client.delete_runs(search="paint", dry_run=True) == Deleted(2, (blue, red))
        assert client.delete_runs(search="paint", older_than_seconds=3600) == Deleted(0, ())
        assert client.delete_runs("incomplete", search="paint") == Deleted(1, (blue,))
        assert found() == [red]


def test_only_the_runs_that_pass_the_filter_are_cancelled(scratch):
    settings = using(scratch.model(reply((f"{HELD}\n", 300)), DONE))
    with Client() as client:
        red, blue = (client.start("Hold.", labels={"team": team}, **settings) for team in ("red", "blue"))
        until((scratch.work / "held").exists, "a command to start")
        with pytest.raises(ValueError, match="say which runs"):
            client.cancel_runs(labels={})

        (cancelled,) = client.cancel_runs(labels={"team": "red"})
        assert (cancelled.run_id, cancelled.run_outcome) == (red.id, "cancelled")
        (scratch.work / "go").touch()
        assert blue.wait().run_outcome == "completed"
        assert client.cancel_runs(active=True) == []


class OlderService(agent_pb2_grpc.AgentServiceServicer):
    """Knows no filters, so it lists its run whatever is asked."""

    def ListRuns(self, request, context):
        return agent_pb2.ListRunsResponse(runs=[agent_pb2.Run(run_id="any")])


def test_a_service_that_ignores_a_filter_is_refused(scratch):
    address = f"unix:{scratch.root}/older.sock"
    with ThreadPoolExecutor() as threads, Client(address) as client:
        server = grpc.server(threads)
        agent_pb2_grpc.add_AgentServiceServicer_to_server(OlderService(), server)
        server.add_insecure_port(address)
        server.start()
        try:
            assert [result.run_id for result in client.runs(search=None)] == ["any"]
            with pytest.raises(DeckhandError, match="too old to filter"):
                next(client.runs(search="word"))
            with pytest.raises(DeckhandError, match="too old to filter"):
                client.cancel_runs(batch="suite")
        finally:
            server.stop(None)
