"""The model looks at images: in each dialect and protocol, and for the whole of a run's life."""

import base64
import io
import json
import os
import random
import struct
import zlib

import pytest
from PIL import Image
from scripted_model import DONE

from .protocols import ANTHROPIC, CHAT, GEMINI, RESPONSES, Call
from .readings import agent_steps, compactions, go_on, told, valid
from .scripts import costing, in_order, is_summary_request, tokens, typing, xml

RED, BLUE = (255, 0, 0), (0, 0, 255)
SEEING = ("--vision", "on")


def batch(*commands):
    return json.dumps({"analysis": "Seen.", "plan": "Look.", "commands": commands})


def viewing(*paths):
    return batch(*({"view": path} for path in paths))


def draw(scratch, name, size=(40, 30), colour=RED, **options):
    Image.new("RGB", size, colour).save(scratch.work / name, **options)


def sent(request, protocol=CHAT):
    images = []
    for item in protocol.history(request):
        if item.kind == "image":
            head, data = item.value.split(";base64,")
            images.append(Image.open(io.BytesIO(base64.b64decode(data))))
            assert head == f"data:{images[-1].get_format_mimetype()}"
    return images


def colours(request, protocol=CHAT):
    return [image.convert("RGB").getpixel((0, 0)) for image in sent(request, protocol)]


@pytest.mark.parametrize("dialect", ["json", "xml", "tools"])
@pytest.mark.parametrize("protocol", [CHAT, RESPONSES, ANTHROPIC, GEMINI], ids=str)
def test_the_catalog_lets_a_model_see_in_each_dialect_and_protocol(scratch, protocol, dialect):
    draw(scratch, "a.png")
    look, claim = {
        "json": (protocol.answer(viewing("a.png")), protocol.answer(DONE)),
        "xml": (
            protocol.answer("<response><commands><view>a.png</view></commands></response>"),
            protocol.answer(xml(done=True)),
        ),
        "tools": (
            protocol.answer("", [Call("a", "view_image", {"path": "a.png"})]),
            protocol.answer("", [Call("b", "mark_task_complete", {})]),
        ),
    }[dialect]
    model = scratch.model(in_order(look, claim))
    scratch.run(model, "--dialect", dialect, name=protocol.model).expect("completed")
    assert "view" in protocol.history(model.requests[0])[0].value
    assert ("view_image" in protocol.tools(model.requests[0])) == (dialect == "tools")
    assert [colours(request, protocol) for request in model.requests] == [[], [RED], [RED]]


@pytest.mark.parametrize("flags", [[], ["--vision", "off"], [*SEEING, "--profile", "terminus-2"]])
def test_a_model_that_cannot_see_is_not_told_of_it_and_is_sent_nothing(scratch, flags):
    draw(scratch, "a.png")
    model = scratch.model(viewing("a.png"), DONE)
    scratch.run(model, *flags).expect("completed")
    assert "view" not in told(model, 0)
    assert ("had an error" if "terminus-2" in flags else "cannot be shown") in told(model, 1)
    assert not sent(model.requests[-1])


def test_a_view_happens_at_its_place_in_the_batch_and_in_the_shells_folder(scratch):
    (scratch.work / "plots").mkdir()
    draw(scratch, "plots/a.png")
    draw(scratch, "b.png", colour=BLUE)
    enter, replace = (
        {"keystrokes": f"{line}\n", "duration": 30} for line in ("cd plots", "cp ../b.png a.png")
    )
    model = scratch.model(batch(enter, {"view": "a.png"}, replace, {"view": "a.png"}), DONE)
    scratch.run(model, *SEEING, "--send-batches").expect("completed")
    assert colours(model.requests[1]) == [RED, BLUE]


def test_each_format_comes_upright_as_png_or_jpeg_within_the_limits(scratch):
    turned = Image.Exif()
    turned[0x0112] = 6
    draw(scratch, "turned.jpg", exif=turned)
    draw(scratch, "a.gif")
    draw(scratch, "misnamed.png", format="WEBP")
    draw(scratch, "wide.png", size=(3136, 100))
    draw(scratch, "thread.png", size=(9000, 1))
    Image.frombytes("RGB", (700, 700), random.Random(0).randbytes(3 * 700 * 700)).save(
        scratch.work / "noise.png"
    )
    model = scratch.model(
        viewing("turned.jpg", "a.gif", "misnamed.png", "wide.png", "thread.png", "noise.png"), DONE
    )
    scratch.run(model, *SEEING).expect("completed")
    assert [(image.format, *image.size) for image in sent(model.requests[1])] == [
        ("JPEG", 30, 40),
        ("PNG", 40, 30),
        ("PNG", 40, 30),
        ("PNG", 1568, 50),
        ("PNG", 1568, 1),
        ("JPEG", 700, 700),
    ]
    assert "wide.png, scaled from 3136x100 to 1568x50" in told(model, 1)


def test_a_file_that_cannot_be_shown_gets_a_word_and_the_run_goes_on(scratch):
    draw(scratch, "whole.png", size=(300, 300))
    whole = (scratch.work / "whole.png").read_bytes()
    (scratch.work / "cut.png").write_bytes(whole[: len(whole) // 2])
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + whole[24:29]
    (scratch.work / "vast.png").write_bytes(
        whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    )
    (scratch.work / "plot.svg").write_text("<svg/>")
    with (scratch.work / "heavy.png").open("wb") as heavy:
        heavy.truncate(1 << 30)
    os.mkfifo(scratch.work / "pipe")
    faults = {
        "missing.png": "there is no file",
        "cut.png": "it cannot be decoded",
        "vast.png": "its 50000x50000 pixels are over the limit",
        "plot.svg": "it is not a PNG",
        "heavy.png": "it is over the limit of 64 MiB",
        "pipe": "it is not a regular file",
        "/dev/zero": "it is not a regular file",
    }
    model = scratch.model(viewing(*faults, "whole.png"), DONE)
    scratch.run(model, *SEEING).expect("completed")
    for name, fault in faults.items():
        assert f"Cannot show {name}: {fault}" in told(model, 1)
    assert len(sent(model.requests[1])) == 1


def test_an_image_outlives_its_file_a_resume_and_the_run_that_it_was_forked_from(scratch):
    draw(scratch, "a.png")
    model = scratch.model(viewing("a.png"), typing("rm a.png"), DONE)
    result = scratch.run(model, *SEEING, "--max-steps", 2).expect("incomplete", "max_steps")
    go_on(scratch, "resume", result, "--max-steps", 9).expect("completed")
    assert colours(model.requests[-1]) == [RED]
    fork = go_on(scratch, "fork", result, "--at-step", 1, "--max-steps", 1).expect("incomplete", "max_steps")
    scratch.deckhand("delete", result["run_id"]).ok()
    go_on(scratch, "resume", fork, "--max-steps", 2).expect("incomplete", "max_steps")
    assert colours(model.requests[-1]) == [RED]
    go_on(scratch, "resume", fork, "--max-steps", 9, "--vision", "off").expect("completed")
    assert not sent(model.requests[-1])


def test_the_latest_images_stay_after_a_compaction(scratch):
    draw(scratch, "a.png", size=(750, 500))
    steps = in_order(viewing("a.png"), *[typing(f"seq {n} 999") for n in range(8)], DONE)

    def answer(request):
        return costing("Summary." if is_summary_request(request) else steps(request), tokens(request), 9)

    model = scratch.model(answer)
    scratch.run(model, *SEEING, "--context-window", 9000, "--trajectory", "t.json").expect("completed")
    assert compactions(valid(scratch.work / "t.json"))
    assert CHAT.history(model.requests[-1])[1].kind == "image"


@pytest.mark.parametrize(("side", "fills_window"), [(50, False), (1500, True)])
def test_an_image_counts_towards_the_window_before_it_is_sent(scratch, side, fills_window):
    draw(scratch, "a.png", size=(side, side))
    model = scratch.model(in_order(typing("seq 100"), viewing("a.png"), DONE))
    scratch.run(model, *SEEING, "--context-window", 4600)
    assert is_summary_request(model.requests[2]) == fills_window


def test_no_request_holds_more_images_than_providers_take(scratch):
    draw(scratch, "a.png")
    steps = in_order(*[viewing(*["a.png"] * 8)] * 8, DONE)
    model = scratch.model(lambda request: "Summary." if is_summary_request(request) else steps(request))
    scratch.run(model, *SEEING).expect("completed")
    counts = [len(sent(request)) for request in model.requests]
    assert max(counts) == 48 and counts[-1] >= 8


def test_each_trajectory_has_its_images_beside_it(scratch):
    from harbor.utils.trajectory_validator import TrajectoryValidator

    draw(scratch, "a.png")
    model = scratch.model(viewing("a.png"), DONE)
    result = scratch.run(model, *SEEING, "--trajectory", "live/trajectory.json").expect("completed")
    scratch.deckhand("export", result["run_id"], "--output", "whole/trajectory.json").ok()
    scratch.deckhand("export", result["run_id"], "--format", "linear", "--output", "linear").ok()
    for folder in ("live", "whole", "linear"):
        path = scratch.work / folder / "trajectory.json"
        assert TrajectoryValidator().validate(path)
        _, image = agent_steps(valid(path))[0]["observation"]["results"][0]["content"]
        assert (path.parent / image["source"]["path"]).read_bytes() == (scratch.work / "a.png").read_bytes()
