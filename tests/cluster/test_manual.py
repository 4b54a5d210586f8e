"""The manual's examples, on one release that starts from only a model key. Each test builds on the last."""

import contextlib
from collections.abc import Iterator

import pytest

from .conftest import NewNamespace
from .kube import REGISTRY, SUPPORT_IMAGE, Namespace, attempt, manifest, output, pod, until
from .manual import Reader
from .release import Release, Support, assert_complete_with_each_command_typed_once


@pytest.fixture(scope="module")
def storage(new_namespace: NewNamespace) -> Iterator[None]:
    """Stands in for the default StorageClass, on a cluster that has none."""
    if "(default)" in output("kubectl", "get", "storageclasses"):
        yield
        return
    namespace = new_namespace("volume", pod_security="privileged")
    path = f"/var/lib/{namespace.name}"
    # The kubelet makes the folder. Unlike a hostPath, a local volume then honours the agent's fsGroup.
    folder = {"hostPath": {"path": path, "type": "DirectoryOrCreate"}}
    namespace.create(pod("folder", SUPPORT_IMAGE, ["sleep", "infinity"], folder))
    namespace.wait_for_pod("folder")
    node = namespace.get("pod", "folder")["spec"]["nodeName"]
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec = {
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
    }
    namespace.create(manifest("PersistentVolume", namespace.name, spec=spec))
    yield
    output("kubectl", "delete", "persistentvolume", namespace.name, "--wait=false")


@pytest.fixture(scope="module")
def namespace(new_namespace: NewNamespace) -> Namespace:
    return new_namespace("default")


@pytest.fixture(scope="module")
def reader(namespace: Namespace, support: Support, tmp_path_factory: pytest.TempPathFactory) -> Reader:
    return Reader(
        namespace,
        tmp_path_factory.mktemp("reader"),
        OPENAI_API_KEY=support.model_key,
        DATABASE_URL=support.new_database("manual"),
        REGISTRY=REGISTRY,
        TASK_IMAGE=SUPPORT_IMAGE,
    )


@pytest.fixture(scope="module")
def installed(namespace: Namespace, support: Support, storage: None, reader: Reader) -> Iterator[Release]:
    reader.follow("helm install")
    yield Release(namespace, support)
    attempt("helm", "uninstall", "deckhand", f"--namespace={namespace.name}")


@contextlib.contextmanager
def replacing_the_agent(release: Release) -> Iterator[None]:
    old = release.names("agent")
    yield
    until("the old agent is gone", lambda: not old & release.names("agent"))
    release.wait_for_service()


@pytest.fixture(scope="module")
def release(installed: Release) -> Release:
    """No run may start before this, since it would call the provider."""
    with replacing_the_agent(installed):
        installed.upgrade({"model": {"endpoints": [installed.support.endpoint]}})
    return installed


def test_an_install_with_only_a_key_serves_and_has_no_credentials_for_the_cluster(installed: Release) -> None:
    assert installed.deckhand("list")["runs"] == []
    listed = installed.namespace.exec("deployment/deckhand-agent", "ls", "/var/run/secrets/kubernetes.io")
    assert "No such file" in listed.stderr


def test_a_run_completes_in_the_pool_which_the_autoscaler_fills(release: Release, reader: Reader) -> None:
    reader.follow_connected("deckhand run")
    release.settle("pool", 2)
    answers = {f"42 from {name}\n" for name in release.names("pool")}
    assert (reader.folder / "answer.txt").read_text() in answers


def test_a_run_at_work_outlasts_the_upgrade_that_allows_images(release: Release, reader: Reader) -> None:
    run = release.start_counting()
    run.host()
    with replacing_the_agent(release):
        reader.follow("runPods.images")
    run.wait_for_steps()
    assert_complete_with_each_command_typed_once(run)

    (reader.folder / "answer.txt").unlink(missing_ok=True)
    reader.follow_connected("--image")
    answer, _, host = (reader.folder / "answer.txt").read_text().split()
    assert answer == "42" and host not in release.names("pool")


def test_the_journal_is_restored_from_a_backup(release: Release, reader: Reader) -> None:
    runs = release.deckhand("list")["runs"]
    reader.follow("kubectl debug")
    reader.follow("> journal.tar")
    release.namespace.kubectl(
        "exec", "journal", "--", "truncate", "-s0", "/var/lib/deckhand/state/journal.db"
    )
    reader.follow("< journal.tar")
    reader.follow("delete pod journal")
    release.wait_for_service()
    assert runs and release.deckhand("list")["runs"] == runs


def test_it_grows_to_more_executors_and_to_agents_on_postgresql(release: Release, reader: Reader) -> None:
    reader.follow("minReplicas=3")
    with replacing_the_agent(release):
        reader.follow("journal.postgres")
    release.settle("agent", 2)
    release.settle("pool", 3)
    result = release.run("true")
    assert [run["run_id"] for run in release.deckhand("list")["runs"]] == [result["run_id"]]


def test_an_upgrade_that_changes_nothing_replaces_no_pod(release: Release, reader: Reader) -> None:
    before = release.names("agent"), release.names("pool")
    reader.follow("--reset-then-reuse-values")
    assert (release.names("agent"), release.names("pool")) == before
    assert release.token == "--token=" + release.namespace.secret("deckhand-agent", "tokens")


def test_the_pool_can_be_taken_back_from_the_autoscaler(release: Release) -> None:
    fixed = {"pool": {"autoscaling": {"enabled": False}, "replicas": 1}}
    is_helm_3 = output("helm", "version", "--short").startswith("v3")
    release.namespace.helm("upgrade", fixed, "--reuse-values", *([] if is_helm_3 else ["--force-conflicts"]))
    release.settle("pool", 1)


def test_no_example_was_left_out(reader: Reader) -> None:
    assert not reader.unread
