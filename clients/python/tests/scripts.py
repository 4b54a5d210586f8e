"""What the tests' scripted models say, and the settings that reach them."""

from scripted_model import DONE, ScriptedModel, reply

ANSWER = (reply(("echo $((6 * 7)) > answer.txt\n", 30)), DONE)

# These solve trials/serve-total, whose sandbox has a loopback of its own.
AWAIT_SERVER = "until (: < /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.05; done"
SUM_AND_SERVE = "echo $(($(paste -sd+ numbers.txt))) > total.txt; python3 -m http.server &\n"
SERVE_TOTAL = (reply((SUM_AND_SERVE, 0.1)), reply((f"{AWAIT_SERVER}\n", 30)), DONE)

# Keeps a command running until the test makes the file `go`.
HELD = "touch held; until [ -e go ]; do sleep 0.02; done"


def using(model: ScriptedModel) -> dict[str, str]:
    return {"model": "openai/scripted", "base_url": model.url}
