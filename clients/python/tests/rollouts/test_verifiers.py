"""Real rollouts of verifiers, in its Docker runtime, through its interception server."""

import asyncio
import contextlib
import time

import pytest
import verifiers.v1 as vf
from harness import until
from scripted_model import DONE, reply
from verifiers.v1.agent import make_agent
from verifiers.v1.configs.agent import AgentConfig
from verifiers.v1.runtimes.docker import DockerConfig, DockerRuntime

pytestmark = [pytest.mark.anyio, pytest.mark.containers]

SOLVE = reply(("echo $((6 * 7)) > /tmp/answer\n", 30))
OVERFLOW = {"status": 400, "text": "This model's maximum context length is 2000 tokens."}


# Its title, and not the path that a relay is started by.
EXECUTOR = "^deckhand-executo[r]"


def kill(pattern: str) -> str:
    return f"kill -9 $(grep -lE '{pattern}' /proc/[0-9]*/cmdline 2> /dev/null | cut -d/ -f3)"


class Answer(vf.Task):
    @vf.reward
    async def answered(self, runtime) -> float:
        return float((await runtime.run(["grep", "-qx", "42", "/tmp/answer"], {})).exit_code == 0)


def config(model, settings=None, **agent) -> AgentConfig:
    harness = {"id": "deckhand-harness", "settings": settings or {}, "env": {"GIVEN": "by-the-harness"}}
    client = {"type": "eval", "base_url": model.url, "api_key_var": "NO_SUCH_KEY"}
    fields = {"harness": harness, "client": client, "model": "policy", "runtime": {"type": "docker"}}
    return AgentConfig.model_validate({**fields, **agent})


@pytest.fixture
def container(scratch, image):
    """It has no network, so the test needs none. verifiers borrows it, and listens on its loopback."""
    command = ("docker", "run", "--detach", "--network", "none", image, "sleep", "infinity")
    name = scratch.spawn(*command).wait().ok().stdout.strip()
    yield name
    scratch.spawn("docker", "rm", "--force", name).wait().ok()


@pytest.fixture
def roll_out(container):
    async def roll_out(model, settings=None, user=None, **agent):
        task = Answer(vf.TaskData(prompt="Work it out.", system_prompt="Be brief.", agent_user=user))
        async with DockerRuntime.attach(DockerConfig(), container, service_url="") as runtime:
            return await make_agent(config(model, settings, **agent)).run(task, runtime=runtime)

    return roll_out


def ending(trace) -> tuple:
    return trace.last_error and trace.last_error.type, trace.stop_condition, trace.reward


async def test_a_rollout_is_solved_in_one_branch_and_leaves_nothing_running(scratch, container, roll_out):
    look = reply(("echo $GIVEN $(id -un); env | grep -c KE[Y]\n", 30))
    model = scratch.model("", "Let me think.", look, SOLVE, DONE)
    scratch.spawn("docker", "exec", container, "useradd", "--create-home", "worker").wait().ok()
    trace = await roll_out(model, user="worker", sampling={"temperature": 0.7})

    assert ending(trace) == (None, "agent_completed", 1)
    assert (trace.num_turns, len(trace.branches)) == (6, 1)
    assert "Be brief.\n\nWork it out." in model.requests[0].shown
    assert "\nby-the-harness worker\n0\n" in model.requests[3].shown
    assert (model.requests[0].body["model"], model.requests[0].body["temperature"]) == ("policy", 0.7)
    assert list(scratch.tmp.glob("deckhand-py-*")) == []
    assert "tmux" not in scratch.spawn("docker", "top", container).wait().ok().stdout


async def test_broken_pipes_to_the_terminal_and_the_model_do_not_fork_the_trace(scratch, container, roll_out):
    def cut_off(_):
        scratch.spawn("docker", "exec", container, "bash", "-c", kill("^ca[t]|stdi[o]")).wait()
        return SOLVE

    turns = iter([cut_off, lambda _: SOLVE])
    trace = await roll_out(scratch.model(lambda request: next(turns)(request), DONE))
    assert ending(trace) == (None, "agent_completed", 1)
    assert (trace.num_turns, len(trace.branches)) == (3, 1)


@pytest.mark.parametrize(
    ("turn", "agent", "condition"),
    [(OVERFLOW, {}, "max_input_tokens"), ("Let me think.", {"max_turns": 8}, "max_turns")],
)
async def test_a_limit_is_a_truncation_and_is_scored(scratch, roll_out, turn, agent, condition):
    trace = await roll_out(scratch.model(SOLVE, turn), {"compaction": "off"}, **agent)
    assert (*ending(trace), trace.is_truncated) == (None, condition, 1, True)


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        ({"status": 503, "text": "Down"}, "ProviderError"),
        (reply((f"{kill(EXECUTOR)}\n", 30)), "SandboxError"),
    ],
)
async def test_a_fault_is_an_error_and_is_not_scored(scratch, roll_out, turn, error):
    trace = await roll_out(scratch.model(SOLVE, turn), {"llm_retries": 0})
    assert (trace.last_error.type, trace.rewards) == (error, {})


@pytest.mark.parametrize(
    ("turn", "requests", "error"), [({"delay": 3600}, 2, None), ({"status": 503}, 3, "ProviderError")]
)
async def test_the_time_limit_is_scored_unless_it_falls_in_an_outage(
    scratch, roll_out, monkeypatch, turn, requests, error
):
    model = scratch.model(SOLVE, turn)
    rolling = asyncio.create_task(roll_out(model, timeout={"rollout": 600}))
    await asyncio.to_thread(until, lambda: len(model.requests) >= requests, "the second step")
    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 600)
    trace = await rolling
    assert (trace.last_error and trace.last_error.type, trace.reward) == (error, 0 if error else 1)


async def test_a_cancelled_rollout_leaves_nothing_running(scratch, container, roll_out):
    model = scratch.model(SOLVE, {"delay": 3600})
    rolling = asyncio.create_task(roll_out(model))
    await asyncio.to_thread(until, lambda: len(model.requests) == 2, "the second request")
    rolling.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await rolling
    assert list(scratch.tmp.glob("deckhand-py-*")) == []
    assert "tmux" not in scratch.spawn("docker", "top", container).wait().ok().stdout


@pytest.mark.parametrize(("name", "words"), [("max_step", "did you mean max_steps"), ("model", "sets model")])
def test_a_setting_that_cannot_be_used_is_refused_by_name(scratch, name, words):
    with pytest.raises(ValueError, match=words):
        config(scratch.model(DONE), {name: 1})
