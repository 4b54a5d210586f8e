"""A person takes the keyboard, and gives it back."""

import hashlib
from itertools import count

from deckhand.v1.agent_pb2 import FollowRunResponse, TypeKeysRequest
from harness import until
from playwright.sync_api import expect
from scripted_model import DONE

from .readings import PHONE, button, enter, field, need, region, screen, status, step, take_over
from .turns import RISKY, Held, typing

PASSWORD = "correct-horse-battery"


def test_a_person_types_in_the_same_shell_and_a_password_is_kept_nowhere(local, visit):
    held = Held(typing("echo model-sees-$MINE"))
    page = visit(local.link(f"/runs/{local.begin(typing('ITS=41; echo set-$ITS'), held)}"))
    expect(screen(page)).to_contain_text("set-41")
    page.locator(".screen").click()
    enter(page, "echo early")
    take_over(page)
    enter(page, 'MINE=$((ITS+1)); read -sp "Password $MINE: " p; echo "$p" | sha256sum')
    expect(screen(page)).to_contain_text("Password 42:")
    enter(page, PASSWORD)
    digest = hashlib.sha256(f"{PASSWORD}\n".encode()).hexdigest()
    expect(screen(page)).to_contain_text(digest)
    held.release()
    button(page, "Hand back").click()

    expect(status(page, "State")).to_have_text("Completed")
    expect(screen(page)).to_contain_text("model-sees-42")
    expect(screen(page)).not_to_contain_text("early")
    expect(region(page, "Steps")).to_contain_text("local took over")
    step(page, 1).click()
    expect(field(page, "What the model was told of the take-over")).to_contain_text(digest)
    kept = [path.read_bytes() for path in local.scratch.state.rglob("*") if path.is_file()]
    sent = [request.raw for request in local.model.requests]
    for place in (b"".join(kept), b"".join(sent)):
        assert digest.encode() in place and PASSWORD.encode() not in place


def test_on_another_replica_a_second_person_waits_until_the_first_closes_the_tab(team, visit):
    run_id = team.begin(Held(DONE))
    first = visit(team.front.link(f"/runs/{run_id}", "oncall"))
    second = visit(team.back.link(f"/runs/{run_id}", "ops"))
    expect(button(second, "Take over")).to_be_visible()
    # The second person's call is on its way when the first gets the keyboard.
    calls = []
    second.route("**/TakeOverRun", lambda route: calls.append(route), times=1)
    button(second, "Take over").click()
    expect(status(second, "Keyboard")).to_contain_text("Waiting")
    take_over(first)
    calls[0].fallback()
    expect(second.get_by_role("alert")).to_contain_text("oncall")
    expect(status(second, "Keyboard")).to_have_text("oncall has the keyboard")
    expect(button(second, "Take over")).to_have_count(0)
    enter(first, "echo typed-$((6*7))")
    expect(screen(second)).to_contain_text("typed-42")

    first.close()
    take_over(second)
    assert team.get(run_id).taken_over_by == "ops"
    second.get_by_role("link", name="Runs").click()
    until(lambda: not team.get(run_id).taken_over_by, "leaving the page to hand back")


def test_an_admin_ends_anothers_take_over_and_the_held_batch_is_still_held(team, visit):
    run_id = team.run(RISKY)
    typist = visit(team.front.link(f"/runs/{run_id}", "oncall"))
    take_over(typist)
    admin = visit(team.front.link(f"/runs/{run_id}", "ops"))
    button(admin, "End their take-over").click()
    expect(typist.get_by_role("alert")).to_contain_text("The take-over has ended")
    expect(button(typist, "Approve")).to_be_visible()
    expect(region(typist, "Outcome")).to_contain_text("rm -rf build")


def test_the_page_never_answers_a_terminals_queries_or_reports_its_focus(local, visit):
    queries = r"\e[?1004h\e[c\e[>c\e[6n\e[?25$p\e[18t\e]11;?\a\eP$qm\e\\"
    (local.scratch.work / "ask").write_text(f"printf '{queries}'; echo asked-$((6*7)); cat > /dev/null")
    page = visit(local.link(f"/runs/{local.begin(Held(DONE))}"))
    typed = []
    page.on("request", lambda call: call.url.endswith("/TypeKeys") and typed.append(call.post_data_buffer))
    take_over(page)
    enter(page, "sh ask")
    expect(screen(page)).to_contain_text("asked-42")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")
    enter(page, "the-end")
    expect(screen(page)).to_contain_text("the-end")
    assert typed and not any(b"\x1b[" in call or b"\x1b]" in call or b"\x1bP" in call for call in typed)


def test_the_page_ignores_queries_and_links_even_if_a_service_sends_them(team, visit):
    def send_unfiltered(route):
        escapes = "\x1b[?1004h\x1b[c\x1b[>c\x1b[6n\x1b[?25$p\x1b]11;?\a\x1bP$qm\x1b\\"
        text = f"{escapes}\x1b]8;;http://127.0.0.1:1/\aa-link\x1b]8;;\a sent-{next(rounds)}."
        message = FollowRunResponse(run=run, terminal={"starts_over": True, "text": text}).SerializeToString()
        body = b"\0" + len(message).to_bytes(4, "big") + message
        route.fulfill(content_type="application/grpc-web+proto", body=body)

    run = team.get(team.run(RISKY))
    rounds = count()
    page = visit(team.front.link())
    # Each stream ends at once, so the page asks again and again.
    page.route("**/FollowRun", send_unfiltered)
    need(page, run.run_id).get_by_role("link").click()
    with page.expect_request("**/TypeKeys") as first_keys:
        take_over(page)
        later = next(rounds) + 2
        page.wait_for_function(
            f"() => document.querySelector('.xterm-rows').textContent.match(/sent-(\\d+)/)?.[1] >= {later}"
        )
        page.keyboard.press("x")
    assert TypeKeysRequest.FromString(first_keys.value.post_data_buffer[5:]).keys == "x"
    assert page.locator(".xterm-rows [class*=xterm-underline]").count() == 0


def test_a_phone_has_buttons_for_the_keys_that_it_lacks(local, visit):
    link = local.link(f"/runs/{local.begin(Held(DONE))}")
    page = visit(link, viewport=PHONE, has_touch=True, is_mobile=True)
    take_over(page)
    enter(page, "echo ready-$((6*7)); cat -vT")
    expect(screen(page)).to_contain_text("ready-42")
    for name in ("Esc", "Tab", "Left", "Up", "Down", "Right"):
        button(page, name).tap()
    page.keyboard.press("Enter")
    expect(screen(page)).to_contain_text("^[^I^[[D^[[A^[[B^[[C")
    button(page, "Ctrl-C").tap()
    expect(screen(page)).to_contain_text("^C")
