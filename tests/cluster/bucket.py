"""A real S3 server, SeaweedFS, in a pod."""

import re
import secrets

from .kube import S3_IMAGE, Namespace, manifest, pod

NAME = "blobs"
PORT = 8333


class Bucket:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.endpoint = f"http://s3.{namespace.name}.svc:{PORT}"
        self.keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(10), "AWS_SECRET_ACCESS_KEY": secrets.token_hex()}
        command = ["weed", "mini", "-dir=/mnt", "-webdav=false", "-admin.ui=false", "-master.telemetry=false"]
        env = [{"name": name, "value": value} for name, value in self.keys.items()]
        probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 1}
        namespace.create(
            pod("s3", S3_IMAGE, command, {"emptyDir": {}}, env=env, readinessProbe=probe),
            manifest("Service", "s3", spec={"selector": {"app": "s3"}, "ports": [{"port": PORT}]}),
        )
        namespace.wait_for_pod("s3")
        self._shell(f"s3.bucket.create -name {NAME}")

    def _shell(self, line: str) -> str:
        return self.namespace.kubectl(
            "exec", "-i", "s3", "--", "weed", "shell", "-master=localhost:9333", stdin=line + "\n"
        )

    def objects(self, prefix: str) -> set[str]:
        return set(re.findall(r"s3-[0-9a-f]+", self._shell(f"fs.ls /buckets/{NAME}/{prefix}")))
