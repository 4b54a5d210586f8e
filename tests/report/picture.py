"""Makes the manual's picture: the report of a real run, in a sandbox, whose replies are scripted.

    PYTHONPATH=tests/support .venv/bin/python tests/report/picture.py docs/images/report.png

The page prefers the font Inter, which Debian has as fonts-inter.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path

from harness import BIN, Scratch
from invoice import FILES, FIX, TASK, TEST
from playwright.sync_api import Browser, sync_playwright
from scripted_model import Json


def turn(analysis: str, plan: str, *lines: str) -> Json:
    commands = [{"keystrokes": f"{line}\n", "duration": 30} for line in lines]
    text = json.dumps({"analysis": analysis, "plan": plan, "commands": commands, "task_complete": not lines})
    # A delay in step with the reply's length, so that the chart has a model's time to show.
    return {"text": text, "delay": len(text) / 1000}


SCRIPT = [
    turn(
        "Nothing has been run yet.",
        "Run the tests to see which one fails.",
        f"{TEST} 2>&1 | grep -E '^(FAIL|Assert)'",
    ),
    turn("2.625 became 2.62, so a half is rounded to even.", "Find the rounding.", "grep -n quantize *.py"),
    turn("quantize is given no rounding mode.", "Round halves up.", FIX, "tail -1 invoice.py"),
    turn("The edit is in place.", "Run the tests again.", TEST),
    turn("Both tests pass.", "Finish."),
    turn(
        "total() rounded half a cent to the even digit, which is Decimal's default, so 2.625 became 2.62."
        " It now rounds halves up, and both tests pass.",
        "Finish.",
    ),
]


def take(scratch: Scratch, browser: Browser, output: Path) -> str:
    """Saves the picture, and returns the text of the page."""
    for name, text in FILES.items():
        (scratch.work / name).write_text(text)
    # The sandbox keeps this machine's name and folders out of the shell's prompt.
    sandbox = shlex.split(
        "bwrap --unshare-all --die-with-parent --hostname sandbox --ro-bind /usr /usr --ro-bind /etc /etc"
        " --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev"
        " --tmpfs /tmp --setenv HOME /tmp --setenv TMPDIR /tmp --setenv PATH /usr/bin --chdir /app"
    )
    sandbox += ["--bind", str(scratch.work), "/app", "--ro-bind", str(BIN / "deckhand-executor"), "/executor"]
    executor = f"exec:{shlex.join(sandbox)} /executor stdio"
    flags = ["--executor", executor, "--workdir", "/app", "--check", TEST, "--max-steps", 20]
    run = scratch.run(scratch.model(*SCRIPT), *flags, task=TASK, name="openai/scripted-demo")
    report = scratch.root / "report.html"
    scratch.deckhand("export", run.expect("completed")["run_id"], "--format", "html", "--output", report).ok()

    with browser.new_context(viewport={"width": 1100, "height": 800}, device_scale_factor=1.5) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        bottom = page.locator("#step-1").evaluate("step => step.getBoundingClientRect().bottom")
        page.screenshot(
            path=output, full_page=True, clip={"x": 0, "y": 0, "width": 1100, "height": bottom + 11}
        )
        return page.text_content("body") or ""


if __name__ == "__main__":
    with Scratch() as machine, sync_playwright() as playwright:
        take(machine, playwright.chromium.launch(executable_path=shutil.which("chromium")), Path(sys.argv[1]))
