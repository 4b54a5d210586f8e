"""A journal with something for every screen, and the way to each screen. The replies are scripted."""

import json
import shlex
from collections.abc import Callable

from harness import BIN, Argument, Scratch
from invoice import FILES, FIX, TASK, TEST
from playwright.sync_api import Page, expect
from scripted_model import DONE, Turn

from .readings import button, enter, region, screen, step, take_over
from .services import Local
from .turns import Held, typing

SCRIPT = [
    typing("ls", analysis="Nothing has been run yet.", plan="See what is here."),
    typing(TEST, analysis="There is one module and its tests.", plan="Run the tests to see which fails."),
    typing("grep --color -n quantize *.py", analysis="2.625 became 2.62.", plan="Find the rounding."),
    typing(
        FIX,
        analysis="quantize has no rounding mode, so a half goes to the even digit.",
        plan="Round halves up.",
    ),
    typing(f"{TEST} -v", analysis="The edit is in place.", plan="Run the tests again."),
]
LAST_WORDS = (
    "The test passes now. total() rounded half a cent to the even digit, which is Decimal's default, so"
)
PRICE = ("--price", "input=3,output=15")


def in_a_box(scratch: Scratch) -> tuple[Argument, ...]:
    """Flags that keep this machine's name and folders out of the shell's prompt."""
    box = shlex.split(
        "bwrap --unshare-all --die-with-parent --hostname sandbox --ro-bind /usr /usr --ro-bind /etc /etc"
        " --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev"
        " --tmpfs /tmp --setenv HOME /tmp --setenv TMPDIR /tmp --setenv PATH /usr/bin --chdir /app"
    )
    box += ["--bind", str(scratch.work), "/app", "--ro-bind", str(BIN / "deckhand-executor"), "/executor"]
    return ("--executor", f"exec:{shlex.join(box)} /executor stdio", "--workdir", "/app")


def begin_the_fix(local: Local, *flags: Argument, delay: float = 0) -> str:
    """Starts a run that fixes a bug, and is then held in the middle of its last reply."""
    for name, text in FILES.items():
        (local.scratch.work / name).write_text(text)
    # In step with a reply's length, as a model's time is.
    turns: list[Turn] = [{"text": text, "delay": delay * len(text)} for text in SCRIPT]
    turns.append(Held(typing(analysis=f"{LAST_WORDS} it lost a cent."), until=LAST_WORDS))
    return local.begin(*turns, task=TASK, flags=(*PRICE, "--max-steps", 20, "--checkpoint", "on", *flags))


class Demo:
    def __init__(self, scratch: Scratch) -> None:
        self.local = local = Local(scratch)
        self.batches = [self._batch("baseline", "false"), self._batch("candidate", "true")]
        release = typing("rm -rf dist", "npm run build && npm publish --dry-run", plan="Build afresh.")
        self.held = local.run(release, task="Publish version 2.4 of the package.", flags=PRICE)
        flags = (*PRICE, "--max-steps", 1, "--label", "suite=nightly")
        local.run(typing("ls"), task="Move the settings page to the new form library.", flags=flags)
        local.run(
            {"status": 503, "text": "Overloaded"}, task="Find the slow query.", flags=("--llm-retries", 0)
        )
        self.live = begin_the_fix(local)

    def _batch(self, name: str, check: str) -> str:
        scratch = self.local.scratch
        checks = {"parse-dates": check, "flaky-upload": 'test "$DECKHAND_ATTEMPT" = 2'}
        tasks = [
            {"id": task, "task": f"Fix the test {task}.", "check": line} for task, line in checks.items()
        ]
        file = scratch.root / "tasks.jsonl"
        file.write_text("\n".join(map(json.dumps, tasks)))
        model = ("--model", f"openai/{name}", "--base-url", scratch.model(DONE).url, *PRICE)
        scratch.deckhand("batch", file, "--name", name, "--attempts", 2, *model)
        return self.local.show("last")["batch_id"]


Show = Callable[[Page, Demo], None]


def at(path: str, text: str) -> Show:
    """Goes to a path, in which the demo's fields are filled in, and waits for some text."""

    def show(page: Page, demo: Demo) -> None:
        # Within the page, so that what a test has put there stays.
        expect(page.get_by_role("banner")).to_be_visible()
        page.keyboard.press("Escape")
        page.evaluate("path => history.pushState(null, '', path)", path.format(**vars(demo)))
        expect(page.get_by_role("main")).to_contain_text(text)

    return show


def dialog(behind: Show, opener: str) -> Show:
    def show(page: Page, demo: Demo) -> None:
        behind(page, demo)
        button(page, opener).dispatch_event("click")
        expect(page.get_by_role("dialog")).to_be_visible()

    return show


def live(page: Page, demo: Demo) -> None:
    at("/runs/{live}", "The model is writing step 6")(page, demo)
    expect(step(page, 5)).to_be_attached()
    expect(region(page, "Files changed")).to_contain_text("None.")


def taken_over(page: Page, demo: Demo) -> None:
    at("/runs/{held}", "rm -rf dist")(page, demo)
    take_over(page)
    enter(page, "ls --color /usr")
    expect(screen(page)).to_contain_text("share")


def signed_out(page: Page, demo: Demo) -> None:
    dialog(at("/", "Approvals"), "Account: local")(page, demo)
    button(page, "Sign out").click()
    expect(page.get_by_text("Each link works once.")).to_be_visible()


NO_MATCH = at("/runs?q=nothing+like+this&by=ci", "No run matches")

# In an order in which they can be shown.
SCREENS: dict[str, Show] = {
    "inbox": at("/", "Lost runs"),
    "runs": at("/runs", "Check failed"),
    "no-match": NO_MATCH,
    "new-run": dialog(NO_MATCH, "New run"),
    "help": dialog(NO_MATCH, "Keyboard shortcuts"),
    "account": dialog(NO_MATCH, "Account: local"),
    "live": live,
    "step": at("/runs/{live}/steps/4", "+from decimal"),
    "approval": at("/runs/{held}", "Held for approval"),
    "fork": dialog(at("/runs/{held}", "Held for approval"), "Fork"),
    "taken-over": taken_over,
    "no-such-run": at("/runs/0000", "There is no such run"),
    "batches": at("/batches", "candidate"),
    "batch": at("/batches/{batches[0]}", "pass@2"),
    "comparison": at("/batches/{batches[0]}?with={batches[1]}", "points higher"),
    "audit": at("/audit", "took over"),
    "sign-in": signed_out,
}
