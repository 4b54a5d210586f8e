"""Every call of the agent service, by every role of the owner's team and of another."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import grpc
import pytest
from deckhand.v1 import agent_pb2
from harness import until
from PIL import Image

from .api import METHODS, kinds, methods_of, reason_of
from .tenancy import (
    BLOCK,
    BLUE_AND_RED,
    MODEL,
    RISKY,
    ROLES,
    archive_of,
    installed,
    run_until,
    start,
    start_attempt,
    take_over,
    task_of,
)

SETTINGS = {"model": MODEL}
ENDLESS_STREAMS = ("FollowRun", "TakeOverRun")
# Makes of an id another of the same form.
OTHER_DIGITS = str.maketrans("0123456789abcdef", "123456789abcdef0")


class Things:
    """What a call can be about. Each is made by `owner` when it is first asked for."""

    def __init__(self, tenancy, owner):
        self.owner = owner
        self.folder = tenancy.new_folder()
        self.ids = []
        self.runs = []

    def _id(self, name):
        self.ids.append(name)
        return name

    def _run(self, outcome, *steps, **settings):
        self.runs.append(run_until(outcome, self.owner, *steps, workdir=str(self.folder), **settings))
        return self._id(self.runs[-1])

    @cached_property
    def finished(self):
        """It has an image, a checkpoint and an output."""
        Image.new("RGB", (4, 4)).save(self.folder / "a.png")
        settings = {
            **SETTINGS,
            "workdir": str(self.folder),
            "vision": "VISION_ON",
            "checkpoint": "CHECKPOINT_ON",
        }
        task = task_of("echo n$((6*7)) | tee made", {"view": "a.png"})
        run = self.owner("StartRun", task=task, settings=settings, outputs=["made"]).run.run_id
        self.runs.append(self.owner.expect(run).run_id)
        return self._id(run)

    @cached_property
    def image(self):
        (image,) = (image for event in self.owner.events(self.finished) for image in event.observation.images)
        return image.name

    @cached_property
    def spent(self):
        return self._run("incomplete", "true", max_steps=1)

    @cached_property
    def waiting(self):
        (self.folder / "victim").mkdir()
        return self._run("awaiting_confirm", RISKY)

    @cached_property
    def sandboxed(self):
        return self._run("completed", "touch made", sandbox=True, network="NETWORK_NONE")

    @cached_property
    def running(self):
        run = start(self.owner, BLOCK)
        until(lambda: self.owner.get(run).steps_used, "the first reply")
        self.runs.append(run)
        return self._id(run)

    @cached_property
    def keyboard(self):
        take_over_id, self._stream = take_over(self.owner, self.spent)
        return {"run_id": self.spent, "take_over_id": take_over_id}

    @cached_property
    def archive(self):
        return self._id(self.owner("UploadArchive", {"data": archive_of("given")}).archive_id)

    @cached_property
    def opening(self):
        opened = self.owner("OpenBatch", name=self.folder.name, settings=SETTINGS, task_ids=["t"])
        return self._id(opened.opening_id)

    @cached_property
    def batch(self):
        return self._id(self.owner.expect(start_attempt(self.owner, batch=self.folder.name)).batch_id)

    def has_after(self, run_id, name):
        """Whether the folder has `name` once the run has completed."""
        self.owner.expect(run_id)
        return (self.folder / name).exists()

    def states(self):
        runs = [self.owner.get(run) for run in self.runs]
        return [(run.state, run.run_outcome, run.steps_used, run.taken_over_by) for run in runs]


@dataclass(frozen=True)
class Row:
    # The method, and after a space which form of it this is.
    name: str
    least_role: str
    request: Callable[[Things], dict[str, Any]]
    # Whether an answer shows that the call has done its work.
    worked: Callable[[Any, Things], object]
    # What another team gets, if its role is high enough.
    for_another_team: str = "RUN_NOT_FOUND"
    # What the call is about must be the caller's own, and not only its team's.
    personal: bool = False

    @property
    def method(self):
        return self.name.split()[0]


def finished(things):
    return {"run_id": things.finished}


def once_there_is_a_batch(things):
    assert things.batch
    return {}


def data(pieces):
    return b"".join(piece.data for piece in pieces)


def deciding(decision):
    return lambda things: {"run_id": things.waiting, "decision": decision}


TABLE = [
    Row("GetCaller", "viewer", lambda _: {}, lambda got, _: got.name, "OK"),
    Row("GetRun", "viewer", finished, lambda got, things: got.run.run_id == things.finished),
    Row(
        "ListRuns",
        "viewer",
        lambda things: {"filter": {"batch": things.batch}},
        lambda got, things: [run.batch_id for run in got.runs] == [things.batch],
        "OK",
    ),
    Row("WatchRun", "viewer", finished, lambda got, _: got[-1].event.HasField("completed")),
    Row("WatchReply", "viewer", finished, lambda got, _: got == []),
    Row("WatchTerminal", "viewer", finished, lambda got, _: b"n42" in data(piece.frame for piece in got)),
    Row("WatchTrajectory", "viewer", finished, lambda got, _: b"n42" in data(got)),
    Row("FollowRun", "viewer", finished, lambda got, things: got[0].run.run_id == things.finished),
    Row("ListEvents", "viewer", finished, lambda got, _: kinds(got.events)[-1] == "completed"),
    Row("ReplayTerminal", "viewer", finished, lambda got, _: "n42" in got.terminal.text),
    Row(
        "GetImage",
        "viewer",
        lambda things: {"run_id": things.finished, "name": things.image},
        lambda got, _: got.data.startswith(b"\x89PNG"),
    ),
    Row("DiffRun", "viewer", finished, lambda got, _: b"+n42" in b"".join(piece.patch for piece in got)),
    Row("ExportRun", "viewer", finished, lambda got, _: b"n42" in data(got)),
    Row(
        "DownloadOutput",
        "viewer",
        lambda things: {"run_id": things.finished, "path": "made"},
        lambda got, _: b"n42" in data(got),
    ),
    Row(
        "ReportBatch",
        "viewer",
        lambda things: {"batch": things.batch},
        lambda got, _: got.batches[0].summary.runs == 1,
        "BATCH_NOT_FOUND",
    ),
    Row(
        "ExportBatch",
        "viewer",
        lambda things: {"batch": things.batch},
        lambda got, _: b"completed" in data(got),
        "BATCH_NOT_FOUND",
    ),
    Row(
        "ListBatches",
        "viewer",
        once_there_is_a_batch,
        lambda got, things: things.batch in [batch.batch_id for batch in got.batches],
        "OK",
    ),
    Row(
        "StartRun",
        "runner",
        lambda things: {
            "task": "Go.",
            "settings": {**SETTINGS, "workdir": str(things.folder)},
            "inputs": [{"archive_id": things.archive}],
        },
        lambda got, things: things.has_after(got.run.run_id, "given"),
        "INVALID_ARGUMENT",
        personal=True,
    ),
    Row("UploadArchive", "runner", lambda _: {}, lambda got, _: got.archive_id, "OK"),
    Row(
        "ResumeRun",
        "runner",
        lambda things: {"run_id": things.spent, "settings": {"max_steps": 9}},
        lambda _, things: things.owner.expect(things.spent),
    ),
    Row(
        "ForkRun",
        "runner",
        lambda things: {"run_id": things.spent, "settings": {"max_steps": 9}},
        lambda got, things: things.owner.expect(got.run.run_id).forked_from == things.spent,
    ),
    Row(
        "TellRun",
        "runner",
        lambda things: {"run_id": things.running, "message": "Use uv."},
        lambda got, things: got.run.run_id == things.running,
    ),
    Row(
        "CancelRun",
        "runner",
        lambda things: {"run_id": things.running},
        lambda _, things: things.owner.expect(things.running, "cancelled"),
    ),
    Row(
        "ApplyRun",
        "runner",
        lambda things: {"run_id": things.sandboxed},
        lambda got, things: got.result.applied == 1 and (things.folder / "made").exists(),
    ),
    Row(
        "OpenBatch",
        "runner",
        lambda _: {"name": "nightly", "settings": SETTINGS, "task_ids": ["t"]},
        lambda got, _: got.opening_id,
        "OK",
    ),
    Row(
        "StartAttempt",
        "runner",
        lambda things: {
            "opening_id": things.opening,
            "task_id": "t",
            "run": {"task": "Go.", "settings": SETTINGS},
        },
        lambda got, things: things.owner.expect(got.run.run_id).batch_id,
        "BATCH_NOT_FOUND",
        personal=True,
    ),
    Row(
        "ResumeRun approving",
        "approver",
        deciding("DECISION_APPROVE"),
        lambda _, things: not things.has_after(things.waiting, "victim"),
    ),
    Row(
        "ResumeRun allowing the rule",
        "approver",
        deciding("DECISION_APPROVE_RULE"),
        lambda _, things: not things.has_after(things.waiting, "victim"),
    ),
    Row(
        "ResumeRun denying",
        "approver",
        deciding("DECISION_DENY"),
        lambda _, things: things.has_after(things.waiting, "victim"),
    ),
    Row(
        "TakeOverRun", "approver", lambda things: {"run_id": things.spent}, lambda got, _: got[0].take_over_id
    ),
    Row(
        "TypeKeys",
        "approver",
        lambda things: {**things.keyboard, "sequence": 1, "keys": "touch typed\r"},
        lambda _, things: until((things.folder / "typed").exists, "the keys to be typed"),
        personal=True,
    ),
    Row(
        "HandBackRun",
        "approver",
        lambda things: things.keyboard,
        lambda got, _: got.run.run_id and not got.run.taken_over_by,
        personal=True,
    ),
    Row(
        "HandBackRun for whoever has it",
        "admin",
        lambda things: {"run_id": things.keyboard["run_id"]},
        lambda got, _: got.run.run_id and not got.run.taken_over_by,
    ),
    Row("DeleteRuns", "admin", lambda things: {"run_id": things.spent}, lambda got, _: got.deleted == 1),
    Row(
        "DeleteRuns of a selection",
        "admin",
        lambda things: {"selection": {"run_id": things.spent}},
        lambda got, _: got.deleted == 1,
    ),
    Row(
        "ListAuditRecords",
        "admin",
        lambda things: {"run_id": things.spent},
        lambda got, _: [record.action for record in got.records] == ["started"],
        "OK",
    ),
]
each_row = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)


def call(api, method, request):
    """The answer, with a stream as a list of its pieces."""
    if METHODS[method].client_streaming:
        return api(method, {"data": archive_of("given")})
    answer = api(method, **request)
    if method in ENDLESS_STREAMS:
        first = next(answer)
        answer.cancel()
        return [first]
    return list(answer) if METHODS[method].server_streaming else answer


def outcome(api, method, request):
    """The status code, the reason, and the message or the answer."""
    try:
        return "OK", "OK", str(call(api, method, request))
    except grpc.RpcError as error:
        return error.code().name, reason_of(error) or error.code().name, error.details()


def with_unknown_ids(value, things):
    text = json.dumps(value)
    for name in things.ids:
        text = text.replace(name, name.translate(OTHER_DIGITS))
    return json.loads(text)


class Installation:
    """A service, and what `owner` has made there. Calls that only read share their things."""

    def __init__(self, tenancy, owner):
        self.tenancy = tenancy
        self.owner = tenancy.caller(owner)
        self._shared = Things(tenancy, self.owner)

    def things_for(self, row, caller=None):
        if row.least_role == "viewer":
            return self._shared
        return Things(self.tenancy, caller if caller and row.personal else self.owner)

    def assert_works(self, row, name):
        caller = self.tenancy.caller(name)
        things = self.things_for(row, caller)
        answer = call(caller, row.method, row.request(things))
        assert row.worked(answer, things), f"for {name}: {answer}"


@pytest.fixture(scope="module")
def guarded(postgres):
    with installed(postgres) as tenancy:
        tenancy.serve(BLUE_AND_RED)
        yield Installation(tenancy, "blue-admin")


@pytest.fixture(scope="module")
def unguarded():
    with installed() as tenancy:
        tenancy.serve(None)
        yield Installation(tenancy, "ops")


def test_the_table_has_every_call():
    assert {row.method for row in TABLE} == set(methods_of("agent"))
    assert [f"ROLE_{role.upper()}" for role in ROLES] == agent_pb2.Role.keys()[1:]


@each_row
def test_a_call_is_for_the_owners_team_from_one_role_up(guarded, row):
    rank = ROLES.index(row.least_role)
    too_low, high_enough = ROLES[:rank], ROLES[rank:]
    # An earlier test's take-over may still be ending.
    earlier_runs = {record.run_id for record in guarded.owner("ListAuditRecords").records}
    things = guarded.things_for(row)
    request = row.request(things)
    unknown = with_unknown_ids(request, things)

    def traces():
        records = guarded.owner("ListAuditRecords").records
        return things.states(), [record for record in records if record.run_id not in earlier_runs]

    before = traces()

    for name in ["qa", *(f"{team}-{role}" for team in ("blue", "red") for role in too_low)]:
        for asked in (request, unknown):
            code, reason, _ = outcome(guarded.tenancy.caller(name), row.method, asked)
            assert (code, reason) == ("PERMISSION_DENIED", "NOT_ALLOWED"), name

    for role in high_enough:
        outsider = guarded.tenancy.caller(f"red-{role}")
        got = outcome(outsider, row.method, request)
        _, reason, text = got
        assert reason == row.for_another_team, (role, got)
        if reason == "OK":
            assert not [name for name in things.ids if name in text]
        if unknown != request:
            assert with_unknown_ids(got, things) == list(outcome(outsider, row.method, unknown))

    assert traces() == before
    for role in high_enough:
        guarded.assert_works(row, f"blue-{role}")


@each_row
def test_with_no_access_file_any_token_may_make_a_call(unguarded, row):
    unguarded.assert_works(row, "qa")


def test_a_refusal_names_the_token_and_the_role_that_it_lacks(guarded):
    _, _, message = outcome(guarded.tenancy.caller("blue-runner"), "DeleteRuns", {"run_id": "last"})
    assert "blue-runner" in message and "admin" in message
    _, _, message = outcome(guarded.tenancy.caller("qa"), "GetCaller", {})
    assert "qa" in message and "access file" in message
