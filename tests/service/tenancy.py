"""An installation that several teams share by an access file.

Each team has a token for each role, named TEAM-ROLE. Each run carries its own script in its task, so many
tests can share one installation.
"""

import contextlib
import functools
import io
import json
import re
import secrets
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from harness import Argument, Ended, Environment, Scratch, until
from postgres import Postgres
from scripted_model import DONE, Json, Request

from .api import Api, reason_of
from .team import TOKENS, Service, Team

ROLES = ("viewer", "runner", "approver", "admin")
ENGINES = ("sqlite", "postgres")
SPARE_TEAMS = tuple(f"team-{number}" for number in range(48))
MODEL = "openai/scripted"
TOKENS_A_CALL = 1000
DOLLAR_A_CALL = f'[prices]\n"{MODEL}" = "input=1000,output=1000"\n'

# The built-in policy asks about this. Typed, it removes only a folder of the test's own.
RISKY = "rm -rf victim"
# Outlasts any test.
BLOCK = "sleep 600"


@functools.cache
def token_of(name: str) -> str:
    return TOKENS.get(name) or secrets.token_hex(16)


def team_table(name: str, **fields: object) -> str:
    """A team's part of an access file."""
    members = {f"{role}s": [f"{name}-{role}"] for role in ROLES}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in {**members, **fields}.items()]
    return f"[teams.{name}]\n{''.join(lines)}"


BLUE_AND_RED = team_table("blue") + team_table("red")
ALL_TEAMS = BLUE_AND_RED + "".join(map(team_table, SPARE_TEAMS))


def task_of(*steps: str | Json) -> str:
    """A task that has the model take these steps: a line to enter, or a whole command."""
    return f"Take the steps {json.dumps(steps)} and stop."


def follow_the_task(request: Request) -> Json:
    script = re.search(r"Take the steps (.*) and stop\.", request.body["messages"][0]["content"])
    steps = json.loads(script[1]) if script else []
    text = DONE
    if request.turn < len(steps):
        step = steps[request.turn]
        command = {"keystrokes": f"{step}\n", "duration": 120} if isinstance(step, str) else step
        text = json.dumps({"analysis": "Seen.", "plan": "Go on.", "commands": [command]})
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": TOKENS_A_CALL - 1, "completion_tokens": 1, "total_tokens": TOKENS_A_CALL}
    return {
        "body": {"id": "c", "object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}
    }


def start(api: Api, *steps: str | Json, **settings: Any) -> str:
    return api.start(task=task_of(*steps), **settings)


def run_until(outcome: str, api: Api, *steps: str | Json, **settings: Any) -> str:
    """Starts a run, and returns its id once it has stopped with `outcome`."""
    return api.expect(start(api, *steps, **settings), outcome).run_id


def start_attempt(api: Api, *steps: str, batch: str = "nightly", **settings: Any) -> str:
    """Opens a batch of one task, and returns the id of its run."""
    settings = {"model": MODEL, **settings}
    opening = api("OpenBatch", name=batch, settings=settings, task_ids=["t"])
    run = {"task": task_of(*steps), "settings": settings}
    return api("StartAttempt", opening_id=opening.opening_id, task_id="t", run=run).run.run_id


def listed(api: Api, **request: Any) -> list[str]:
    return [run.run_id for run in api("ListRuns", **request).runs]


def archive_of(name: str) -> bytes:
    """A tar archive of one empty file."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return data.getvalue()


def take_over(api: Api, run_id: str) -> tuple[str, Any]:
    """Waits for a run's keyboard. Returns the take-over's id, and the stream that keeps it."""
    stream = api("TakeOverRun", run_id=run_id)
    granted = next(piece for piece in stream if piece.has_keyboard)
    return granted.take_over_id, stream


def standing(api: Api) -> str:
    """The caller's TEAM/ROLE, or why it is refused."""
    try:
        caller = api("GetCaller")
    except grpc.RpcError as error:
        return reason_of(error) or error.code().name
    return f"{caller.team}/{('none', *ROLES)[caller.role]}"


def replace(path: Path, text: str) -> None:
    """Writes a file so that no reader sees a part of it."""
    new = path.with_suffix(".new")
    new.write_bytes(text.encode())
    new.replace(path)


@dataclass(frozen=True)
class Members:
    """A team's connections to one replica."""

    team: str
    viewer: Api
    runner: Api
    approver: Api
    admin: Api


class Tenancy(Team):
    """With no `database`, the journal is in SQLite."""

    def __init__(self, scratch: Scratch, database: str = "") -> None:
        super().__init__(scratch, database)
        self.model.script = (follow_the_task,)
        self.access_file = scratch.root / "access.toml"
        self.token_file = self._tokens
        teams = ("blue", "red", "default", *SPARE_TEAMS)
        names = [*TOKENS, *(f"{team}-{role}" for team in teams for role in ROLES)]
        self.token_file.write_text("".join(f"{name}:{token_of(name)}\n" for name in names))
        self._spare_teams = iter(SPARE_TEAMS)

    def serve(self, access: str | None, *flags: Argument, **options: Any) -> Service:
        """Starts a replica with this text as its access file, or with no file."""
        if access is not None:
            replace(self.access_file, access)
            flags = ("--access", self.access_file, *flags)
        if not self.database:
            sqlite = {"DECKHAND_DATABASE_URL": None, "DECKHAND_STATE": str(self.scratch.state)}
            options["env"] = {**sqlite, **options.get("env", {})}
        return self.agent(*flags, **options)

    def refuses_to_serve(self, *flags: Argument, env: Environment | None = None) -> str:
        """Asserts that a replica does not start with these flags, and returns what it says."""
        listening = ("--listen", "127.0.0.1:0", "--token-file", self.token_file)
        pool = ("--executor", f"unix:{self.scratch.root}/none.sock")
        return failure_of(self.scratch, "serve", "agent", *listening, *pool, *flags, env=env)

    def caller(self, name: str, agent: Service | None = None) -> Api:
        """A token's connection, by default to the newest replica."""
        return self.connect((agent or self.agents[-1]).address, token_of(name))

    def members(self, team: str, agent: Service | None = None) -> Members:
        return Members(team, *(self.caller(f"{team}-{role}", agent) for role in ROLES))

    def new_team(self) -> Members:
        """One of ALL_TEAMS that has done nothing yet."""
        return self.members(next(self._spare_teams))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch.work))

    def deckhand(self, name: str, *words: Argument) -> Ended:
        """Runs the command line with a token, against the newest replica."""
        return self.cli(self.agents[-1], *words, env={"DECKHAND_TOKEN": token_of(name)})


def failure_of(scratch: Scratch, *words: Argument, env: Environment | None = None) -> str:
    """What a server says as it refuses to start. One that starts fails the test at once."""
    process = scratch.start(*words, env=env)

    def has_started() -> bool:
        return "listening on" in process.stderr or bool(process.stdout)

    until(lambda: process.popen.poll() is not None or has_started(), "a start or a refusal")
    assert not has_started(), process.stderr
    ended = process.wait()
    assert ended.code != 0 and "error:" in ended.stderr and "panicked" not in ended.stderr, ended
    return ended.stderr


@contextlib.contextmanager
def installed(postgres: Postgres | None = None) -> Iterator[Tenancy]:
    """A tenancy on a scratch machine of its own, for a fixture of any scope."""
    database = postgres.new_database() if postgres else ""
    with Scratch() as scratch:
        tenancy = Tenancy(scratch, database)
        with tenancy:
            yield tenancy
    if postgres:
        postgres.drop_database(database)
