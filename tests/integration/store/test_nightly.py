"""The nightly example, against a real S3 server and an HTTPS server."""

import json

import pytest
from tests.integration import web_server
from tests.integration.shell import ROOT, Shell
from tests.integration.store.backings import Bucket
from tests.waiting import wait_until

ORDERS = {"2026-03-27": "125,USD\n50,EUR\n", "2026-03-28": "", "2026-03-29": "-500,EUR\n"}


@pytest.fixture
def bucket(minio):
    bucket = Bucket(minio)
    yield bucket
    bucket.remove()


def reports(bucket):
    keys = bucket.keys()
    return [key for key in keys if key.startswith("reports/")]


def test_a_backfill_publishes_skips_and_asks_for_approval(tmp_path, bucket):
    shell = Shell(tmp_path)
    with web_server.serve(tmp_path) as site:
        shell.env = {name: value for name, value in shell.env.items() if not name.startswith("AWS_")}
        shell.env |= bucket.env | site.env | {"SLACK_URL": f"{site.url}/slack"}
        for day, orders in ORDERS.items():
            site.files[f"/{day}.json"] = b'{"EUR": 1, "USD": 1.25}'
            for region in ("emea", "americas", "apac"):
                bucket.put(f"orders/{day}/{region}.csv", f"amount,currency\n{orders}".encode())
        text = (ROOT / "examples/nightly/nightly.yaml").read_text()
        text = text.replace("s3://warehouse", bucket.url).replace("https://rates.example.org/daily", site.url)
        shell.towline("lint", "--strict", shell.write("nightly.yaml", text))
        shell.towline("deploy", "nightly.yaml", "--local")

        days = ("--from", "2026-03-28", "--to", "2026-03-30")  # the clocks skip 02:30 on the 29th
        with shell.started("schedule", "backfill", "sales-report", *days, "--local") as backfill:
            wait_until(lambda: site.posts or backfill.poll() is not None, timeout=120)
            ((_, _, post),) = site.posts
            assert "Refunds on 2026-03-29 came to 1500" in post["text"]
            assert reports(bucket) == ["reports/2026-03-27.json"]
            shell.towline("approve", "--local", "@latest", "review")
            assert backfill.wait(120) == 0, backfill.stderr.read()

    published = reports(bucket)
    assert [json.loads(bucket.get(key))["euros"] for key in published] == [450, -1500]
    runs = [f"sales-report-202603{instant}" for instant in ("28-0130", "29-0100", "30-0030")]
    assert [shell.statuses(run)["announce"]["phase"] for run in runs] == ["Succeeded", "Skipped", "Succeeded"]
