"""Buckets and webhooks, as workers on a cluster reach them."""

import json
import os

from tests.e2e.bucket import SECRET, serve_bucket, weed

BUSYBOX = os.environ.get("BUSYBOX_IMAGE", "localhost/towline-test-busybox:e2e")

MANIFEST = """
apiVersion: towline.dev/v1alpha1
kind: Dispatch
metadata: {name: NAME}
spec:
  notify:
    - {on: [succeeded, failed], urlFrom: {secret: hooks, key: url}}
  tasks:
    - name: write
      command: [sh, -c, "mkdir out; printf hello > out/a"]
      outputs: {out: out}
      publish: {out: s3://data/made}
      cache: true
    - name: read
      dependsOn: [PARENT]
      image: IMAGE
      command: [cat, a, all/a]
      inputs: {a: s3://data/made/a, all: s3://data/made/}
"""


def test_workers_read_and_publish_with_the_pools_credentials_and_tell_a_webhook(kubectl, witness, tmp_path):
    def run(name, parent="write"):
        file = tmp_path / "dispatch.yaml"  # as YAML, so that kubectl reads the unquoted `on`
        file.write_text(MANIFEST.replace("NAME", name).replace("PARENT", parent).replace("IMAGE", BUSYBOX))
        kubectl("apply", "-f", str(file))
        return kubectl.finished(name)

    (tmp_path / "bucket").mkdir()
    with serve_bucket(tmp_path / "bucket") as values:
        kubectl.create(SECRET)
        kubectl.create(
            SECRET | {"metadata": {"name": "hooks"}, "stringData": {"url": f"{witness.url}/seen/told"}}
        )
        worker = {"name": "worker", "envFrom": [{"secretRef": {"name": "bucket"}}]}
        worker["env"] = [{"name": "AWS_ENDPOINT_URL", "value": values["store"]["s3"]["endpoint"]}]
        kubectl.pool(maxWorkers=2, secrets=["hooks"], template={"spec": {"containers": [worker]}})

        assert json.loads(run("first")["result"]) == "hellohello"
        weed("fs.rm /buckets/data/made/a")
        assert weed("fs.ls /buckets/data/made").split().count("a") == 0
        assert json.loads(run("second")["result"]) == "hellohello"
        assert kubectl.nodes("second")["write"]["reusedFrom"] == "first"
    assert run("refused", parent="absent")["error"]["reason"] == "Invalid"
    told = [(each["dispatch"], each["event"]) for each in witness.seen("told")]
    assert told == [("first", "succeeded"), ("second", "succeeded"), ("refused", "failed")]
