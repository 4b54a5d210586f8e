"""Reaching a shared agent service: tokens, TLS, and connections that break."""

import os
import subprocess
import threading

import pytest
from harness import Process, Scratch, until
from scripted_model import DONE, ScriptedModel, reply

from deckhand import Client, DeckhandError, Tls

from .cable import Cable
from .scripts import ANSWER, HELD

TOKEN = "tests:0123456789abcdef"
MODEL = "openai/scripted"


def serve(scratch: Scratch, model: ScriptedModel, *flags: str, **options: str) -> Process:
    executor = f"unix:{scratch.root}/executor.sock"
    if not (scratch.root / "executor.sock").exists():
        scratch.serve("executor", listen=executor)
    return scratch.serve("agent", "--executor", executor, f"--endpoint=openai={model.url}", *flags, **options)


def test_a_token_is_needed_and_names_the_caller(scratch, monkeypatch):
    address = serve(scratch, scratch.model(*ANSWER), "--token", TOKEN, listen="127.0.0.1:0").address
    with Client(address, token="0" * 16) as client, pytest.raises(DeckhandError) as refusal:
        client.start("Answer.", model=MODEL)
    assert refusal.value.code == "UNAUTHENTICATED"

    monkeypatch.setenv("DECKHAND_SERVER", address)
    monkeypatch.setenv("DECKHAND_TOKEN", TOKEN)
    with Client() as client:
        result = client.start("Answer.", model=MODEL).wait()
    assert (result.run_outcome, result.started_by) == ("completed", "tests")


def test_mutual_tls_needs_the_servers_name_and_a_certificate(scratch):
    def certify(name: str, more: str = "") -> None:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        command = f"openssl req -x509 {key} -subj /CN={name} -out {name}.crt {more}"
        subprocess.run(command.split(), check=True, capture_output=True)

    certify("ca")
    for name in ("server", "client"):
        leaf = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}.test"
        certify(name, f"-CA ca.crt -CAkey ca.key {leaf}")
    flags = ("--token", TOKEN, "--tls-cert=server.crt", "--tls-key=server.key", "--tls-client-ca=ca.crt")
    address = serve(scratch, scratch.model(DONE), *flags, listen="127.0.0.1:0").address

    mine = {"cert": "client.crt", "key": "client.key"}
    with Client(address, token=TOKEN, tls=Tls("ca.crt", name="server.test", **mine)) as client:
        assert client.start("Done.", model=MODEL).wait().run_outcome == "completed"
    for tls in (None, Tls("ca.crt", name="server.test"), Tls("ca.crt", name="other.test", **mine)):
        with Client(address, token=TOKEN, tls=tls) as client, pytest.raises(DeckhandError, match="reach"):
            list(client.runs())


def test_no_event_is_lost_or_repeated_when_the_connection_breaks(scratch):
    turns = threading.Semaphore(0)
    model = scratch.model(lambda _: turns.acquire(timeout=60) and reply(("true\n", 30)))
    address = serve(scratch, model).address
    with Cable(scratch.root / "cable", address) as cable, Client(cable.address) as client:
        run, events = client.start("Go on.", model=MODEL, max_steps=3), []
        turns.release()
        for event in run.events():
            events.append(event)
            if event.kind == "observation":
                cable.cut()
                turns.release()

        assert events == list(run.events(0))
        assert (events[-1].kind, cable.connections >= 3) == ("incomplete", True)


def test_a_client_outlives_a_restart_of_the_server(scratch):
    model = scratch.model(reply((f"echo once >> log; {HELD}\n", 300)), DONE)
    server = serve(scratch, model)
    address = server.address
    with Client(address) as client:
        run = client.start("Hold.", model=MODEL)
        until((scratch.work / "held").exists, "the command to start")
        server.kill()
        (scratch.work / "go").touch()
        restart = threading.Thread(target=serve, args=(scratch, model), kwargs={"listen": address})
        restart.start()
        result = run.wait()
        restart.join()
        if result.incomplete_reason == "connection_lost":
            run.resume()
        assert run.wait().run_outcome == "completed"
    assert scratch.read("log") == "once\n"


def test_a_broken_download_starts_again(scratch):
    data = os.urandom(4 << 20)
    (scratch.work / "big").write_bytes(data)
    address = serve(scratch, scratch.model(DONE)).address
    with Cable(scratch.root / "cable", address) as cable, Client(cable.address) as client:
        run = client.start("Done.", model=MODEL, copy_out=["big"])
        run.wait()
        cable.cut_after(2 << 20)
        run.download("big", "out")
    assert cable.connections == 2
    assert (scratch.work / "out/big").read_bytes() == data


def test_a_call_over_the_rate_limit_is_made_again_even_if_it_is_the_first(scratch):
    address = serve(scratch, scratch.model(DONE), "--token", TOKEN, "--rate-limit", "1").address

    def is_refused() -> bool:
        try:
            with Client(address, token=TOKEN, patience=0) as impatient:
                list(impatient.runs())
        except DeckhandError as refusal:
            return refusal.reason == "RATE_LIMITED"
        return False

    until(is_refused, "the limit")
    for _ in range(3):
        with Client(address, token=TOKEN) as client:
            assert list(client.runs()) == []


def test_patience_runs_out(scratch):
    server = serve(scratch, scratch.model(DONE))
    with Client(server.address, patience=0.3) as client:
        assert list(client.runs()) == []
        server.kill()
        with pytest.raises(DeckhandError, match="cannot reach") as refusal:
            list(client.runs())
    assert refusal.value.code == "UNAVAILABLE"


def test_a_service_that_never_answered_is_not_waited_for(scratch):
    address = f"unix:{scratch.root}/none"
    with Client(address, patience=3600) as client, pytest.raises(DeckhandError, match=f"reach {address}"):
        client.get("any")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"address": "http://localhost:1"}, "not an address"),
        ({"address": "localhost"}, "not an address"),
        ({"address": "unix:none", "state": "."}, "for a local service"),
        ({"address": "unix:none", "token": "naïve"}, "printable ASCII"),
        ({"address": "unix:none", "tls": Tls(cert="a")}, "both cert and key"),
        ({"token": TOKEN}, "need a server's address"),
    ],
)
def test_arguments_that_cannot_work_are_refused(scratch, arguments, words):
    with pytest.raises(ValueError, match=words):
        Client(**arguments)
