"""The list of runs, the form that starts one, and the audit log."""

import re

from playwright.sync_api import expect
from scripted_model import DONE

from .readings import button, field, screen, status
from .turns import RISKY, Held, typing


def test_the_list_is_live_and_its_filters_are_in_the_address(local, visit):
    found = local.run(typing("echo needle$((6*7))"), flags=("--label", "suite=100%", "--check", "true"))
    page = visit(local.link("/runs"))
    rows = page.locator("[data-run]")
    expect(rows).to_contain_text(["Check passed"])
    held = Held(RISKY)
    waiting = local.begin(held)
    expect(rows).to_contain_text(["Running", "Completed"])
    held.release()
    expect(rows).to_contain_text(["Awaits approval", "Completed"])

    field(page, "State").select_option("Awaits approval")
    expect(rows).to_contain_text([waiting])
    expect(rows).to_have_count(1)
    field(page, "Search").fill("needle42")
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    field(page, "State").select_option("Any state")
    button(page, "Filters").click()
    field(page, "Labels").fill("suite")
    expect(page.get_by_role("alert")).to_contain_text("name=value")
    field(page, "Labels").fill("suite=100%")
    expect(page).to_have_url(f"{local.url}/runs?q=needle42&label=suite%3D100%25")
    page.reload()
    expect(field(page, "Labels")).to_have_value("suite=100%")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page).to_have_url(f"{local.url}/runs/{found}")


def test_older_runs_are_on_the_next_page(team, visit):
    settings = {"model": "openai/scripted", "workdir": "/no/such/folder"}
    request = {"task": "Fail.", "settings": settings, "labels": {"for": "paging"}}
    ids = [team.back.call("StartRun", **request).run.run_id for _ in range(51)]
    page = visit(team.front.link("/runs?label=for%3Dpaging"))
    rows = page.locator("[data-run]")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(1)
    expect(rows).to_have_attribute("data-run", ids[0])
    page.get_by_role("link", name="Newest").click()
    expect(rows.first).to_have_attribute("data-run", ids[-1])


def test_the_form_says_what_is_wrong_and_then_starts_a_run(local, visit):
    model = local.scratch.model(typing("echo made > file"), DONE)
    page = visit(local.link("/runs"))
    button(page, "New run").click()
    page.get_by_text("More settings").click()
    typed = {
        "Task": "Make a file.",
        "Model": "nowhere/scripted",
        "Folder": str(local.scratch.work),
        "Max steps": "9",
        "Labels": "from=console",
        "Check script": "test -f file",
    }
    for label, text in typed.items():
        field(page, label).fill(text)
    button(page, "Start the run").click()
    expect(page.get_by_role("alert")).to_contain_text("nowhere")
    field(page, "Model").fill("openai/scripted")
    field(page, "Base URL").fill(model.url)
    button(page, "Start the run").click()

    expect(status(page, "State")).to_have_text("CompletedCheck passed")
    expect(screen(page)).to_contain_text("echo made > file")
    run = local.show(page.url.rpartition("/")[2])
    assert (run["task"], run["steps_budget"], run["labels"]) == ("Make a file.", 9, {"from": "console"})


def test_a_start_whose_answer_was_lost_is_not_made_twice(team, visit):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    task = team.script()
    page = visit(team.front.link("/runs", "ci"))
    button(page, "New run").click()
    field(page, "Task").fill(task)
    field(page, "Model").fill("openai/scripted")
    page.route("**/StartRun", lose_the_answer, times=1)
    button(page, "Start the run").click()
    expect(page.get_by_role("alert")).to_have_text("The service cannot be reached.")
    button(page, "Start the run").click()
    expect(status(page, "State")).to_have_text("Completed")
    assert [run.task for run in team.back.call("ListRuns").runs].count(task) == 1


def test_the_audit_log_outlives_a_run_that_an_admin_deletes(team, visit):
    run_id = team.run(RISKY)
    page = visit(team.front.link(f"/runs/{run_id}"))
    button(page, "Approve").click()
    expect(status(page, "State")).to_have_text("Completed")
    button(page, "Delete").click()
    button(page, "Delete the run").click()
    expect(page).to_have_url(f"{team.front.url}/runs")

    page.get_by_role("link", name="Audit").click()
    field(page, "Run").fill(run_id)
    records = page.locator("tbody tr")
    expected = ["opsdeleted", "opsapproved.*rm -rf build", "cistarted"]
    expect(records).to_have_text([re.compile(record) for record in expected])
    field(page, "By").fill("ci")
    expect(records).to_have_count(1)
    records.get_by_role("link").click()
    expect(page.get_by_role("heading", name="There is no such run")).to_be_visible()
