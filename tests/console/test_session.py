"""Signing in and out, and what each role is offered."""

import pytest
from playwright.sync_api import expect

from .readings import button, field, need, region
from .services import TOKENS
from .turns import RISKY


def test_a_link_signs_in_once_and_its_token_is_kept_nowhere(local, visit):
    link = local.link("/runs")
    token = link.partition("#token=")[2]
    page = visit(link)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    assert page.url == f"{local.url}/runs"
    assert token not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, navigation.entries().map(e => e.url)])"
    )
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and cookie["sameSite"] == "Strict" and page.evaluate("document.cookie") == ""

    other = visit(link)
    expect(other.get_by_role("alert")).to_be_visible()
    expect(other.get_by_text("Each link works once.")).to_be_visible()
    field(other, "Token").fill(local.link())
    button(other, "Sign in").click()
    expect(other.get_by_role("heading", name="No runs yet")).to_be_visible()


def test_a_token_signs_in_and_signing_out_ends_every_tab(team, visit):
    page = visit(f"{team.front.url}/runs")
    field(page, "Token").fill("wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("token")
    field(page, "Token").fill(TOKENS["oncall"])
    button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    second = page.context.new_page()
    second.goto(team.front.url)
    expect(second.get_by_role("banner")).to_contain_text("of $500.00 this month")

    button(page, "Account: oncall").click()
    for fact in ("blue", "Approver", "Up to 20", "40 steps"):
        expect(page.get_by_role("dialog")).to_contain_text(fact)
    button(page, "Sign out").click()
    for tab in (page, second):
        expect(button(tab, "Sign in")).to_be_visible()
    assert page.context.cookies() == []


def test_an_ended_session_loses_nothing_that_was_typed(team, visit):
    page = visit(team.front.link())
    button(page, "New run").click()
    field(page, "Task").fill("Half a thought")
    page.context.clear_cookies()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    field(page, "Token").fill(TOKENS["ops"])
    button(page, "Sign in").click()
    expect(field(page, "Task")).to_have_value("Half a thought")


@pytest.fixture(scope="module")
def held(team):
    return team.run(RISKY)


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("dashboard", set()),
        ("ci", {"Fork", "Cancel"}),
        ("oncall", {"Fork", "Cancel", "Approve", "Deny", "Take over"}),
        ("ops", {"Fork", "Cancel", "Approve", "Deny", "Take over", "Delete"}),
    ],
)
def test_a_role_is_offered_only_what_it_may_do(team, visit, held, name, offered):
    page = visit(team.front.link(f"/runs/{held}", name))
    expect(region(page, "Outcome")).to_contain_text("rm -rf build")
    controls = ("Fork", "Cancel", "Approve", "Deny", "Take over", "Delete")
    assert {control for control in controls if button(page, control).count()} == offered
    assert page.get_by_role("link", name="Audit").count() == (name == "ops")
    page.get_by_role("link", name="Inbox").click()
    expect(need(page, held)).to_be_visible()
    assert button(page, "New run").count() == (name != "dashboard")


def test_another_team_has_no_such_run(team, visit, held):
    page = visit(team.front.link(f"/runs/{held}", "qa"))
    expect(page.get_by_role("heading", name="There is no such run")).to_be_visible()
    page.get_by_role("link", name="See all runs").click()
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()


def test_a_token_with_no_role_is_told_so(team, visit):
    page = visit(team.front.link(name="unlisted"))
    expect(page.get_by_role("alert")).to_contain_text("access file")
