"""The audit log, and the commands that show it and the caller."""

from datetime import datetime

from harness import until
from scripted_model import DONE

from .api import refused
from .tenancy import (
    BLOCK,
    MODEL,
    RISKY,
    run_until,
    start,
    start_attempt,
    take_over,
    task_of,
    team_table,
)


def records(members, **request):
    """Oldest first."""
    return members.admin("ListAuditRecords", **request).records[::-1]


def deeds(members, **request):
    """Who did what, with each token known by its role."""
    return [(record.by.rpartition("-")[2], record.action) for record in records(members, **request)]


def test_an_admin_who_ends_anothers_take_over_is_recorded(we):
    run = run_until("awaiting_confirm", we.runner, "rm -rf first")
    _, stream = take_over(we.approver, run)
    we.admin("HandBackRun", run_id=run)
    list(stream)
    assert deeds(we)[1:] == [("approver", "took_over"), ("admin", "revoked"), ("approver", "handed_back")]


def test_each_action_is_recorded_with_its_token_and_outlives_the_run(shared, we):
    steps = ("rm -rf first", "rm -rf second", BLOCK)
    run = run_until("awaiting_confirm", we.runner, *steps)
    keyboard, stream = take_over(we.approver, run)
    we.approver("TypeKeys", run_id=run, take_over_id=keyboard, sequence=1, keys="hunter2-unsent")
    we.approver("HandBackRun", run_id=run, take_over_id=keyboard)
    list(stream)
    for decider, decision in [(we.approver, "DECISION_APPROVE"), (we.admin, "DECISION_DENY")]:
        we.viewer.expect(run, "awaiting_confirm")
        decider("ResumeRun", run_id=run, decision=decision)
    until(lambda: we.viewer.get(run).steps_used == 3, "the third reply")
    we.runner("TellRun", run_id=run, message="Use uv.")
    we.approver("CancelRun", run_id=run)
    we.viewer.expect(run, "cancelled")
    we.runner("ResumeRun", run_id=run)
    we.viewer.expect(run)
    we.admin("DeleteRuns", run_id=run)

    assert deeds(we) == [
        ("runner", "started"),
        ("approver", "took_over"),
        ("approver", "handed_back"),
        ("approver", "approved"),
        ("admin", "denied"),
        ("runner", "told"),
        ("approver", "cancelled"),
        ("runner", "resumed"),
        ("admin", "deleted"),
    ]
    log = records(we)
    assert log == records(we, run_id=run) == records(we, run_id=run[:8])
    assert {(record.run_id, record.team) for record in log} == {(run, we.team)}
    times = [datetime.fromisoformat(record.time) for record in log]
    assert times == sorted(times) and all(time.tzinfo for time in times)
    for record, step, line in [(log[3], 1, steps[0]), (log[4], 2, steps[1])]:
        assert all(words in record.detail for words in (f"step {step}", "recursive delete", line))
    assert "hunter2" not in str(log)


def test_a_fork_an_apply_an_attempt_and_a_deletion_of_many_are_recorded(shared, we):
    sandbox = {"sandbox": True, "network": "NETWORK_NONE", "workdir": str(shared.new_folder())}
    run = run_until("completed", we.runner, "touch made", **sandbox)
    fork = we.runner.expect(we.approver("ForkRun", run_id=run, at_step=1).run.run_id).run_id
    we.runner("ApplyRun", run_id=run)
    attempt = we.runner.expect(start_attempt(we.runner)).run_id
    assert we.admin("DeleteRuns", older_than_seconds=0).deleted == 3

    deleted = ("admin", "deleted")
    assert deeds(we, run_id=run) == [("runner", "started"), ("runner", "applied"), deleted]
    assert deeds(we, run_id=fork) == [("approver", "forked"), deleted]
    assert deeds(we, run_id=attempt) == [("runner", "started"), deleted]
    assert run in records(we, run_id=fork)[0].detail


def test_a_repeated_request_is_recorded_once(we):
    def twice(api, method, **request):
        api(method, **request)
        return api(method, **request).run.run_id

    task = task_of(RISKY, BLOCK)
    run = twice(we.runner, "StartRun", request_id="start", task=task, settings={"model": MODEL})
    we.viewer.expect(run, "awaiting_confirm")
    twice(we.approver, "ResumeRun", request_id="approve", run_id=run, decision="DECISION_APPROVE")
    twice(we.runner, "TellRun", request_id="tell", run_id=run, message="Use uv.")
    twice(we.runner, "CancelRun", run_id=run)
    twice(we.runner, "ForkRun", request_id="fork", run_id=run)
    assert [action for _, action in deeds(we)] == ["started", "approved", "told", "cancelled", "forked"]


def test_a_message_is_recorded_when_it_is_sent_and_not_when_the_model_reads_it(we):
    run = start(we.runner, BLOCK)
    until(lambda: we.viewer.get(run).steps_used, "the first reply")
    we.approver("TellRun", run_id=run, message="Use uv.")
    assert deeds(we) == [("runner", "started"), ("approver", "told")]


def test_what_changed_nothing_is_not_recorded(we):
    run = run_until("completed", we.runner)
    we.runner("CancelRun", run_id=run)
    we.admin("DeleteRuns", selection={"run_id": run, "dry_run": True})
    with refused("NOT_AWAITING_CONFIRM"):
        we.approver("ResumeRun", run_id=run, decision="DECISION_APPROVE")
    with refused("RUN_HAS_STOPPED"):
        we.runner("TellRun", run_id=run, message="Late.")
    assert deeds(we) == [("runner", "started")]


def test_pages_skip_and_repeat_nothing_while_the_log_grows(we):
    runs = [start(api) for api in (we.runner, we.approver, we.runner, we.approver, we.admin)]
    whole = list(we.admin("ListAuditRecords").records)
    assert [record.run_id for record in whole] == runs[::-1]
    assert deeds(we, by=f"{we.team}-approver") == [("approver", "started")] * 2

    pages = [we.admin("ListAuditRecords", page_size=2)]
    while pages[-1].next_page_token:
        start(we.runner)
        pages.append(we.admin("ListAuditRecords", page_size=2, page_token=pages[-1].next_page_token))
    assert [list(page.records) for page in pages] == [whole[:2], whole[2:4], whole[4:]]
    with refused("INVALID_ARGUMENT", "page"):
        we.admin("ListAuditRecords", page_token="nonsense")
    with refused("INVALID_ARGUMENT", "id"):
        records(we, run_id="%")
    assert records(we, by="%") == []


def test_a_detail_is_cut_to_its_limit_and_its_escapes_stay_text(shared, we):
    line = "echo \x1b]0;title\x07\x1b[2J\x9b31m\x00\rforged\nline " + "é" * 3000
    run = run_until("awaiting_confirm", we.runner, line, confirm="CONFIRM_ALWAYS")
    we.approver("ResumeRun", run_id=run, decision="DECISION_DENY")
    detail = records(we)[-1].detail
    assert "title" in detail and 1000 < len(detail.encode()) <= 2000

    shown = shared.deckhand(f"{we.team}-admin", "audit").ok().stdout
    assert "title" in shown
    assert all(character.isprintable() or character == "\n" for character in shown)
    assert not any(row.startswith(("forged", "line")) for row in shown.splitlines())


def test_the_command_prints_the_log_for_an_admin(shared, we):
    first = run_until("completed", we.runner)
    second = run_until("completed", we.approver)
    we.admin("DeleteRuns", run_id=first)

    def audit(*words):
        printed = shared.deckhand(f"{we.team}-admin", "audit", "--json", *words).ok().json
        return [(record["action"], record["run_id"]) for record in printed["records"]]

    assert audit() == [("deleted", first), ("started", second), ("started", first)]
    assert audit(first) == [("deleted", first), ("started", first)]
    assert audit("--by", f"{we.team}-approver") == [("started", second)]
    assert audit("--limit", 1) == [("deleted", first)]
    newest = shared.deckhand(f"{we.team}-admin", "audit", "--limit", 1).ok().stdout
    assert all(words in newest for words in (f"{we.team}-admin", "deleted", first[:8]))

    denied = shared.deckhand(f"{we.team}-approver", "audit")
    assert denied.code != 0 and not denied.stdout
    assert denied.stderr.startswith("error:") and "admin" in denied.stderr


def test_whoami_gives_the_team_the_role_and_the_limits(tenancy):
    tenancy.serve(team_table("blue", max_runs=20, max_monthly_cost=500) + "[ceilings]\nmax_steps = 123\n")
    caller = tenancy.deckhand("blue-approver", "whoami", "--json").ok().json
    expected = {"name": "blue-approver", "team": "blue", "role": "approver", "max_runs": 20}
    assert caller.items() >= {**expected, "max_monthly_cost": 500, "monthly_cost": 0}.items()
    assert caller["ceilings"]["max_steps"] == 123
    shown = tenancy.deckhand("blue-approver", "whoami").ok().stdout
    assert all(word in shown for word in ("blue-approver", "20", "500", "123"))

    unlisted = tenancy.deckhand("qa", "whoami")
    assert unlisted.code != 0 and "qa" in unlisted.stderr


def test_a_local_journal_has_a_log_too(scratch):
    run = scratch.run(scratch.model(DONE)).expect("completed")["run_id"]
    scratch.deckhand("delete", run).ok()
    log = scratch.deckhand("audit", "--json").ok().json["records"]
    assert [(record["by"], record["action"]) for record in log] == [
        ("local", "deleted"),
        ("local", "started"),
    ]
    caller = scratch.deckhand("whoami", "--json").ok().json
    assert (caller["name"], caller["role"]) == ("local", "admin")
