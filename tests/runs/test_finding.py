"""Finding runs, on both databases: filters, searches and names, and the commands that take them."""

import json

import pytest
from harness import Scratch, until
from postgres import Postgres
from scripted_model import DONE

from .batches import PRICE, batch, obey, report, task, write
from .readings import assert_refused, await_file, go_on, listed, valid
from .scripts import BLOCK, NOOP, RISKY, typing

DATABASES = ["sqlite", "postgres"]


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def use_database(request, scratch):
    """SQLite's is the journal that `scratch` has anyway."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        scratch.env["DECKHAND_SERVER"] = scratch.serve("agent", "--local", "--database-url", url).address
    return scratch


@pytest.fixture(params=DATABASES)
def empty(request, scratch):
    return use_database(request, scratch)


@pytest.fixture(scope="module", params=DATABASES)
def filled(request):
    """Four runs that no test changes, each with its name in the label `name`."""
    with Scratch() as scratch:
        use_database(request, scratch)
        model = scratch.model(typing("echo n$((6*7)) 'Permission denied'"), DONE)
        flags = ["--label", "name=blue", "--label", "team=a=b", "--check", "echo verdict$((1+1))", *PRICE]
        scratch.run(model, *flags, task="Repair the Überbau.").ok()
        model = scratch.model(typing("echo denied permission 文件不存在"))
        scratch.run(model, "--label", "name=red", "--label", "team=a", "--max-steps", 1, name="openai/other")
        write(scratch, *(task("true", labels={"name": name, "team": "a"}) for name in ("one", "two")))
        batch(scratch, scratch.model(obey), "--concurrency", 1).ok()
        yield scratch


def names(scratch, *flags):
    return [run["labels"]["name"] for run in listed(scratch, *flags)]


def test_filters_choose_runs_newest_first(filled):
    newest = listed(filled)[0]
    for flags, expected in [
        (["--label", "team=a"], ["two", "one", "red"]),
        (["--label", "team=a=b"], ["blue"]),
        (["--label", "team=a", "--label", "name=one"], ["one"]),
        (["--label", "team=%"], []),
        (["--model", "openai/other"], ["red"]),
        (["--batch", "tasks.jsonl"], ["two", "one"]),
        (["--batch", newest["batch_id"]], ["two", "one"]),
        (["--owner", newest["started_by"], "--outcome", "incomplete"], ["red"]),
        (["--owner", "another"], []),
        (["--label", "team=a", "--search", "denied"], ["red"]),
        (["--active"], []),
        (["--grade", "passed"], ["blue"]),
        (["--grade", "unchecked", "--batch", "tasks.jsonl"], ["two", "one"]),
    ]:
        assert names(filled, *flags) == expected, flags


def test_a_search_finds_words_in_tasks_keys_and_output(filled):
    for text, expected in [
        ("überbau", ["blue"]),
        ("$((6*7))", ["blue"]),
        ("n42", ["blue"]),
        ("verdict2", ["blue"]),
        ("permission DENIED", ["blue"]),
        ("denied", ["red", "blue"]),
        ("不存在", ["red"]),
        ("absent", []),
    ]:
        assert names(filled, "--search", text) == expected, text


def test_a_search_is_text_and_no_query(filled):
    for text in ['"n42', "n42*", "-n42", "n42:", "(n42", "n42\\", "n42'"]:
        assert names(filled, "--search", text) == ["blue"], text
    for text in ["n42 OR denied", "n42 | denied", "NEAR(n42 denied)", "n4%", "'; DROP TABLE runs; --"]:
        assert names(filled, "--search", text) == [], text
    assert_refused(filled.deckhand("list", "--search", "%*"), "no letter or digit")
    assert_refused(filled.deckhand("list", "--search", "a" * 1001), "1000")


@pytest.mark.parametrize("flags", [["--label", "team=a"], ["--search", "true"], ["--search", "echo"]])
def test_the_pages_of_a_filter_have_each_run_once(filled, flags):
    found, more = [], []
    while True:
        page = filled.deckhand("list", "--json", "--page-size", 1, *flags, *more).ok().json
        found += page["runs"]
        if "next_page_token" not in page:
            break
        more = ["--page-token", page["next_page_token"]]
    assert found == listed(filled, *flags) and len(found) > 1


def test_the_table_has_owner_model_cost_and_check(filled):
    (run,) = listed(filled, "--label", "name=blue")
    heading, row = filled.deckhand("list", "--label", "name=blue").ok().stdout.splitlines()
    cells = {name: row[heading.index(name) :].split()[0] for name in ("OWNER", "MODEL", "COST", "CHECK")}
    expected = {"MODEL": "openai/scripted", "COST": f"${run['cost_usd']:.2f}", "CHECK": "passed"}
    assert cells == {"OWNER": run["started_by"], **expected}


def test_a_variable_for_new_runs_filters_nothing(filled):
    variables = {"DECKHAND_MODEL": "openai/other", "DECKHAND_LABEL": "team=a"}
    assert len(filled.deckhand("list", "--json", env=variables).ok().json["runs"]) == 4


def test_a_run_is_named_by_a_prefix_or_as_last(filled):
    runs = listed(filled)
    assert filled.deckhand("show", "last", "--json").json == runs[0]
    assert filled.deckhand("show", runs[-1]["run_id"][:9].upper(), "--json").json == runs[-1]
    assert_refused(filled.deckhand("show", "%"), "%")


def test_export_writes_a_file_for_each_run_of_a_filter(filled):
    filled.deckhand("export", "--batch", "tasks.jsonl", "--output", "out").ok()
    exported = {path.stem: valid(path)["session_id"] for path in (filled.work / "out").iterdir()}
    assert set(exported) == {run["run_id"] for run in listed(filled)[:2]}
    assert_refused(filled.deckhand("export", "--batch", "tasks.jsonl"), "--output")


@pytest.mark.parametrize("verb", ["export", "cancel", "delete"])
def test_no_run_and_no_filter_is_not_all_runs(filled, verb):
    assert_refused(filled.deckhand(verb), "name a run")
    assert_refused(filled.deckhand(verb, "--batch", ""), "--batch")


def test_a_prefix_of_several_runs_is_refused(empty):
    write(empty, task("true"))
    runs = batch(empty, empty.model({"status": 400}), "--attempts", 17).ok().json["runs"]
    firsts = [run["run_id"][0] for run in runs]
    assert_refused(empty.deckhand("delete", max(firsts, key=firsts.count)), "several runs")
    assert report(empty, "tasks.jsonl")["batches"][0]["summary"]["runs"] == 17


def test_a_search_follows_a_run_as_it_goes_on_and_forgets_it_when_it_is_deleted(empty):
    model = empty.model(typing("echo a$((1+1))"), typing(BLOCK), typing("echo b$((1+1))"), DONE)
    running = empty.start_run(model, "--max-steps", 2, "--label", "name=live")
    await_file(empty, "started")
    assert names(empty, "--search", "a2", "--active", "--label", "name=live") == ["live"]
    (empty.work / "go").touch()
    result = running.wait().json
    assert names(empty, "--search", "b2") == [] and names(empty, "--grade", "unchecked") == ["live"]
    go_on(empty, "resume", result, "--max-steps", 9).ok()
    assert names(empty, "--search", "b2") == names(empty, "--search", "a2") == ["live"]
    empty.deckhand("delete", "last").ok()
    assert names(empty, "--search", "a2") == names(empty, "--label", "name=live") == []


def test_cancel_takes_a_filter_and_spares_what_has_a_result(empty):
    def start(name, team, turn, *flags):
        return empty.start_run(
            empty.model(turn), "--label", f"name={name}", "--label", f"team={team}", *flags
        )

    start("spent", "a", NOOP, "--max-steps", 1).wait()
    start("waiting", "a", typing(RISKY)).wait()
    ours = start("ours", "a", typing(BLOCK))
    start("theirs", "b", typing(BLOCK))
    until(lambda: len(names(empty, "--active")) == 2, "both runs to start")
    ended = empty.deckhand("cancel", "--label", "team=a", "--json").ok().json
    assert [run["labels"]["name"] for run in ended["runs"]] == ["ours", "waiting"]
    assert ours.wait().code == 130 and names(empty, "--active") == ["theirs"]


def test_a_dry_run_names_what_delete_removes(empty):
    model = empty.model(DONE)
    doomed, _ = (empty.run(model, "--label", f"name={name}").json["run_id"] for name in ("doomed", "kept"))
    for flags in (["--label", "name=doomed"], [doomed]):
        assert doomed in empty.deckhand("delete", "--dry-run", *flags).ok().stdout
    dry = json.loads(empty.deckhand("delete", "--older-than", "0s", "--dry-run", "--json").stdout)
    assert (dry["deleted"], dry["would_delete"], names(empty)) == (0, 2, ["kept", "doomed"])
    assert empty.deckhand("delete", "--label", "name=doomed", "--older-than", "1d", "--json").json == {
        "deleted": 0
    }
    assert empty.deckhand("delete", "--label", "name=doomed", "--json").json == {"deleted": 1}
    assert names(empty) == ["kept"]


def test_a_batch_is_capped_retried_and_reported(empty):
    write(empty, task("true", id="a", check="true"), task("true", id="b", check="false"))
    model = empty.model(obey)
    flags = [*PRICE, "--concurrency", 1, "--max-batch-cost"]
    assert batch(empty, model, *flags, 4).ok().json["summary"]["not_scored"] == 1
    batch(empty, model, *flags, 100).ok()
    batch(empty, model, *flags, 100, "--retry-failed").ok()
    figures = report(empty, "tasks.jsonl")["batches"][0]["summary"]
    assert (figures["pass_rate"], figures["retried"], figures["spent_usd"]) == (0.5, 1, 9)
