"""Agents stand in for each other."""

import json

from .kube import SUPPORT_IMAGE, until
from .release import CountingRun, Release, assert_complete_with_each_command_typed_once


def start_runs(team: Release) -> list[CountingRun]:
    runs = [team.start_counting(f"--image={SUPPORT_IMAGE}"), *(team.start_counting() for _ in range(2))]
    for run in runs:
        run.host()
    return runs


def finish(team: Release, runs: list[CountingRun]) -> None:
    """Each run needs three more replies once its gate is open, and only the new agents can ask for them."""
    team.settle("agent", 2)
    assert_complete_with_each_command_typed_once(*runs)
    until("the run's pod goes, though the agent that made it is gone", lambda: not team.runs_namespace.pods())


def test_runs_complete_across_force_deleted_agents(team: Release) -> None:
    # A container's first process takes no SIGSTOP from within.
    patch = {"spec": {"template": {"spec": {"shareProcessNamespace": True}}}}
    team.namespace.kubectl("patch", "deployment/deckhand-agent", f"--patch={json.dumps(patch)}")
    team.namespace.kubectl("rollout", "status", "deployment/deckhand-agent")
    team.settle("agent", 2)
    runs = start_runs(team)
    # No node has room for this pod, so its agent dies before the journal knows of it.
    waiting = team.start_counting(f"--image={SUPPORT_IMAGE}", "--cpu=10000")
    (orphan,) = until("the pod is made", waiting.pods)

    # Both, so that whichever drives a run is among them. Frozen first, or the kubelet's SIGTERM would let
    # them hand their runs over.
    agents = team.names("agent")
    for agent in agents:
        (pid,) = team.namespace.kubectl("exec", agent, "--", "pidof", "deckhand-agent").split()
        team.namespace.kubectl("exec", agent, "--", "bash", "-c", f"kill -STOP {pid}")
    team.namespace.kubectl("delete", "pod", *agents, "--force", "--grace-period=0")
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
