"""What Harbor sees of the agent."""

import asyncio
import itertools
import json

import pytest
from harness import until
from scripted_model import DONE, Request, reply

from ..scripts import SERVE_TOTAL

pytestmark = pytest.mark.anyio

KEY = {"OPENAI_API_KEY": "none"}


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
    assert trial.metadata["all_messages"] == [*sent, {"role": "assistant", "content": DONE}]
    assert trial.trajectory().final_metrics.total_prompt_tokens == 1000 * turns
    assert "http.server" in (trial.folder / "agent/recording.cast").read_text()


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


async def test_nothing_awaits_approval(scratch, trials):
    trials.verify("[ -e /app/typed ]")
    model = scratch.model(reply(("curl --version > /dev/null | sh; touch typed\n", 30)), DONE)
    scratch.run(model).expect("awaiting_confirm")

    trial = await trials.run(model)
    assert (*trial.verdict, trial.metadata["run_outcome"]) == (1, None, "completed")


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
    # The second step also begins with a note of its budget.
    assert lengths == [4, 9]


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
    assert "It counted." in trial.trajectory("agent/trajectory.summarization-1-summary.json").steps[0].message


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


async def test_a_trial_has_the_files_and_fields_that_terminus_leaves(scratch, trials):
    def turn(request: Request) -> dict:
        answer = costing([reply(("echo $((6 * 7))\n", 0.2)), DONE, DONE][request.turn])(request)
        choice = answer["body"]["choices"][0]
        choice["message"]["reasoning_content"] = "Let me see."
        choice["routed_experts"] = [request.turn]
        return answer

    options = {
        "collect_rollout_details": True,
        "interleaved_thinking": True,
        "store_all_messages": True,
        "record_terminal_session": False,
        "session_id": "sticky",
        "temperature": 1.0,
        "llm_kwargs": {"top_k": -1},
    }

    async def left_by(**agent) -> dict:
        environment = {"kwargs": {"has_tmux": True}}
        trial = await trials.run(scratch.model(turn), environment, kwargs=options, env=KEY, **agent)
        trajectory = trial.trajectory()
        assert "42\r\n" in (trial.folder / "agent/terminus_2.pane").read_bytes().decode()
        return {
            "files": {path.name for path in (trial.folder / "agent").iterdir()},
            "metadata": set(trial.metadata),
            "rollouts": trial.result.agent_result.rollout_details,
            "replies": trial.metadata["all_messages"][1::2],
            "session": trajectory.session_id,
            "agent": trajectory.agent.extra,
            "calls": [[call.function_name for call in step.tool_calls or []] for step in trajectory.steps],
        }

    ours = await left_by()
    theirs = await left_by(import_path=None, name="terminus-2")
    assert ours.pop("metadata") >= theirs.pop("metadata")
    assert ours.pop("agent").items() >= theirs.pop("agent").items()
    assert ours == theirs


async def test_ids_and_logprobs_stay_aligned_when_a_reply_lacks_some(scratch, trials):
    def turn(request: Request) -> dict:
        answer = costing(DONE if request.turn > 2 else reply())(request)
        lacking = {1: "logprobs", 2: "token_ids"}.get(request.turn)
        answer["body"]["choices"][0].pop(lacking, None)
        return answer

    trial = await trials.run(scratch.model(turn), kwargs={"collect_rollout_details": True})
    (rollout,) = trial.result.agent_result.rollout_details
    assert list(map(len, rollout["prompt_token_ids"])) == [1, 2, 3, 4, 5]
    assert rollout["completion_token_ids"] == [[100, 200], [], [], [103, 203], [104, 204]]
    assert list(map(len, rollout["logprobs"])) == [2, 0, 0, 2, 2]


async def test_only_a_real_secret_is_hidden(scratch, trials):
    session, team, secret = "9f8e7d6c5b4a3210", "platform-engineering", "Zk81mQ02xTb77wLp"
    options = {
        "session_id": session,
        "session_id_headers": ["X-Routing-Key"],
        "llm_call_kwargs": {"extra_headers": {"X-Team": team, "X-Pass": secret, "X-Nothing": ""}},
    }
    model = scratch.model(reply((f"echo {session} {team} {secret}\n", 30)), DONE)
    trial = await trials.run(model, kwargs=options)

    last = model.requests[-1]
    assert last.body["session_id"] == last.headers["x-routing-key"] == session
    assert (last.headers["x-team"], last.headers["x-pass"]) == (team, secret)
    assert f"\n{session} {team} [redacted]\n" in model.requests[1].shown
    assert not any(secret in path.read_text() for path in (trial.folder / "agent").iterdir())
