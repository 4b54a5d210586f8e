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


def test_the_values_in_the_manual_reach_the_manifests() -> None:
    untrusted, tls, authority, network = (
        output(*TEMPLATE, "--values=-", stdin=values) for values in examples("yaml")
    )
    assert '"runtimeClassName": "gvisor"' in untrusted and "deckhand-pool" not in untrusted
    assert tls.count("--tls-client-ca=") == 2
    assert "mountPath: /etc/authority" in authority and authority.count("name: authority") == 3
    assert "metadata.name: research" in network and "0.0.0.0/0" not in network
