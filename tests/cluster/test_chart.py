"""What the chart refuses and renders, with no cluster."""

import re

import pytest

from .kube import CHART, ROOT, attempt, output
from .manual import examples

TEMPLATE = ("helm", "template", "deckhand", CHART, "--namespace=team", "--set=model.secretName=model")


def test_the_chart_passes_lint() -> None:
    output("helm", "lint", "--strict", CHART, "--set=model.secretName=model,runPods.images={*}")


def test_the_images_have_the_version_of_the_binaries() -> None:
    version = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[0]
    assert f"localhost/deckhand-agent:{version}" in output(*TEMPLATE)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("model.secretName=", "model.secretName"),
        ("agent.replicas=2", "needs PostgreSQL"),
        ("agent.replica=2", "replica"),
        ("pool.enabled=false", "no terminal"),
        ("pool.maxSessions=0", "maxSessions"),
        ("pool.autoscaling.minReplicas=11", "above maxReplicas"),
        ("pool.resources.limits.memory=4GB", "memory"),
        ("model.endpoints={http://model/v1}", "endpoints"),
        ("agent.tls.clientCaSecretName=ca", "needs agent.tls.secretName"),
        ("pool.tls.clientSecretName=client", "needs pool.tls.secretName"),
        ("agent.tls.secretName=both,pool.tls.secretName=both", "a Secret of its own"),
        ("blobs.url=https://bucket", "url"),
        ("blobs.secretName=bucket", "set blobs.url"),
        ("blobs.url=s3://bucket,blobs.endpoint=http://s3", "needs credentials"),
        ("blobs.url=s3://bucket,blobs.secretName=both,pool.tls.secretName=both", "a Secret of its own"),
        ("pool.sandboxes.images={*}", "set pool.sandboxes.enabled"),
        ("pool.sandboxes.enabled=true,pool.enabled=false,runPods.images={*}", "needs pool.enabled"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.required=null", "required"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.workdirs={project}", "workdirs"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.networks={bridge}", "networks"),
        ("pool.sandboxes.enabled=true,pool.sandboxes.seccompProfile.type=RuntimeDefault", "seccompProfile"),
        ("runPods.images={*},runPods.namespace=team", "must not be the release's own"),
    ],
)
def test_bad_values_are_refused_by_name(values: str, complaint: str) -> None:
    done = attempt(*TEMPLATE, f"--set={values}")
    assert done.returncode != 0 and complaint in done.stderr


def test_no_secret_is_made_when_the_operator_names_them() -> None:
    assert "kind: Secret" in output(*TEMPLATE)
    named = "--set=agent.tokensSecretName=clients,pool.tokenSecretName=executors"
    assert "kind: Secret" not in output(*TEMPLATE, named)


def test_the_values_of_an_older_release_need_no_defaults_added() -> None:
    """`helm upgrade --reuse-values` takes the old chart's defaults in place of the new one's."""
    named = "--set=agent.tokensSecretName=clients,pool.tokenSecretName=executors"
    newer = ("blobs", "agent.serviceAccountAnnotations", "pool.sandboxes", "pool.extraVolumes")
    assert output(*TEMPLATE, named, *(f"--set={name}=null" for name in newer)) == output(*TEMPLATE, named)


def test_only_the_agent_has_the_keys_of_the_bucket() -> None:
    values = "--set=blobs.url=s3://bucket,blobs.secretName=s3-keys,runPods.images={*}"
    (holder,) = (part for part in output(*TEMPLATE, values).split("\n---\n") if "s3-keys" in part)
    assert "templates/agent/deployment.yaml" in holder


def test_sandboxes_in_a_user_namespace_need_no_root() -> None:
    rendered = output(*TEMPLATE, "--set=pool.sandboxes.enabled=true,pool.sandboxes.hostUsers=false")
    assert "hostUsers: false" in rendered and "procMount: Unmasked" in rendered
    assert "runAsUser: 0" not in rendered and "SYS_ADMIN" not in rendered and "setpriv" not in rendered


def test_the_values_in_the_manual_reach_the_manifests() -> None:
    untrusted, sandboxes, blobs, tls, authority, network = (
        output(*TEMPLATE, "--values=-", stdin=values) for values in examples("yaml")
    )
    assert '"runtimeClassName": "gvisor"' in untrusted and "deckhand-pool" not in untrusted
    assert "--require-sandbox" in sandboxes and "--allow-workdirs=/srv/project" in sandboxes
    assert "claimName: project" in sandboxes and "mountPath: /srv/project" in sandboxes
    assert "--blobs=s3://deckhand/production" in blobs and 'AWS_REGION, value: "eu-west-1"' in blobs
    assert tls.count("--tls-client-ca=") == 2
    assert "mountPath: /etc/authority" in authority and authority.count("name: authority") == 3
    assert "metadata.name: research" in network and "0.0.0.0/0" not in network
