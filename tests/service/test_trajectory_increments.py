"""An incremental watcher of a trajectory gets only what is new, and ends with the export's very bytes."""

import json
import threading

from scripted_model import DONE

from .scripts import typing
from .team import Team

REASONING_BYTES = 600_000


def test_increments_add_up_to_the_export_and_repeat_no_settled_step(team: Team):
    release = threading.Event()

    def last(_):
        release.wait(60)
        return DONE

    large = {"text": typing("true"), "message": {"reasoning_content": "x" * REASONING_BYTES}}
    team.script(large, typing("true"), last)
    api = team.agent().api
    run = api.start(context_window=10_000_000)

    file, new, sizes_after_release = b"", b"", []
    for piece in api("WatchTrajectory", run_id=run, incremental=True):
        assert piece.kept_bytes <= len(file)
        new += piece.data
        if not piece.is_last:
            continue
        if release.is_set():
            sizes_after_release.append(len(new))
        file = file[: piece.kept_bytes] + new
        new = b""
        if json.loads(file)["extra"]["steps_used"] == 2:
            release.set()

    assert file == b"".join(piece.data for piece in api("ExportRun", run_id=run))
    assert json.loads(file)["extra"]["run_outcome"] == "completed"
    assert len(file) > REASONING_BYTES > 10 * sum(sizes_after_release) > 0
