"""Trials in Harbor's own Docker and Podman environments."""

import json
import shutil
import uuid

import pytest
from scripted_model import DONE, reply

pytestmark = [pytest.mark.anyio, pytest.mark.containers]

DOCKER = {"import_path": None, "type": "docker"}
# podman-compose takes any image under localhost/ for one that it built, and would delete the caller's.
PODMAN = {"import_path": None, "type": "podman", "delete": False}

# Only over a pipe is a relay there for longer than a step.
FIND_RELAYS = "grep -l 'stdi[o]' /proc/[0-9]*/cmdline 2> /dev/null | cut -d/ -f3"
WORK = reply(
    ("echo $((6 * 7)) > /logs/artifacts/answer\n", 30), (f"echo relays=$({FIND_RELAYS} | wc -l)\n", 30)
)


def define(trials, image, task="", **service):
    shutil.rmtree(trials.task / "environment")
    trials.write("task.toml", f'{task}\n[environment]\ndocker_image = "{image}"\n')
    compose = {"services": {"main": {"network_mode": "none", "stop_grace_period": "0s", **service}}}
    trials.write("environment/docker-compose.yaml", json.dumps(compose))
    trials.verify('[ "$(cat /logs/artifacts/answer)" = 42 ]')


async def solved(scratch, trials, environment, *more, relays=1, **agent) -> str:
    """Asserts the reward and the transport, and returns what the model was shown of the `more` commands."""
    model = scratch.model(WORK, reply(*((f"{line}\n", 30) for line in more)), DONE)
    assert (await trials.run(model, environment, **agent)).verdict == (1, None)
    assert f"\nrelays={relays}\n" in model.requests[1].shown
    return model.requests[2].shown


@pytest.mark.parametrize("environment", [DOCKER, PODMAN], ids=["docker", "podman"])
async def test_one_pipe_serves_a_trial_and_is_mended(scratch, trials, image, environment):
    define(trials, image)
    drop = f"until kill -9 $({FIND_RELAYS}) 2> /dev/null; do sleep 0.02; done"
    shown = await solved(scratch, trials, environment, "n=1", drop, "n=$((n + 1))", drop, "echo n=$n")
    assert "\nn=2\n" in shown


async def test_a_command_for_each_step_serves_too(scratch, trials, image):
    define(trials, image)
    await solved(scratch, trials, DOCKER, relays=0, kwargs={"transport": "exec"})


@pytest.mark.parametrize("user", ["nobody", 4321])
async def test_the_shell_has_the_tasks_user_folder_and_variables(scratch, trials, image, user):
    define(trials, image, f"[agent]\nuser = {json.dumps(user)}", working_dir="/usr", environment={"A": "own"})
    shown = await solved(scratch, trials, DOCKER, "echo $(id -u) $PWD $A $B", env={"B": "given"})
    assert f"\n{65534 if user == 'nobody' else user} /usr own given\n" in shown


@pytest.mark.parametrize(
    "service",
    [
        {"tmpfs": ["/tmp"]},
        {"tmpfs": ["/tmp:ro"]},
        {"read_only": True, "tmpfs": ["/tmp"]},
        {"read_only": True, "user": "4321", "cap_drop": ["ALL"]},
    ],
    ids=["tmpfs", "read-only /tmp", "read-only but /tmp", "locked down"],
)
async def test_a_container_may_have_little_to_write_to(scratch, trials, image, service):
    # Harbor itself writes to /logs and /tests.
    define(trials, image, volumes=["/logs", "/tests"], **service)
    await solved(scratch, trials, DOCKER)


async def test_an_image_needs_only_busybox_and_bash(scratch, trials, image):
    """As Alpine with bash is: no GNU tools, and no glibc."""
    programs = scratch.root / "image/bin"
    programs.mkdir(parents=True)
    shutil.copy(shutil.which("bash-static"), programs / "bash")
    busybox = shutil.copy(shutil.which("busybox"), programs)
    for name in set(scratch.spawn(busybox, "--list").wait().ok().stdout.split()) - {"busybox"}:
        (programs / name).symlink_to("busybox")
    (programs.parent / "etc").mkdir()
    (programs.parent / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    name = f"localhost/deckhand-test-{uuid.uuid4().hex}"
    scratch.spawn("sh", "-c", f"tar -c . | docker import - {name}", cwd=programs.parent).wait().ok()
    try:
        define(trials, name)
        await solved(scratch, trials, DOCKER)
    finally:
        scratch.spawn("docker", "rmi", "--force", name).wait()


async def test_a_container_that_dies_is_not_graded(scratch, trials, image):
    define(trials, image)

    def kill(_):
        label = f"label=com.docker.compose.project.working_dir={trials.task}/environment"
        scratch.spawn("sh", "-c", f"docker kill $(docker ps --quiet --filter {label})").wait().ok()
        return WORK

    assert (await trials.run(scratch.model(kill), DOCKER)).verdict == (None, "RuntimeRequestError")
