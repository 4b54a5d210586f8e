"""Agents stand in for each other."""

from .kube import SUPPORT_IMAGE, until
from .release import CountingRun, Release, assert_complete_with_each_command_typed_once


def start_runs(team: Release) -> list[CountingRun]:
    runs = [team.start_counting(f"--image={SUPPORT_IMAGE}"), *(team.start_counting() for _ in range(3))]
    for run in runs:
        run.host()
    return runs


def finish(team: Release, runs: list[CountingRun]) -> None:
    for run in runs:
        run.wait_for_steps()
    team.settle("agent", 2)
    team.wait_for_service()
    assert_complete_with_each_command_typed_once(*runs)
    until("the run's pod goes, though the agent that made it is gone", lambda: not team.runs_namespace.pods())


def test_runs_complete_across_force_deleted_agents(team: Release) -> None:
    runs = start_runs(team)
    # No node has room for this pod, so its agent dies before the journal knows of it.
    waiting = team.start_counting(f"--image={SUPPORT_IMAGE}", "--cpu=10000")
    (orphan,) = until("the pod is made", waiting.pods)

    # Both, so that whichever drives a run is among them.
    team.namespace.kubectl("delete", "pod", *team.names("agent"), "--force", "--grace-period=0")
    team.settle("agent", 2)
    until("the orphan is swept", lambda: orphan not in waiting.pods())
    team.wait_for_service()
    team.attempt("cancel", waiting.id)
    assert waiting.wait_for_stop()["run_outcome"] == "cancelled"
    finish(team, runs)


def test_runs_complete_across_a_rolling_upgrade(team: Release) -> None:
    runs, agents, executors = start_runs(team), team.names("agent"), team.names("pool")
    team.upgrade({"agent": {"maxRuns": 500}})
    until("the old agents are gone", lambda: not agents & team.names("agent"))
    finish(team, runs)
    assert team.names("pool") == executors


def test_runs_complete_across_an_upgrade_that_replaces_the_pool_too(team: Release) -> None:
    runs, agents, executors = start_runs(team), team.names("agent"), team.names("pool")
    # Every pod has this value, as it has the version.
    team.upgrade({"logFormat": "text"})
    until("the old agents are gone", lambda: not agents & team.names("agent"))
    finish(team, runs)
    until("the old executor exits", lambda: not executors & team.names("pool"))
