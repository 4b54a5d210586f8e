"""Training data: token ids, logprobs, and histories exactly as the model saw them."""

import json

import pytest
from scripted_model import DONE

from .memory import peak_mib
from .readings import agent_steps, compactions, exported, go_on, observation, valid
from .scripts import NOOP, is_summary_request, long_run, with_ids


def test_ids_and_logprobs_are_each_calls_own_even_when_the_prompt_is_retokenised(scratch):
    calls = [
        (NOOP, [1, 2, 3], [4, 5]),
        (NOOP, [1, 2, 3, 4, 5, 6], [7]),
        (NOOP, [1, 2, 3, 45, 6, 7, 8], [9]),
        (DONE, [1, 2], [200_000]),
        (DONE, [9, 9, 9], [0]),
    ]
    model = scratch.model(*(with_ids(*call) for call in calls))
    first = scratch.run(model, "--token-ids", "--max-steps", 2).json
    fork = go_on(scratch, "fork", first, "--at-step", 1, "--max-steps", 9).expect("completed")
    go_on(scratch, "resume", first, "--max-steps", 9).expect("completed")
    assert all(request.body["return_token_ids"] and request.body["logprobs"] for request in model.requests)
    for result in (first, fork):
        metrics = [step["metrics"] for step in agent_steps(exported(scratch, result))]
        assert [
            (each["prompt_token_ids"], each["completion_token_ids"], each["logprobs"]) for each in metrics
        ] == [(prompt, output, [-(n % 16) / 8 for n in output]) for _, prompt, output in calls]


def test_ids_are_neither_asked_for_nor_kept_by_default(scratch):
    model = scratch.model(with_ids(DONE, [1], [2]))
    result = scratch.run(model).expect("completed")
    assert not {"return_token_ids", "logprobs"} & model.requests[0].body.keys()
    assert agent_steps(exported(scratch, result))[0]["metrics"] == {
        "prompt_tokens": 1,
        "completion_tokens": 1,
    }


def test_a_server_that_gives_no_ids_still_runs(scratch):
    result = scratch.run(scratch.model(DONE), "--token-ids").expect("completed")
    assert agent_steps(exported(scratch, result))[0]["metrics"].keys() == {
        "prompt_tokens",
        "completion_tokens",
    }


def test_the_journal_grows_with_the_run_and_not_with_its_square(scratch):
    def answer(request):
        end = 100_000 + 1000 * (request.turn + 1)
        return with_ids(NOOP, list(range(100_000, end - 10)), list(range(end - 10, end)))

    result = scratch.run(scratch.model(answer), "--token-ids", "--max-steps", 50).json
    assert len(agent_steps(exported(scratch, result))[-1]["metrics"]["prompt_token_ids"]) == 49_990
    # As text, the last prompt's ids take 0.35 MB, and all the prompts' 9 MB.
    assert (scratch.state / "journal.db").stat().st_size < 1_500_000


def test_a_trajectory_with_every_prompts_ids_is_written_in_little_memory(scratch):
    def answer(request):
        end = 100_000 + 2100 * (request.turn + 1)
        text = NOOP if request.turn < 45 else DONE
        return with_ids(text, list(range(100_000, end - 100)), list(range(end - 100, end)))

    run = scratch.start_run(scratch.model(answer), "--token-ids", "--trajectory", "t.json")
    peak = peak_mib(run)
    assert run.wait().expect("completed")["steps_used"] == 47
    last = agent_steps(json.loads(scratch.read("t.json")))[-1]
    assert last["metrics"]["prompt_token_ids"] == list(range(100_000, 198_600))
    assert peak < 50


def as_messages(trajectory):
    messages = []
    for step in trajectory["steps"]:
        if step["source"] == "agent":
            messages += [("assistant", step["message"]), ("user", observation(step))]
        else:
            messages.append(("user", step["message"]))
    return messages


def test_each_linear_file_is_one_history_exactly_as_it_was_sent(scratch):
    model = scratch.model(long_run(30))
    first = scratch.run(model, "--context-window", 3000, "--max-steps", 2).json
    result = go_on(scratch, "resume", first, "--max-steps", 99, "--message", "Go on.").expect("completed")
    scratch.deckhand("export", result["run_id"], "--format", "linear", "--output", "out").ok()

    files = {path.name: valid(path) for path in (scratch.work / "out").iterdir()}
    (name,) = files.keys() - {file.get("continued_trajectory_ref") for file in files.values()}
    chain = []
    while name:
        chain.append(files[name])
        name = files[name].get("continued_trajectory_ref")
    assert len(chain) == len(files) == len(compactions(exported(scratch, result))) + 1 > 2

    following = [*model.requests[1:], None]
    lasts = [
        now
        for now, then in zip(model.requests, following, strict=True)
        if not then or is_summary_request(then)
    ]
    for file, request in zip(chain, lasts, strict=True):
        sent = [(message["role"], message["content"]) for message in request.body["messages"]]
        assert as_messages(file)[:-2] == sent
    own = [step for file in chain for step in agent_steps(file) if not step.get("is_copied_context")]
    assert len(own) == result["steps_used"]


def test_a_linear_file_in_the_tools_dialect_has_the_calls_and_results_that_were_sent(scratch):
    model = scratch.model(long_run(2, "tools"))
    result = scratch.run(model, "--dialect", "tools").expect("completed")
    scratch.deckhand("export", result["run_id"], "--format", "linear", "--output", "out").ok()
    (path,) = (scratch.work / "out").iterdir()
    step, (_, asked, *results) = agent_steps(valid(path))[0], model.requests[1].body["messages"]
    assert [(call["tool_call_id"], call["arguments"]) for call in step["tool_calls"]] == [
        (call["id"], json.loads(call["function"]["arguments"])) for call in asked["tool_calls"]
    ]
    assert [(each["source_call_id"], each["content"]) for each in step["observation"]["results"]] == [
        (each["tool_call_id"], each["content"]) for each in results
    ]


def replies_sent_back(model):
    return [message for message in model.requests[-1].body["messages"] if message["role"] == "assistant"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [("hosted_vllm/m", []), ("openai/m", ["--token-ids"]), ("openai/m", ["--send-blank-replies"])],
)
def test_a_trainers_server_gets_every_reply_back_as_it_was_sampled(scratch, name, flags):
    sampled = ["", " \n", f"\n<think>Hmm.</think>\n\n{NOOP}  \n"]
    model = scratch.model(*sampled, DONE)
    scratch.run(model, *flags, name=name).expect("completed")
    assert [message["content"] for message in replies_sent_back(model)] == [*sampled, DONE]


def test_a_server_that_refuses_a_blank_reply_gets_a_placeholder(scratch):
    def strict(request):
        is_fine = all(message["content"] for message in request.body["messages"])
        return DONE if is_fine else {"status": 400, "text": "messages.1: content must be non-empty"}

    (warning,) = scratch.run(scratch.model("", strict), "--token-ids").expect("completed")["warnings"]
    assert "placeholder" in warning


@pytest.mark.parametrize(("flags", "sent"), [([], None), (["--interleaved-thinking"], "Let me see.")])
def test_reasoning_goes_back_when_it_is_interleaved(scratch, flags, sent):
    model = scratch.model({"text": DONE, "message": {"reasoning_content": "Let me see."}})
    scratch.run(model, *flags).expect("completed")
    assert [message.get("reasoning_content") for message in replies_sent_back(model)] == [sent]


def test_the_servers_own_fields_are_kept_with_the_ids(scratch):
    turn = with_ids(DONE, [1], [2])
    turn["body"]["choices"][0]["routed_experts"] = [[3, 7]]
    result = scratch.run(scratch.model(turn), "--token-ids").expect("completed")
    assert agent_steps(exported(scratch, result))[0]["extra"]["server_fields"] == {"routed_experts": [[3, 7]]}
