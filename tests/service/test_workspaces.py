"""Checkpoints on PostgreSQL, through any replica."""

import threading

from harness import until

from .scripts import typing
from .team import LEASE, Team

SANDBOX = ("--sandbox", "--network", "none")
WRITE = typing("head -c 3M /dev/urandom > large; md5sum large > sum")


def test_a_fork_has_its_files_after_the_original_is_deleted(team: Team):
    first, second = team.agent(), team.agent()
    team.script(WRITE, typing("rm large"))
    original = team.cli(first, "run", "Task.", *SANDBOX, "--json").expect("completed")["run_id"]
    team.script(WRITE, typing("true"))
    fork = team.cli(second, "fork", original, "--at-step", 1, "--json").expect("completed")["run_id"]
    team.cli(second, "delete", original).ok()
    again = team.cli(first, "fork", fork, "--check", "md5sum -c sum", "--json").expect("completed")
    assert again["check_passed"]
    assert team.cli(first, "diff", fork, "--names-only").ok().stdout == "A large\nA sum\n"


def test_a_run_outlives_its_replica_and_its_executor_together(team: Team):
    doomed = team.executor()
    first = team.agent(lease=LEASE)
    release = threading.Event()
    team.script(WRITE, typing("true"), lambda _: release.wait(60) and typing("true"))
    flags = (*SANDBOX, "--check", "md5sum -c sum", "--detach", "--json")
    run = team.cli(first, "run", "Task.", *flags).ok().json["run_id"]
    until(lambda: len(team.model.requests) == 3, "the third call")
    first.process.kill()
    doomed.process.kill()
    release.set()
    team.executor(listen=doomed.address)
    second = team.agent(lease=LEASE)
    assert team.cli(second, "watch", run, "--json").expect("completed")["check_passed"]
