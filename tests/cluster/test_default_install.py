"""`helm install` with only a model key: one agent, on SQLite."""

from collections.abc import Iterator

import pytest

from .conftest import NewNamespace
from .kube import SUPPORT_IMAGE, Namespace, attempt, manifest, output, pod, until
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
def release(namespace: Namespace, support: Support, storage: None) -> Iterator[Release]:
    namespace.create(manifest("Secret", "model", stringData={"OPENAI_API_KEY": support.model_key}))
    yield Release(namespace, support, {"model": {"secretName": "model"}})
    attempt("helm", "uninstall", "deckhand", f"--namespace={namespace.name}")


def test_it_serves_and_its_autoscaler_fills_the_pool(release: Release) -> None:
    assert release.deckhand("list")["runs"] == []
    release.settle("pool", 2)


def test_its_agent_has_no_credentials_for_the_cluster(release: Release) -> None:
    listed = release.namespace.exec("deployment/deckhand-agent", "ls", "/var/run/secrets/kubernetes.io")
    assert "No such file" in listed.stderr


def test_the_tokens_and_a_run_at_work_outlast_upgrades(release: Release) -> None:
    def upgrade(values: dict[str, object]) -> None:
        old = release.names("agent")
        release.upgrade(values)
        until("the old agent is gone", lambda: not old & release.names("agent"))
        release.wait_for_service()

    upgrade({"model": {"endpoints": [release.support.endpoint]}})
    run = release.start_counting()
    run.wait_for_steps()
    upgrade({"agent": {"maxRuns": 500}})
    run.wait_for_steps()
    assert_complete_with_each_command_typed_once(run)
