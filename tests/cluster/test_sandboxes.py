"""A pool that requires sandboxes, with the blobs in S3."""

import time
from collections.abc import Iterator

import pytest

from . import bucket as s3
from .certificates import Authority
from .conftest import NewNamespace
from .kube import REGISTRY, SMALL, attempt, manifest
from .release import Release, Support
from .writers import Writers

EXECUTORS = 2
RUNS = 20


@pytest.fixture(scope="module")
def bucket(support: Support) -> s3.Bucket:
    return s3.Bucket(support.namespace)


@pytest.fixture(scope="module")
def release(
    new_namespace: NewNamespace, support: Support, bucket: s3.Bucket, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Release]:
    namespace = new_namespace("sandboxes", pod_security="privileged")
    authority = Authority(tmp_path_factory.mktemp("authority"))
    contents = {
        "model": {"OPENAI_API_KEY": support.model_key},
        "bucket": bucket.keys,
        "pool-tls": authority.issue(f"deckhand-pool.{namespace.name}.svc", "serverAuth"),
    }
    namespace.create(*(manifest("Secret", name, stringData=data) for name, data in contents.items()))
    values = {
        "image": {"registry": REGISTRY},
        "model": {"secretName": "model", "endpoints": [support.endpoint]},
        "journal": {"sqlite": {"persistent": False}},
        "blobs": {
            "url": f"s3://{s3.NAME}/team",
            "endpoint": bucket.endpoint,
            "region": "us-east-1",
            "secretName": "bucket",
        },
        "agent": {"resources": SMALL},
        "pool": {
            "autoscaling": {"enabled": False},
            "replicas": EXECUTORS,
            "resources": SMALL,
            "tls": {"secretName": "pool-tls"},
            "sandboxes": {"enabled": True, "workdirs": ["/srv/project"], "hide": ["/srv/project/private"]},
            "extraVolumes": [{"name": "project", "emptyDir": {}}],
            "extraVolumeMounts": [{"name": "project", "mountPath": "/srv/project"}],
        },
    }
    namespace.helm("install", values)
    yield Release(namespace, support)
    attempt("helm", "uninstall", "deckhand", f"--namespace={namespace.name}")


def in_executor(release: Release, pod: str, script: str) -> str:
    """As the executor's user, since `kubectl exec` is root there."""
    user = ("setpriv", "--reuid=10001", "--regid=10001", "--keep-groups")
    return release.namespace.kubectl("exec", pod, "--", *user, "bash", "-ec", script)


def seen_in_sandbox(release: Release, keystrokes: str, *flags: str) -> str:
    result = release.run(keystrokes, "--sandbox", "--output-limit=200000", *flags)
    seen = release.observations(result["run_id"])[0]
    assert "bytes omitted" not in seen
    return seen


def test_the_executor_keeps_nothing_of_root(release: Release) -> None:
    status = in_executor(release, min(release.names("pool")), "cat /proc/$(pidof deckhand-executor)/status")
    fields = {name.rstrip(":"): set(values) for name, *values in map(str.split, status.splitlines())}
    assert fields["Uid"] == fields["Gid"] == {"10001"} and fields["NoNewPrivs"] == {"1"}
    assert fields["CapPrm"] == fields["CapBnd"] == {"0" * 16}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "works only in sandboxes"),
        ("--sandbox --network=host", "does not allow the network"),
        ("--sandbox --workdir=/home/deckhand", "does not allow the workdir"),
        ("--sandbox --mount=/srv/project", "does not allow the mount"),
        ("--image=localhost/other:local", "does not allow the image"),
    ],
)
def test_what_the_operator_has_not_allowed_is_refused(release: Release, flags: str, complaint: str) -> None:
    result = release.run("true", *flags.split(), code=1)
    assert result["failure_reason"] == "no_terminal" and complaint in result["detail"]


def test_a_sandbox_has_none_of_the_executors_secrets(release: Release, bucket: s3.Bucket) -> None:
    look = "cat /proc/[0-9]*/environ /etc/deckhand/* /etc/deckhand/..data/* 2>&1 | tr '\\0' '\\n'"
    token = release.namespace.secret("deckhand-pool", "token")
    key_line = release.namespace.secret("pool-tls", "tls.key").splitlines()[1]
    outside = in_executor(release, min(release.names("pool")), look)
    assert token in outside and key_line in outside
    assert [key for key in bucket.keys.values() if key in outside] == []

    inside = seen_in_sandbox(release, f"{look}; ls /var/lib/deckhand")
    assert "HOME=" in inside and token not in inside and key_line not in inside
    assert "'/var/lib/deckhand': No such file" in inside


def test_a_lent_folder_is_copy_on_write_and_lacks_what_is_hidden(release: Release) -> None:
    for executor in release.names("pool"):
        in_executor(release, executor, "cd /srv/project; touch public private")
    seen = seen_in_sandbox(release, "touch new; echo has: *", "--workdir=/srv/project")
    assert "has: new public\n" in seen
    for executor in release.names("pool"):
        assert in_executor(release, executor, "ls /srv/project").split() == ["private", "public"]


def test_only_a_private_network_leads_out(release: Release) -> None:
    connect = f": < /dev/tcp/model.{release.support.namespace.name}.svc/8000; echo status $?"
    assert "status 0" in seen_in_sandbox(release, connect)
    assert "status 1" in seen_in_sandbox(release, connect, "--network=none")


def test_runs_complete_with_their_files_when_the_pool_is_deleted_and_then_killed(
    release: Release, bucket: s3.Bucket
) -> None:
    objects = bucket.objects("team")
    writers = Writers.start(release, RUNS, "--sandbox")
    assert len(bucket.objects("team") - objects) >= RUNS

    began = time.monotonic()
    # This returns once they have exited. They would wait an hour for a run that did not leave.
    release.namespace.kubectl("delete", "pod", *release.names("pool"))
    print(f"the pods were gone after {time.monotonic() - began:.1f} s")
    writers.wait_for_checkpoints()
    assert writers.count_with_a_lost_write() == 0

    release.settle("pool", EXECUTORS)
    executors = release.names("pool")
    # Frozen first, or the kubelet's SIGTERM would let them hand their runs over.
    for executor in executors:
        in_executor(release, executor, "kill -STOP $(pidof deckhand-executor)")
    release.namespace.kubectl("delete", "pod", *executors, "--force", "--grace-period=0")
    writers.finish()
    assert writers.count_with_a_lost_write() == RUNS
