"""A real Prometheus scrapes a real engine, and judges the chart's dashboard and alerts."""

import asyncio
import json
import math
import re
import subprocess
import time

import yaml
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from tests.integration.shell import ROOT
from tests.integration.telemetry.prometheus import Prometheus, find_promtool
from tests.waiting import wait_until

from towline.local.home import Home
from towline_operator.core.model.events import Key, PoolDeleted, PoolSeen, ScheduleRef
from towline_operator.core.schedules.messages import Listed, ScheduleSeen
from towline_operator.core.schedules.timekeeper import Timekeeper
from towline_operator.gateway import metrics
from towline_operator.local.pools import Sizing
from towline_operator.local.shell import LocalShell

ALERTS = ROOT / "helm/towline/files/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((ROOT / "helm/towline/files/dashboard.json").read_text())
MAIN = 'namespace="local",pool="main"'
NIGHTLY = 'namespace="local",schedule="nightly"'

# For each alert, series that must set it off. With the values on the right, it must stay silent.
TROUBLES = {
    "TowlineHasNoLeader": [("towline_leader", "0x30", "1x30")],
    "TowlineWritesFail": [('towline_api_write_failures_total{kind="Node"}', "0+5x30", "0 5x29")],
    "TowlineWritesAreSlow": [
        ('towline_api_write_duration_seconds_bucket{kind="Node",le="1.0"}', "0+50x30", "0+99x30"),
        ('towline_api_write_duration_seconds_bucket{kind="Node",le="2.5"}', "0+100x30", "0+100x30"),
        ('towline_api_write_duration_seconds_bucket{kind="Node",le="+Inf"}', "0+100x30", "0+100x30"),
    ],
    "TowlineWriteBacklog": [("towline_api_write_backlog", "5000x30", "0x25 5000x5")],
    "TowlineWorkersCannotStart": [(f"towline_pool_healthy{{{MAIN}}}", "0x30", "1x25 0x5")],
    "TowlinePoolIsStalled": [
        (f"towline_pool_queued_tasks{{{MAIN}}}", "9x30", "9x30"),
        (f"towline_pool_busy_slots{{{MAIN}}}", "0x30", "1x30"),
    ],
    "TowlineWorkersAreLost": [(f"towline_workers_lost_total{{{MAIN}}}", "0+1x30", "0x25 1x5")],
    "TowlineAttemptsFail": [
        (f'towline_task_attempts_total{{{MAIN},outcome="failed"}}', "0+9x30", "0+1x30"),
        (f'towline_task_attempts_total{{{MAIN},outcome="succeeded"}}', "0+5x30", "0+5x30"),
    ],
    "TowlineScheduleIsLate": [(f"towline_schedule_late_seconds{{{NIGHTLY}}}", "0+60x30", "0x20 60+60x4 0x5")],
    "TowlineScheduleKeepsFailing": [
        (f"towline_schedule_consecutive_failures{{{NIGHTLY}}}", "1x10 2x20", "2x10 1x20"),
        (f"towline_schedule_valid{{{NIGHTLY}}}", "1x30", "1x30"),
    ],
    "TowlineSchedulePassesOver": [
        (f'towline_schedule_passed_over_total{{{NIGHTLY},reason="missed"}}', "7x5 _x10 8x15", "7x30"),
        (f'towline_schedule_passed_over_total{{{NIGHTLY},reason="suspended"}}', "0x30", "0x10 9x20"),
    ],
    "TowlineSpansAreDropped": [('towline_spans_total{outcome="dropped"}', "0+1x30", "7x30")],
}


def application(leading):
    app, schedules, now = web.Application(), Timekeeper(), time.time()
    spec = {"cron": "@yearly", "dispatch": {"open": True}}
    schedules.step(now, [ScheduleSeen(ScheduleRef("local", "nightly", "uid"), spec, None, now), Listed()])
    app.add_routes([metrics.route(leading, schedules)])
    return app


def add(home, name, **spec):
    home.add({"uid": name, "name": name, "namespace": "local"}, spec, [])


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def run_workflows(shell, prometheus, gate):
    def value(expression):
        return prometheus.value(f"towline_{expression}")

    shell.engine.submit(PoolSeen(Key("local", "main"), {"maxWorkers": 1, "slots": 2}))
    await until(lambda: value(f"pool_slots{{{MAIN}}}") == 0)
    await shell.records.start_reporting("run")
    await until(lambda: value(f'pool_workers{{{MAIN},state="busy"}}') == 1)
    await until(
        lambda: [value(f"pool_{each}{{{MAIN}}}") for each in ("busy_slots", "queued_tasks")] == [2, 3]
    )
    gate.touch()
    await shell.records.start_reporting("private")
    await until(lambda: prometheus.value("sum(towline_dispatches_finished_total)") == 2)


async def test_prometheus_sees_a_run_and_every_query_of_the_chart_finds_its_data(tmp_path):
    home, gate = Home(tmp_path / "home"), tmp_path / "gate"
    wait = ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.05; done"]
    tasks = [
        {"name": "held", "command": wait, "forEach": {"range": 5}},
        {"name": "bad", "command": ["false"], "dependsOn": ["held"]},
    ]
    add(home, "run", tasks=tasks, defaults={"pool": "main"})
    add(home, "private", tasks=[{"name": "one", "command": ["true"]}], workers={"maxWorkers": 1})
    shell = LocalShell(home, "run", Sizing())

    def judge():
        attempts = prometheus.query("towline_task_attempts_total > 0")
        assert {(labels["pool"], labels["outcome"]): count for labels, count in attempts} == {
            ("main", "succeeded"): 5,
            ("main", "failed"): 1,
            ("(private)", "succeeded"): 1,
        }
        for name in ("task_wait", "task_duration"):
            assert prometheus.value(f"towline_{name}_seconds_count{{{MAIN}}}") == 6
        labels = {name for found, _ in prometheus.query('{__name__=~"towline_.+"}') for name in found}
        assert labels - {"__name__", "job", "instance", "le"} == {
            *("namespace", "pool", "state", "outcome", "phase", "kind", "version", "schedule", "reason")
        }
        for query in (target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]):
            found = prometheus.query(re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "5m")))
            assert found and not any(math.isnan(value) for _, value in found), query
        for alert, rule in RULES.items():
            assert not prometheus.query(rule["expr"]) or alert == "TowlineWritesAreSlow"
            for series in (*re.findall(r"towline_\w+", rule["expr"]), *(each[0] for each in TROUBLES[alert])):
                assert prometheus.query(series), series

    async def during():
        await run_workflows(shell, prometheus, gate)
        await asyncio.to_thread(judge)
        shell.engine.submit(PoolDeleted(Key("local", "main")))
        await until(lambda: not prometheus.query('{pool="main"}') and prometheus.value("up") == 1)

    async with TestServer(application(lambda: shell.engine)) as server:
        with Prometheus(tmp_path, f"127.0.0.1:{server.port}", ALERTS) as prometheus:
            await shell.serve(during)


async def test_a_standby_says_only_that_it_does_not_lead():
    async with TestClient(TestServer(application(lambda: None))) as client:
        text = await (await client.get("/metrics")).text()
    assert re.findall(r"^(towline_\w+).* (\S+)$", text, re.MULTILINE) == [
        ("towline_build_info", "1.0"),
        ("towline_leader", "0.0"),
    ]


def test_each_alert_fires_on_its_trouble_and_is_silent_without(tmp_path):
    def case(alert, troubled):
        series = [
            {"series": name, "values": bad if troubled else good} for name, bad, good in TROUBLES[alert]
        ]
        firing = {"expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})', "eval_time": "29m"}
        expected = [{"labels": "{}", "value": 1}] if troubled else []
        return {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [firing | {"exp_samples": expected}],
        }

    cases = [case(alert, troubled) for alert in RULES for troubled in (True, False)]
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    subprocess.run([find_promtool(), "test", "rules", tmp_path / "cases.json"], check=True)
