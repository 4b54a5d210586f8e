"""What the tests' scripted models say, and the settings that reach them."""

from scripted_model import DONE, ScriptedModel, reply

ANSWER = (reply(("echo $((6 * 7)) > answer.txt\n", 30)), DONE)

# Solves trials/serve-total.
SERVE_TOTAL = (
    reply(("echo $(($(paste -sd+ numbers.txt))) > total.txt\n", 30), ("python3 -m http.server &\n", 0.1)),
    reply(("until (: < /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.05; done\n", 30)),
    DONE,
)

# Keeps a command running until the test makes the file `go`.
HELD = "touch held; until [ -e go ]; do sleep 0.02; done"


def using(model: ScriptedModel) -> dict[str, str]:
    return {"model": "openai/scripted", "base_url": model.url}
