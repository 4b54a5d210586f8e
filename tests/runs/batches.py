"""Batches whose tasks say what the scripted model is to type."""

import json

from scripted_model import DONE

from .scripts import costing, typing

# With it, each call of `obey` costs a dollar.
PRICE = ["--price", "input=1000,output=0"]


def obey(request):
    """Types the task, which stands between « and », and then claims completion."""
    task = request.body["messages"][0]["content"].partition("«")[2].partition("»")[0]
    return costing(DONE if request.turn else typing(task), 1000, 0)


def task(line, **fields):
    return {"task": f"«{line}»", **fields}


def passing(name, *attempts):
    """A task whose check passes at these attempts."""
    numbers = " ".join(map(str, attempts))
    return task("true", id=name, check=f'echo "{numbers}" | grep -qw "$DECKHAND_ATTEMPT"')


def write(scratch, *tasks):
    (scratch.work / "tasks.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in tasks))


def command(model, *flags):
    return ["batch", "tasks.jsonl", "--model", "openai/m", "--base-url", model.url, *flags]


def batch(scratch, model, *flags, **options):
    return scratch.deckhand(*command(model, "--json", *flags), **options)


def summary(scratch, model, *flags):
    return batch(scratch, model, *flags).ok().json["summary"]


def report(scratch, *words):
    return scratch.deckhand("report", *words, "--json").ok().json
