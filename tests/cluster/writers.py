"""Runs that add to a file at every step, so that a fault which loses or mixes up files fails their check."""

from __future__ import annotations

import uuid
from dataclasses import dataclass

from .kube import Json, until
from .release import Release, task

# The file has the run's own numbers, from 1, with no gap and none twice.
CHECK = 'test -s numbers && seq -f "$OWNER %g" "$(wc -l < numbers)" | cmp - numbers'


@dataclass(frozen=True)
class Writers:
    """They take steps until their gate is opened."""

    release: Release
    ids: list[str]
    gate: str

    @staticmethod
    def start(release: Release, count: int, *flags: str) -> Writers:
        """Returns once each has a file to lose."""
        gate = f"/tmp/{uuid.uuid4()}"
        run = ("run", *task("write", gate), f"--check={CHECK}", "--detach", "--json", *flags)
        started = release.each((*run, f"--env=OWNER=run{n}") for n in range(count))
        writers = Writers(release, [run["run_id"] for run in started], gate)
        writers.wait_for_checkpoints()
        return writers

    def runs(self) -> list[Json]:
        listed = {run["run_id"]: run for run in self.release.deckhand("list")["runs"]}
        return [listed[run_id] for run_id in self.ids]

    def wait_for_checkpoints(self) -> None:
        """Until each has a checkpoint of a step that it has not yet begun."""
        begun = {run["run_id"]: run["steps_used"] for run in self.runs()}

        def has_gone_on(run: Json) -> bool:
            assert run["run_outcome"] is None, run
            return (run.get("checkpoint_step") or 0) > begun[run["run_id"]]

        until("every run has a new checkpoint", lambda: all(map(has_gone_on, self.runs())))

    def finish(self) -> None:
        """Requires that each write more, and then pass its check."""
        self.wait_for_checkpoints()
        self.release.support.namespace.kubectl("exec", "model", "--", "touch", self.gate)
        until("every run stops", lambda: all(run["run_outcome"] for run in self.runs()))
        for run in self.runs():
            assert (run["run_outcome"], run["check_passed"]) == ("completed", True), run

    def count_with_a_lost_write(self) -> int:
        trajectories = self.release.each(("export", run_id) for run_id in self.ids)
        return sum(map(has_repeated_a_write, trajectories))


def has_repeated_a_write(trajectory: Json) -> bool:
    """The model does so only when it is told of a loss."""
    calls = (call for step in trajectory["steps"] for call in step.get("tool_calls", []))
    writes = [call["arguments"]["keystrokes"] for call in calls if "keystrokes" in call["arguments"]]
    return len(set(writes)) < len(writes)
