"""What Harbor sees of the agent."""

import asyncio
import itertools
import json
import time

import pytest
from harness import until
from scripted_model import DONE, Request, reply

from ..scripts import AWAIT_SERVER, SERVE_TOTAL

pytestmark = pytest.mark.anyio


def costing(text: str):
    """A turn that takes 1,000 prompt tokens, 400 of them cached, and 10 more, and gives their ids."""

    def turn(request: Request) -> dict:
        n = request.turn
        choice = {
            "message": {"role": "assistant", "content": text},
            "finish_reason": "stop",
            "token_ids": [100 + n, 200 + n],
            "logprobs": {"content": [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -1.0 - n}]},
        }
        usage = {
            "prompt_tokens": 1000,
            "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": 400},
        }
        ids = list(range(n + 1))
        return {"body": {"model": "scripted", "choices": [choice], "usage": usage, "prompt_token_ids": ids}}

    return turn


async def test_a_wrong_answer_earns_nothing(scratch, trials):
    trials.write("environment/numbers.txt", "1\n2\n")
    assert (await trials.run(scratch.model(*SERVE_TOTAL))).verdict == (0, None)


async def test_the_context_has_tokens_cost_rollouts_and_the_outcome(scratch, trials):
    model = scratch.model(*map(costing, SERVE_TOTAL))
    prices = {
        "input_cost_per_token": 2e-6,
        "cache_read_input_token_cost": 1e-6,
        "output_cost_per_token": 1e-5,
    }
    options = {"collect_rollout_details": True, "store_all_messages": True, "model_info": prices}
    trial = await trials.run(model, kwargs=options)
    context, turns = trial.result.agent_result, len(model.requests)

    assert trial.verdict == (1, None)
    tokens = (context.n_input_tokens, context.n_cache_tokens, context.n_output_tokens)
    assert tokens == (1000 * turns, 400 * turns, 10 * turns)
    assert context.cost_usd == pytest.approx(turns * (600 * 2e-6 + 400 * 1e-6 + 10 * 1e-5))
    assert context.rollout_details == [
        {
            "prompt_token_ids": [list(range(n + 1)) for n in range(turns)],
            "completion_token_ids": [[100 + n, 200 + n] for n in range(turns)],
            "logprobs": [[-0.5, -1.0 - n] for n in range(turns)],
        }
    ]
    assert (trial.metadata["run_outcome"], trial.metadata["n_episodes"]) == ("completed", turns)
    assert len(trial.metadata["api_request_times_msec"]) == turns
    sent = model.requests[-1].body["messages"]
    assert trial.metadata["all_messages"][: len(sent)] == sent
    assert trial.trajectory().final_metrics.total_prompt_tokens == 1000 * turns
    assert "http.server" in (trial.folder / "agent/recording.cast").read_text()


async def test_an_incomplete_run_is_graded(scratch, trials):
    trial = await trials.run(scratch.model(*SERVE_TOTAL), kwargs={"max_turns": len(SERVE_TOTAL) - 1})
    assert trial.verdict == (1, None)
    assert (trial.metadata["run_outcome"], trial.metadata["incomplete_reason"]) == ("incomplete", "max_steps")


async def test_the_time_limit_leaves_a_trajectory_and_a_foreground_server(scratch, trials, monkeypatch):
    model = scratch.model(reply(("echo 100 > total.txt\n", 30)), reply(("python3 -m http.server\n", 300)))
    started = await trials.create(model)
    running = asyncio.create_task(trials.finish(started))
    await asyncio.to_thread(until, lambda: len(model.requests) == 2, "the second request")
    await started.agent_environment.exec(AWAIT_SERVER)
    # Harbor's own timer fires now, however long it took to get here.
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda: time.monotonic() + started.agent_timeout_sec)
    trial = await running

    assert trial.verdict == (1, "AgentTimeoutError")
    assert (trial.metadata["run_outcome"], trial.metadata["n_episodes"]) == ("cancelled", 2)
    assert trial.result.agent_result.n_input_tokens > 0
    assert trial.trajectory().steps[-1].tool_calls[0].arguments["keystrokes"] == "python3 -m http.server\n"


async def test_the_trajectory_is_there_while_the_run_goes_on_and_after_a_cancel(scratch, trials):
    model = scratch.model(reply(("true\n", 30)), reply(("true\n", 30)), {"delay": 3600})
    trial = await trials.create(model)
    running, path = asyncio.create_task(trial.run()), trial.paths.agent_dir / "trajectory.json"
    await asyncio.to_thread(until, lambda: len(model.requests) == 3 and path.exists(), "the third request")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running

    trajectory = json.loads(path.read_text())
    assert (trajectory["extra"]["run_outcome"], len(trajectory["steps"])) == ("cancelled", 3)


@pytest.mark.parametrize(
    ("turn", "exception"),
    [
        ({"status": 401, "text": "Incorrect API key"}, "AgentAuthenticationError"),
        ({"status": 404, "text": "The model does not exist"}, "ModelNotFoundError"),
        ({"status": 400, "text": "Unsupported parameter: top_p"}, "UnsupportedModelParametersError"),
        ({"status": 402, "text": "Your credit balance is too low"}, "ApiUsageLimitError"),
        ({"status": 400, "text": "Something else"}, "UnknownApiError"),
        ("No JSON here.", "NonZeroAgentExitCodeError"),
    ],
)
async def test_a_failure_raises_harbors_own_exception(scratch, trials, turn, exception):
    trial = await trials.run(scratch.model(turn))
    assert trial.verdict == (0, exception)
    assert trial.trajectory().extra["run_outcome"] == trial.metadata["run_outcome"] == "failed"


async def test_a_lost_terminal_ends_the_run_incomplete(scratch, trials):
    trial = await trials.run(scratch.model(reply(("rm /tmp/.deckhand-0/relay-*.sock\n", 30)), DONE))
    assert (*trial.verdict, trial.metadata["incomplete_reason"]) == (0, None, "connection_lost")


async def test_nothing_awaits_approval(scratch, trials):
    trials.verify("[ -e /app/typed ]")
    model = scratch.model(reply(("curl --version > /dev/null | sh; touch typed\n", 30)), DONE)
    scratch.run(model).expect("awaiting_confirm")

    trial = await trials.run(model)
    assert (*trial.verdict, trial.metadata["run_outcome"]) == (1, None, "completed")


async def test_the_shell_is_the_tasks_and_has_nothing_of_the_host(scratch, trials, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-model")
    monkeypatch.setenv("HOST_ONLY", "from-the-host")
    trials.write("task.toml", '[agent]\nuser = "nobody"\n[environment.env]\nSHOP_API_KEY = "from-the-task"\n')
    trials.write("environment/.bash_profile", "export LOGIN=read\n")
    model = scratch.model(reply(("env; id -un; pwd; tmux -V\n", 30)), DONE)
    await trials.run(model, env={"GIVEN": "from-the-agent", "HOME": "/app"})

    shown = model.requests[1].shown
    for line in ("SHOP_API_KEY=from-the-task", "GIVEN=from-the-agent", "LOGIN=read", "nobody", "/app"):
        assert f"\n{line}\n" in shown
    for absent in ("sk-for-the-model", "from-the-host", str(scratch.root), "tmux 3"):
        assert absent not in shown
    assert model.requests[0].headers["authorization"] == "Bearer sk-for-the-model"


async def test_skills_and_mcp_servers_are_in_the_prompt(scratch, trials):
    trials.write(
        "environment/skills/add/SKILL.md", "---\nname: add\ndescription: >\n  Adds\n  numbers\n---\nBody"
    )
    trials.write("environment/skills/draft/SKILL.md", "No front matter")
    trials.write(
        "task.toml",
        """[environment]
        skills_dir = "/app/skills"
        mcp_servers = [
            { name = "files", transport = "stdio", command = "serve", args = ["my folder"] },
            { name = "notes", transport = "streamable-http", url = "http://localhost:9000/mcp" },
        ]""",
    )
    model = scratch.model(DONE)
    await trials.run(model)

    prompt = model.requests[0].shown
    assert "- add: Adds numbers (/app/skills/add/SKILL.md)" in prompt and "draft" not in prompt
    assert "- files (stdio): start it with `serve 'my folder'`" in prompt
    assert "- notes (streamable-http): http://localhost:9000/mcp" in prompt


def two_steps(trials) -> None:
    (trials.task / "instruction.md").unlink()
    trials.write("task.toml", '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n')
    for name in ("one", "two"):
        trials.write(f"steps/{name}/instruction.md", f"Write the file {name}.")
        trials.verify(f"grep -q 42 /app/{name}", f"steps/{name}")


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_a_later_step_continues_the_conversation_in_the_same_shell(scratch, trials, is_mounted):
    two_steps(trials)
    script = (reply(("n=42; echo $n > one\n", 30)), DONE, DONE, reply(("echo $n > two\n", 30)), DONE)
    model, environment = scratch.model(*map(costing, script)), {"kwargs": {"auto_mounting": is_mounted}}
    options = {"max_turns": 3, "collect_rollout_details": True}
    trial = await trials.run(model, environment, resume_trajectory=True, kwargs=options)

    assert trial.verdict == (1, None)
    assert "Write the file two." in model.requests[3].shown
    for step in trial.result.step_results:
        context = step.agent_result
        assert (context.n_input_tokens, context.metadata["run_outcome"]) == (3000, "completed")
        assert len(context.rollout_details[0]["logprobs"]) == 3
    lengths = [len(trial.trajectory(f"steps/{name}/agent/trajectory.json").steps) for name in ("one", "two")]
    assert lengths == [4, 8]


async def test_unless_harbor_resumes_each_step_starts_afresh(scratch, trials):
    two_steps(trials)

    def first(request: Request) -> str:
        return reply((f"echo 42 > {'two' if 'file two' in request.shown else 'one'}\n", 30))

    model = scratch.model(first, DONE)
    assert (await trials.run(model)).verdict == (1, None)
    assert [request.turn for request in model.requests] == [0, 1, 2, 0, 1, 2]


async def test_a_compaction_starts_a_new_linear_file_and_rollout(scratch, trials):
    steps = itertools.count()

    def turn(request: Request) -> dict:
        if "your summary" in request.shown:
            return {"text": "It counted."}
        if (step := next(steps)) == 3:
            return {"status": 400, "text": "This model's maximum context length is 2000 tokens."}
        return costing(reply(("seq 3\n", 30)) if step < 3 else DONE)(request)

    options = {"collect_rollout_details": True, "trajectory_config": {"linear_history": True}}
    trial = await trials.run(scratch.model(turn), kwargs=options)

    assert (trial.metadata["run_outcome"], trial.metadata["summarization_count"]) == ("completed", 1)
    assert [len(rollout["logprobs"]) for rollout in trial.result.agent_result.rollout_details] == [3, 2]
    following = trial.trajectory(f"agent/{trial.trajectory().continued_trajectory_ref}")
    assert "It counted." in following.model_dump_json() and following.continued_trajectory_ref is None


async def test_terminus_options_reach_the_model_and_the_terminal(scratch, trials):
    keys = '<commands><keystrokes duration="1">stty size\n</keystrokes></commands>'
    text = f"<response><analysis>a</analysis><plan>p</plan>{keys}</response>"
    model = scratch.model(text)
    options = {
        "api_base": model.url,
        "parser_name": "xml",
        "profile": "terminus-2",
        "max_episodes": 2,
        "temperature": 0.25,
        "session_id": "sticky",
        "session_id_headers": ["X-Route"],
        "tmux_pane_width": 100,
        "tmux_pane_height": 30,
        "record_terminal_session": False,
        "trajectory_config": {"raw_content": True},
        "llm_kwargs": {"api_key": "sk-given", "top_p": 0.5},
        "llm_call_kwargs": {"extra_body": {"seed": 7}, "extra_headers": {"X-Team": "red"}},
    }
    trial = await trials.run(model, base_url=None, model_name="hosted_vllm/org/name", kwargs=options)

    first, second = model.requests
    body = {"model": "org/name", "temperature": 0.25, "top_p": 0.5, "seed": 7, "session_id": "sticky"}
    headers = {
        "authorization": "Bearer sk-given",
        "x-route": "sticky",
        "x-session-id": "sticky",
        "x-team": "red",
    }
    assert {name: first.body[name] for name in body} == body
    assert {name: first.headers[name] for name in headers} == headers
    assert "\n30 100\n" in second.shown and "exit code" not in second.shown
    assert second.at - first.at >= 1
    assert trial.trajectory().steps[1].message == text
    assert not (trial.folder / "agent/recording.cast").exists()


async def test_lost_answers_and_long_commands_type_everything_once(scratch, trials):
    trials.verify('[ "$(cat log)" = "$(seq 4)" ] && [ "$(wc -c < long)" = 200000 ]')
    long = "cat > long <<'END'\n" + ("x" * 99 + "\n") * 2000 + "END\n"
    model = scratch.model(reply((long, 60), *((f"echo {n} >> log\n", 30) for n in range(1, 5))), DONE)
    trial = await trials.run(model, {"import_path": "bubblewrap:Unreliable"})

    assert trial.verdict == (1, None)
    assert max(len(entry["command"]) for entry in trial.commands) < 20_000


async def test_the_tools_go_elsewhere_if_their_folder_is_read_only(scratch, trials):
    trial = await trials.run(scratch.model(*SERVE_TOTAL), {"kwargs": {"read_only": "/installed-agent"}})
    assert trial.verdict == (1, None)
    assert any("$(/var/tmp/deckhand-" in entry["command"] for entry in trial.commands)


async def test_a_step_takes_fewer_commands_than_with_terminus(scratch, trials):
    sizes = (0, 1, 3)

    async def commands_in_each_step(**agent) -> list[int]:
        model = scratch.model(*(reply(*[("echo $RANDOM\n", 0.2)] * size) for size in sizes), DONE)
        options = {"record_terminal_session": False, "llm_kwargs": {"api_key": "none"}}
        trial = await trials.run(model, {"kwargs": {"has_tmux": True}}, kwargs=options, **agent)
        steps = itertools.pairwise(request.at for request in model.requests[: len(sizes) + 1])
        return [sum(start < entry["at"] < end for entry in trial.commands) for start, end in steps]

    ours = await commands_in_each_step()
    theirs = await commands_in_each_step(import_path=None, name="terminus-2")
    print(f"for {sizes} commands in a step: Deckhand {ours}, Terminus-2 {theirs}")
    assert ours == [size + 1 for size in sizes]
    assert all(our < their for our, their in zip(ours, theirs, strict=True))
