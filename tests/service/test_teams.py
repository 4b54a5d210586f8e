"""Teams are kept apart, by an access file that may change while the service runs."""

import os
import signal

import grpc
import pytest
from harness import until

from .api import refused
from .tenancy import (
    BLOCK,
    BLUE_AND_RED,
    MODEL,
    archive_of,
    failure_of,
    listed,
    replace,
    run_until,
    standing,
    start,
    start_attempt,
    take_over,
    task_of,
    team_table,
    token_of,
)

SETTINGS = {"model": MODEL}


@pytest.fixture
def they(shared):
    return shared.new_team()


def start_twins(members):
    """A completed attempt and a running run, which are alike for every team."""
    settings = {**SETTINGS, "check": "true"}
    opening = members.runner("OpenBatch", name="nightly", settings=settings, task_ids=["t"]).opening_id
    run = {"task": task_of("echo zebra-$((6*7))"), "settings": settings, "labels": {"suite": "smoke"}}
    attempt = members.runner("StartAttempt", opening_id=opening, task_id="t", run=run).run.run_id
    return members.runner.expect(attempt).run_id, start(members.runner, BLOCK)


def test_a_list_has_only_the_teams_runs_whatever_the_filter(we, they):
    completed, running = start_twins(we)
    start_twins(they)
    for conditions, expected in [
        ({}, [running, completed]),
        ({"labels": {"suite": "smoke"}}, [completed]),
        ({"batch": "nightly"}, [completed]),
        ({"model": MODEL}, [running, completed]),
        ({"started_by": f"{we.team}-runner"}, [running, completed]),
        ({"started_by": f"{they.team}-runner"}, []),
        ({"search": "zebra 42"}, [completed]),
        ({"search": "zebra 42", "labels": {"suite": "smoke"}, "model": MODEL}, [completed]),
        ({"active": True}, [running]),
        ({"grade": "GRADE_PASSED"}, [completed]),
    ]:
        assert listed(we.viewer, filter=conditions) == expected, conditions
    assert listed(we.viewer, run_outcome="RUN_OUTCOME_COMPLETED") == [completed]
    assert {run.team for run in we.viewer("ListRuns").runs} == {we.team}

    first = we.viewer("ListRuns", page_size=1)
    assert [run.run_id for run in first.runs] == [running]
    assert listed(we.viewer, page_token=first.next_page_token) == [completed]
    their_token = they.viewer("ListRuns", page_size=1).next_page_token
    assert set(listed(we.viewer, page_token=their_token)) <= {running, completed}


def test_a_prefix_that_another_teams_run_shares_is_not_ambiguous(shared):
    # An id begins with one of 16 digits, so two teams soon have the same.
    owners = []
    while len({run[0] for _, run in owners}) == len(owners):
        members = shared.new_team()
        owners.append((members, start(members.runner)))
    for members, run in owners:
        assert members.viewer.get(run[0]).run_id == run


def test_a_prefix_and_last_find_no_run_of_another_team(we, they):
    ours = run_until("completed", we.runner)
    theirs = run_until("completed", they.runner)
    with refused("RUN_NOT_FOUND"):
        we.viewer.get(theirs[:-1])
    assert we.runner.get("last").run_id == ours
    we.admin("DeleteRuns", run_id=ours)
    for api in (we.runner, we.viewer):
        with refused("RUN_NOT_FOUND"):
            api.get("last")


@pytest.mark.parametrize(
    "which",
    [
        {"older_than_seconds": 0},
        {"selection": {"run_outcome": "RUN_OUTCOME_COMPLETED"}},
        {"selection": {"filter": {"search": "Take the steps"}}},
    ],
    ids=["age", "outcome", "search"],
)
def test_a_deletion_of_many_spares_other_teams(we, they, which):
    ours = run_until("completed", we.runner)
    theirs = run_until("completed", they.runner)
    dry_run = {**which.get("selection", which), "dry_run": True}
    assert we.admin("DeleteRuns", selection=dry_run).run_ids == [ours]
    assert we.admin("DeleteRuns", **which).run_ids == [ours]
    assert (listed(we.viewer), listed(they.viewer)) == ([], [theirs])


def test_a_batch_is_found_only_by_its_team(we, they):
    theirs = they.runner.expect(start_attempt(they.runner)).batch_id
    opening = they.runner("OpenBatch", name="nightly", settings=SETTINGS, task_ids=["t"]).opening_id
    for name in ("nightly", "last", theirs, theirs[:8], opening):
        assert they.runner("ReportBatch", batch=name).batches[0].batch_id == theirs
        with refused("BATCH_NOT_FOUND"):
            we.runner("ReportBatch", batch=name)
    assert not we.viewer("ListBatches").batches

    ours = we.runner.expect(start_attempt(we.runner)).batch_id
    assert ours != theirs
    for members, batch in [(we, ours), (they, theirs)]:
        assert members.viewer("ReportBatch", batch="nightly").batches[0].batch_id == batch
        assert [found.batch_id for found in members.viewer("ListBatches").batches] == [batch]
    with refused("BATCH_NOT_FOUND"):
        we.viewer("ReportBatch", batch=ours, other=theirs)
    with refused("BATCH_NOT_FOUND"):
        list(we.viewer("ExportBatch", batch=ours, other=theirs))
    assert we.admin("DeleteRuns", selection={"filter": {"batch": theirs}}).deleted == 0


def test_an_upload_serves_only_its_team(shared, we, they):
    archive = we.runner("UploadArchive", {"data": archive_of("given")}).archive_id
    folder = shared.new_folder()
    settings = {**SETTINGS, "workdir": str(folder)}
    run = {"task": "Go.", "settings": settings, "inputs": [{"archive_id": archive}]}
    with refused("INVALID_ARGUMENT", "archive"):
        they.runner("StartRun", **run)
    opening = they.runner("OpenBatch", name="nightly", settings=settings, task_ids=["t"]).opening_id
    with refused("INVALID_ARGUMENT", "archive"):
        they.runner("StartAttempt", opening_id=opening, task_id="t", run=run)
    we.runner.expect(we.runner("StartRun", **run).run.run_id)
    assert (folder / "given").exists()


def test_two_teams_can_use_one_request_id(we, they):
    request = {"request_id": "once", "task": "Go.", "settings": SETTINGS}
    ours, theirs = (members.runner("StartRun", **request).run for members in (we, they))
    assert (ours.team, theirs.team) == (we.team, they.team)
    assert we.runner("StartRun", **request).run.run_id == ours.run_id != theirs.run_id


def test_the_audit_log_has_only_the_teams_records(we, they):
    ours, theirs = start(we.runner), start(they.runner)
    assert [record.run_id for record in we.admin("ListAuditRecords").records] == [ours]
    assert not we.admin("ListAuditRecords", by=f"{they.team}-runner").records
    assert not we.admin("ListAuditRecords", run_id=theirs[:-1]).records


def test_a_token_that_moves_to_another_team_leaves_all_it_made_behind(on_each_engine):
    tenancy = on_each_engine
    ci = tenancy.serve(team_table("blue", runners=["ci"]) + team_table("red")).api
    request = {"request_id": "once", "task": "Go.", "settings": SETTINGS}
    run = ci.expect(ci("StartRun", **request).run.run_id).run_id
    attempt = ci.expect(start_attempt(ci))
    opening = ci("OpenBatch", name="weekly", settings=SETTINGS, task_ids=["t"]).opening_id
    archive = ci("UploadArchive", {"data": archive_of("given")}).archive_id

    replace(tenancy.access_file, team_table("blue") + team_table("red", runners=["ci"]))
    until(lambda: standing(ci) == "red/runner", "the token to move")

    for name in (run, "last"):
        with refused("RUN_NOT_FOUND"):
            ci.get(name)
    for name in ("nightly", "last", attempt.batch_id):
        with refused("BATCH_NOT_FOUND"):
            ci("ReportBatch", batch=name)
    with refused("BATCH_NOT_FOUND"):
        ci("StartAttempt", opening_id=opening, task_id="t", run={"task": "Go.", "settings": SETTINGS})
    with refused("INVALID_ARGUMENT", "archive"):
        ci("StartRun", task="Go.", settings=SETTINGS, inputs=[{"archive_id": archive}])

    repeated = ci("StartRun", **request).run.run_id
    attempted = start_attempt(ci)
    assert listed(ci) == [attempted, repeated]
    blue = tenancy.caller("blue-viewer")
    assert listed(blue) == [attempt.run_id, run]
    for api, expected in [(blue, attempt.run_id), (ci, attempted)]:
        (task,) = api("ReportBatch", batch="nightly").batches[0].tasks
        assert [cell.run_id for cell in task.attempts] == [expected]


def test_what_was_made_with_no_access_file_is_the_default_teams(on_each_engine):
    tenancy = on_each_engine
    before = tenancy.serve(None)
    old = before.api.expect(start_attempt(before.api))
    request = {"request_id": "once", "task": "Go.", "settings": SETTINGS}
    repeatable = before.api.expect(before.api("StartRun", **request).run.run_id).run_id
    assert old.team == "default"
    before.process.signal(signal.SIGTERM)
    before.process.wait().ok()

    ci = tenancy.serve(team_table("default", runners=["ci"]) + team_table("blue")).api
    default, blue = tenancy.members("default"), tenancy.members("blue")
    assert listed(default.viewer) == [repeatable, old.run_id]
    assert default.viewer("ReportBatch", batch="nightly").batches[0].batch_id == old.batch_id
    assert len(default.admin("ListAuditRecords").records) == 2
    assert ci("StartRun", **request).run.run_id == repeatable
    assert start_attempt(ci) == old.run_id
    assert listed(blue.viewer) == []
    assert not blue.viewer("ListBatches").batches


def test_a_change_of_role_or_a_removal_takes_effect_and_ends_open_streams(tenancy):
    tenancy.serve(BLUE_AND_RED)
    blue = tenancy.members("blue")
    running = start(blue.runner, BLOCK)
    stopped = run_until("incomplete", blue.runner, "true", max_steps=1)
    _, keyboard = take_over(blue.approver, stopped)
    watches = ("WatchRun", "WatchTerminal", "WatchTrajectory", "FollowRun")
    streams = [blue.viewer(method, run_id=running) for method in watches]
    unchanged = blue.admin("WatchRun", run_id=running)
    for stream in (*streams, unchanged):
        next(stream)

    demoted = team_table("blue", viewers=[], runners=["blue-runner", "blue-approver"], approvers=[])
    replace(tenancy.access_file, demoted)
    for stream in (*streams, keyboard):
        with refused("NOT_ALLOWED"):
            list(stream)
    assert (standing(blue.viewer), standing(blue.approver)) == ("NOT_ALLOWED", "blue/runner")
    until(lambda: not blue.admin.get(stopped).taken_over_by, "the keyboard to be given up")
    blue.runner("CancelRun", run_id=running)
    assert list(unchanged)[-1].event.HasField("cancelled")


def test_a_token_can_be_added_and_removed_with_no_restart(tenancy):
    tenancy.serve(team_table("blue", admins=["blue-admin", "oncall"]))
    oncall, admin = tenancy.caller("oncall"), tenancy.caller("blue-admin")
    assert standing(oncall) == "UNAUTHENTICATED"
    stream = admin("WatchRun", run_id=start(admin, BLOCK))
    next(stream)

    replace(tenancy.token_file, f"oncall:{token_of('oncall')}\n")
    until(lambda: standing(oncall) == "blue/admin", "the new token to be let in")
    assert standing(admin) == "UNAUTHENTICATED"
    with pytest.raises(grpc.RpcError) as ended:
        list(stream)
    assert ended.value.code().name in ("PERMISSION_DENIED", "UNAUTHENTICATED")


@pytest.mark.parametrize("damage", ["broken", "missing"])
def test_a_file_that_goes_bad_is_logged_and_the_last_good_one_stays(tenancy, damage):
    agent = tenancy.serve(BLUE_AND_RED)
    viewer = tenancy.caller("blue-viewer")
    logged = len(agent.process.stderr)
    if damage == "broken":
        replace(tenancy.access_file, "[teams.blue\n")
        replace(tenancy.token_file, "ci:tiny\n")
    else:
        tenancy.access_file.unlink()
    until(lambda: "WARN" in agent.process.stderr[logged:] or "ERROR" in agent.process.stderr, "a warning")
    assert standing(viewer) == "blue/viewer"
    assert "tiny" not in agent.process.stderr

    replace(tenancy.token_file, f"blue-viewer:{token_of('blue-viewer')}\n")
    admin = tenancy.caller("blue-admin")
    until(lambda: standing(admin) == "UNAUTHENTICATED", "a token to be withdrawn even so")
    replace(tenancy.access_file, team_table("red", admins=["blue-viewer"]))
    until(lambda: standing(viewer) == "red/admin", "the mended file to be read")


def test_a_file_that_is_replaced_as_kubernetes_does_it_is_read_again(tenancy):
    volume = tenancy.scratch.root / "volume"

    def publish(team):
        """The versions have one size and one time, so only their contents differ."""
        version = volume / f"..{team}"
        version.mkdir(parents=True)
        (version / "access.toml").write_text(f'[teams.{team}]\nrunners = ["ci"]\n')
        os.utime(version / "access.toml", (0, 0))
        (volume / "..data_tmp").symlink_to(version.name)
        (volume / "..data_tmp").replace(volume / "..data")

    publish("blue")
    (volume / "access.toml").symlink_to("..data/access.toml")
    ci = tenancy.serve(None, "--access", volume / "access.toml").api
    assert standing(ci) == "blue/runner"
    publish("pink")
    until(lambda: standing(ci) == "pink/runner", "the new version to be read")


def test_files_from_a_windows_editor_are_read(tenancy):
    def as_on_windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    replace(tenancy.token_file, as_on_windows(tenancy.token_file.read_text()))
    ci = tenancy.serve(as_on_windows(team_table("blue", runners=["ci"]))).api
    assert standing(ci) == "blue/runner"


BAD_FILES = {
    "not TOML": ("[teams.blue\n", "line 1"),
    "unknown key": ('[teams.blue]\nadmin = ["ops"]\n', "`admin`"),
    "unknown table": ("[ceiling]\nmax_steps = 1\n", "`ceiling`"),
    "unknown ceiling": ("[ceilings]\nmax_step = 1\n", "`max_step`"),
    "two roles": ('[teams.blue]\nviewers = ["oncall"]\nadmins = ["oncall"]\n', "oncall"),
    "two teams": ('[teams.blue]\nviewers = ["oncall"]\n[teams.red]\nviewers = ["oncall"]\n', "oncall"),
    "team's name": ('[teams."a b"]\n', "a b"),
    "negative runs": ("[teams.blue]\nmax_runs = -1\n", "line 2"),
    "negative dollars": ("[teams.blue]\nmax_monthly_cost = -5\n", "line 2"),
    "dollars as text": ('[teams.blue]\nmax_monthly_cost = "$5"\n', "line 2"),
    "not a number": ("[ceilings]\nmax_cost = nan\n", "line 2"),
    "time": ('[ceilings]\nmax_time = "soon"\n', "line 2"),
    "confirm": ('[policy]\nconfirm = "sometimes"\n', "confirm"),
    "unknown key of the policy": ("[policy]\nbuiltin = false\n", "builtin"),
    "rule": ('[[policy.rule]]\nname = "mine"\naction = "deny"\narguments = "(open"\n', "(open"),
    "price": ('[prices]\n"openai/qwen3" = "cheap"\n', "openai/qwen3"),
}


@pytest.mark.parametrize(("text", "named"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_stops_the_start_and_the_fault_is_named(tenancy, text, named):
    tenancy.access_file.write_text(text + team_table("green"))
    said = tenancy.refuses_to_serve("--access", tenancy.access_file)
    assert "access.toml" in said and named in said


def test_the_access_file_must_exist_have_a_team_and_come_with_tokens(tenancy):
    assert "access.toml" in tenancy.refuses_to_serve("--access", tenancy.access_file)
    tenancy.access_file.write_text("")
    assert "no team" in tenancy.refuses_to_serve("--access", tenancy.access_file)
    tenancy.access_file.write_text(BLUE_AND_RED)
    scratch = tenancy.scratch
    serve = ("serve", "agent", "--listen", f"unix:{scratch.root}/agent.sock", "--access", tenancy.access_file)
    assert "token" in failure_of(scratch, *serve, "--executor", f"unix:{scratch.root}/none.sock")
    assert "--local" in failure_of(scratch, *serve, "--token-file", tenancy.token_file, "--local")
