"""The scripted model as a stopwatch. It never parses a request, so a long history costs it little."""

import json
import random
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import scripted_model
from harness import Process, until

# With a duration of zero Terminus-2 does not sleep at all, which is its best case.
COMMAND = ("true\n", 0)
TASK_NUMBER = re.compile(rb"Do task #(\d+)\.")
PATIENCE_SECONDS = 900


def task(number: int) -> str:
    return f"Do task #{number}."


@dataclass(frozen=True)
class Call:
    """When a request had arrived in full, and when its answer left, on the monotonic clock."""

    asked: float
    answered: float


class TimedModel(scripted_model.ScriptedModel):
    """Gives each run `steps` batches of `commands`, then two claims of completion, each after `think` s.

    With `holds`, every run's last call waits for `release`, so that all are alive together to be weighed.
    `first` takes the place of the first batch, and `step` of the others.
    """

    def __init__(
        self,
        steps: int,
        think: tuple[float, float] = (0, 0),
        holds: bool = False,
        commands: int = 1,
        first: str | None = None,
        step: str | None = None,
    ) -> None:
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.steps, self.think = steps, think
        self.step = step or scripted_model.reply(*[COMMAND] * commands)
        self.first = first
        self.calls: dict[int, list[Call]] = defaultdict(list)
        self.at_last_call: list[int] = []
        self.release = threading.Event()
        if not holds:
            self.release.set()

    def wait_until_held(self, runs: int, driver: Process) -> None:
        def all_held() -> bool:
            assert driver.popen.poll() is None, f"the runs stopped early: {driver.stderr[-2000:]}"
            return len(self.at_last_call) >= runs

        until(all_held, f"{runs} runs to reach their last step", PATIENCE_SECONDS)

    def check(self, runs: int) -> None:
        """A figure counts only if every run made every call, once."""
        made = [len(calls) for calls in self.calls.values()]
        assert made == [self.steps + 2] * runs, f"wanted {runs} runs of {self.steps + 2} calls, got {made}"

    def step_seconds(self, run: int = 0) -> list[float]:
        """From each answer with a command to the next request: all of a step but the model."""
        return [b.asked - a.answered for a, b in pairwise(self.calls[run][: self.steps + 1])]


class _Handler(scripted_model._Handler):
    server: TimedModel

    def do_POST(self) -> None:
        model, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        asked, number = time.monotonic(), TASK_NUMBER.search(body)
        assert number, "the request does not hold its task"
        calls = model.calls[int(number[1])]
        if model.think[1]:
            time.sleep(random.uniform(*model.think))
        if len(calls) > model.steps:
            model.at_last_call.append(int(number[1]))
            model.release.wait()
        text = model.step if len(calls) < model.steps else scripted_model.DONE
        if model.first and not calls:
            text = model.first
        request = scripted_model.Request(time.time(), self.path, {}, {"model": "scripted"})
        data = json.dumps(scripted_model._body({"text": text}, request, len(body))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        calls.append(Call(asked, time.monotonic()))
        self.wfile.write(data)
