"""Turns for the scripted model."""

import json

from scripted_model import Json, reply

# Whatever in it came alive would mark the page, or ask for a file beside it.
MARKUP = (
    "</title></style></div></dd></svg><script>document.body.id='owned'</script>"
    '<img src="beside.png" onerror="document.body.id=`owned`"><link rel=stylesheet href=beside.css>'
    "&amp; {{ 6 * 7 }} <!--"
)


def typing(*lines: str, **fields: str) -> str:
    return json.dumps({**json.loads(reply(*((f"{line}\n", 30) for line in lines))), **fields})


def costing(
    text: str, prompt: int, cached: int, completion: int, delay: float = 0, finish: str = "stop"
) -> Json:
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return {"body": {"model": "scripted", "choices": [choice], "usage": usage}, "delay": delay}
