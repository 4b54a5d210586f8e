"""Makes the dumps in this folder. It needs binaries that write format 1, as those of the first release do.

DECKHAND_BIN=FOLDER PYTHONPATH=tests/support python tests/runs/journals/format-1/record.py
"""

import contextlib
import re
import sqlite3
import subprocess
from pathlib import Path

from harness import Scratch, until
from postgres import Postgres
from scripted_model import DONE, reply

# Stands for the scratch machine's folder. It is as long, since paths are in protobuf messages too.
ROOT = "/tmp/dh-00000000"


def typing(*lines: str) -> str:
    return reply(*((f"{line}\n", 30) for line in lines))


def record(scratch: Scratch, *service_flags: str) -> None:
    service = scratch.serve("agent", "--local", *service_flags)
    scratch.env["DECKHAND_SERVER"] = service.address
    given = scratch.home / "given"
    given.write_text("the input\n")
    files = ["--copy-in", given, "--copy-out", f"result:{scratch.home}"]

    model = scratch.model(typing("echo early > result"), typing("seq 3000; echo late > result"), DONE)
    finished = scratch.run(model, *files, task="Finished.").expect("completed")
    fork = scratch.deckhand("fork", finished["run_id"], "--json", "--at-step", 1, "--max-steps", 1)
    fork.expect("incomplete", "max_steps")

    model = scratch.model(typing("echo waiting > result"), typing("rm -rf victim"))
    scratch.run(model, *files, task="Waiting.").expect("awaiting_confirm")

    model = scratch.model(typing("touch first-half; sleep 60", "touch second-half"))
    scratch.start_run(model, *files, task="Killed.")
    until((scratch.work / "first-half").exists, "half of the batch")
    service.kill()


def save(name: str, dump: str, scratch: Scratch) -> None:
    root = str(scratch.root)
    assert len(root) == len(ROOT)
    dump = dump.replace(root, ROOT)
    dump = re.sub(root.encode().hex(), ROOT.encode().hex(), dump, flags=re.IGNORECASE)
    Path(__file__).with_name(name).write_text(dump)


def main() -> None:
    with Scratch() as scratch:
        record(scratch)
        with contextlib.closing(sqlite3.connect(scratch.state / "journal.db")) as journal:
            save("sqlite.sql", "".join(f"{line}\n" for line in journal.iterdump()), scratch)

    with Postgres() as postgres, Scratch() as scratch:
        url = postgres.new_database()
        record(scratch, "--database-url", url, "--lease", "2s")
        pg_dump = ["pg_dump", "--inserts", "--no-owner", url]
        dump = subprocess.run(pg_dump, check=True, stdout=subprocess.PIPE, text=True).stdout
        # Without the settings and commands that only some versions of PostgreSQL know.
        dump = re.sub(r"(?m)^(--.*|SET .*|\\(un)?restrict .*|)\n", "", dump)
        save("postgres.sql", dump, scratch)


if __name__ == "__main__":
    main()
