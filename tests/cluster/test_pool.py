"""Executors come and go."""

from collections.abc import Iterator

import pytest

from .kube import name_of, until
from .release import CountingRun, Release, assert_complete_with_each_command_typed_once
from .writers import Writers


@pytest.fixture(autouse=True)
def one_executor(team: Release) -> Iterator[None]:
    team.settle("pool", 1)
    yield
    team.scale_pool(1)
    team.settle("pool", 1)


def occupy_every_executor(team: Release) -> dict[CountingRun, str]:
    """Starts runs until each executor has one, and returns where they are."""
    hosts: dict[CountingRun, str] = {}

    def start_another() -> bool:
        run = team.start_counting()
        hosts[run] = run.host()
        return set(hosts.values()) == team.names("pool")

    until("every executor has a run", start_another)
    return hosts


def test_added_executors_get_work_with_no_agent_restarted(team: Release) -> None:
    agents = team.lives("agent")
    team.scale_pool(3)
    team.settle("pool", 3)
    hosts = occupy_every_executor(team)
    assert_complete_with_each_command_typed_once(*hosts)
    assert len(set(hosts.values())) == 3
    assert team.lives("agent") == agents


def test_a_removed_executor_finishes_its_runs_and_gets_no_more(team: Release) -> None:
    team.scale_pool(2)
    team.settle("pool", 2)
    hosts = occupy_every_executor(team)
    team.scale_pool(1)
    until("one executor drains", lambda: len(team.ready("pool")) == 1)
    staying = name_of(team.ready("pool")[0])
    next(run for run, host in hosts.items() if host != staying).wait_for_steps(3)

    later = [team.start_counting() for _ in range(3)]
    assert {run.host() for run in later} == {staying}
    assert_complete_with_each_command_typed_once(*hosts, *later)
    until("the drained executor exits", lambda: team.names("pool") == {staying})


def test_a_run_with_checkpoints_leaves_an_evicted_executor_with_its_files(team: Release) -> None:
    writers = Writers.start(team, 1, "--checkpoint=on")
    (executor,) = team.names("pool")
    team.namespace.evict(executor)
    until("the executor exits", lambda: executor not in team.names("pool"))
    writers.finish()
    assert writers.count_with_a_lost_write() == 0


def test_the_runs_of_a_deleted_executor_are_incomplete_and_resume_on_request(team: Release) -> None:
    runs = [team.start_counting() for _ in range(2)]
    (executor,) = {run.host() for run in runs}
    team.namespace.kubectl("delete", "pod", executor, "--grace-period=1")
    stops = [run.wait_for_stop() for run in runs]
    team.settle("pool", 1)

    for run, stop in zip(runs, stops, strict=True):
        assert (stop["run_outcome"], stop["incomplete_reason"]) == ("incomplete", "connection_lost")
        assert stop["resumable"] and run.show() == stop
        team.deckhand("resume", run.id, "--detach")
    for run, stop in zip(runs, stops, strict=True):
        run.wait_for_steps()
        assert_complete_with_each_command_typed_once(run, since_turn=stop["steps_used"])
        assert {run.host()} == team.names("pool")
