"""What `alerts` declares on Azure."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from pulumi_spotwright.azure.monitoring import COLUMNS
from pulumi_spotwright.testing import declare
from spotwright_runtime.protocol.controller_health import health_row
from spotwright_sandbox.plugins.azure import monitor_rules, served
from spotwright_sandbox.plugins.azure.models import model_problems
from spotwright_sandbox.tools.npm import npm_package
from tests.components.azure.support import (
    LIFECYCLE,
    OWN_GROUP,
    SCALE_SET,
    WORK,
    declare_monitored,
    settings_of,
    spec,
)

WORKBOOK = "azure-native:applicationinsights:Workbook"
TABLE = "azure-native:operationalinsights:Table"
DIAGNOSTICS = "azure-native:monitor:DiagnosticSetting"
THEIRS = f"{OWN_GROUP}/providers/Microsoft.Insights/actionGroups/pager"
POOLS = {
    "steps": spec(cloud="azure", work=WORK, size={"max": 40, "on_demand_base": 2}),
    "spot": spec(cloud="azure", work=WORK, purchase="spot", size={"max": 4}),
    "engine": spec(cloud="azure", service={"image": "example.com/engine@sha256:" + "4" * 64}),
    "plain": spec(cloud="azure"),
}
ALERTS = {
    "emails": ["ops@example.com", "OPS@example.com"],
    "action_group_id": THEIRS,
    "max_interruptions": 12,
    "min_completion": 0.95,
    "max_on_demand_share": 0.2,
    "window_hours": 24,
    "unfulfilled_minutes": 720,
}
TABLES = {"Spotwright_CL": f"({', '.join(f'{name}: {kind}' for name, kind in COLUMNS.items())})"}


def declare_stack(folder, preview=False, **keys):
    config = {f"spotwright:{key}": value for key, value in {"pools": POOLS, **keys}.items()}
    path = folder / "Pulumi.test.yaml"
    path.write_text(yaml.safe_dump({"config": {"azure-native:location": "eastus2", **config}}))
    return declare(path, preview=preview)


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return declare_stack(tmp_path_factory.mktemp("stack"), alerts=ALERTS)


def queries_of(declared):
    rules = declared.of_type(served.ALERT_RULE)
    return {rule.name: rule.inputs["criteria"]["allOf"][0]["query"] for rule in rules}


@pytest.mark.parametrize(
    ("keys", "days"), [({}, 400), ({"alerts": {"enabled": False, "keep_events_days": 9}}, 9)]
)
def test_no_alert_bills_unless_asked_for_and_events_still_expire(tmp_path, keys, days):
    declared = declare_stack(tmp_path, **keys)
    assert not declared.of_type(TABLE) and not declared.of_type(served.ALERT_RULE)
    assert settings_of(declared.one(SCALE_SET, "steps-spot-x64").inputs).telemetry_url is None
    rules = [rule for each in declared.of_type(LIFECYCLE) for rule in each.inputs["policy"]["rules"]]
    ages = [rule["definition"]["actions"]["baseBlob"]["delete"] for rule in rules if rule["name"] == "events"]
    assert ages == [{"daysAfterModificationGreaterThan": days}] * 3


def test_each_pool_gets_the_alarms_that_can_fire_for_it(declared):
    hosts = ["unfulfilled", "silent-hosts"]
    work = [*hosts, "interruptions", "completion", "dead-letters", "autoscale-failing", "silent", "deadline"]
    wanted = {"steps": [*work, "on-demand-share"], "spot": work, "engine": hosts}
    assert set(queries_of(declared)) == {f"{pool}-{key}" for pool, keys in wanted.items() for key in keys}


def test_alarms_notify_each_target_once(declared):
    group = declared.one(served.ACTION_GROUP)
    assert len(group.inputs["emailReceivers"]) == 1
    for rule in declared.of_type(served.ALERT_RULE):
        assert rule.inputs["actions"]["actionGroups"] == [THEIRS, group.id]
        assert declared.one(TABLE).urn in rule.options.depends_on


def test_queries_hold_the_thresholds_and_read_only_their_pool(declared):
    queries = queries_of(declared)
    assert "Hours > 12" in queries["steps-interruptions"] and "ago(1440m)" in queries["steps-interruptions"]
    assert "Ended < 0.95" in queries["steps-completion"]
    assert "Meant > 0.2" in queries["steps-on-demand-share"]
    assert "ago(720m)" in queries["steps-unfulfilled"]
    for name, query in queries.items():
        assert re.findall(r'Pool == "(\w+)"', query) == [name.partition("-")[0]]
    assert [each.name for each in declared.of_type(DIAGNOSTICS)] == ["spotwright-controller"]


@pytest.mark.parametrize(
    ("spot", "regular", "cover", "halted", "row"),
    [
        (8, 2, 0, None, (0, 0)),
        (3, 2, 5, None, (5, 0)),  # Cover that was asked for, but has not come.
        (3, 7, 5, None, (0, 5)),
        (8, 2, 0, "Launching has stopped", (1, 0)),
    ],
)
def test_the_controllers_row_fits_the_table(declared, spot, regular, cover, halted, row):
    markets = {"spot": {"ready": spot - 1, "starting": 1}, "on_demand": {"ready": regular, "starting": 0}}
    summary = {"pool": "steps", "wanted": 10, "cover": cover, "halted": halted, "errors": [], **markets}
    sent = health_row(0, summary, base_slots=2)
    assert (sent["Unfulfilled"], sent["Cover"], sent["Detail"]) == (*row, halted or "")
    [stream] = declared.one(served.COLLECTION_RULE).inputs["streamDeclarations"].values()
    kinds = {column["name"]: column["type"] for column in stream["columns"]}
    assert all(isinstance(value, int) == (kinds[name] == "int") for name, value in sent.items())


def test_the_deadline_rule_reads_what_the_controller_sends_and_runs_often(declared):
    markets = {market: {"ready": 1, "starting": 0} for market in ("spot", "on_demand")}
    summary = {"pool": "steps", "wanted": 2, "cover": 0, "halted": None, "errors": [], **markets}
    [column] = re.findall(r'column_ifexists\("(\w+)"', queries_of(declared)["steps-deadline"])
    # KQL's `min` skips a null, so a run with nothing at risk must say 0.
    rows = [health_row(0, summary | more, 0) for more in ({}, {"deadlines": {"tasks": 3, "at_risk": 2}})]
    assert [row[column] for row in rows] == [0, 2] and column in COLUMNS
    often = [
        r.name for r in declared.of_type(served.ALERT_RULE) if r.inputs["evaluationFrequency"] != "PT15M"
    ]
    assert sorted(often) == ["spot-deadline", "steps-deadline"]


def test_no_rule_is_checked_the_moment_that_its_table_is_made(declared):
    waits_for = declared.one(served.ALERT_RULE, "engine-silent-hosts").options.depends_on
    assert declared.one(SCALE_SET, "engine-spot-x64").urn in waits_for


def test_azure_would_take_every_request(declared):
    existing = {each.id: each for each in declared}
    for each in declared:
        if ":monitor:" in each.type or "insights:" in each.type:
            kind = served.RESOURCES[each.type]
            body = {key: value for key, value in each.inputs.items() if key not in kind.path_inputs}
            assert model_problems(kind, body) + monitor_rules.problems(each.type, body, existing) == []
            assert re.fullmatch(kind.name_pattern, each.id.rpartition("/")[2])


def test_the_stand_in_refuses_what_azure_would(declared):
    alert = declared.one(served.ALERT_RULE, "steps-completion").inputs
    rule = declared.one(served.COLLECTION_RULE).inputs
    for token, body, said in [
        (served.COLLECTION_RULE, {**rule, "streamDeclarations": {}}, "is not declared"),
        (served.COLLECTION_RULE, rule, "InvalidOutputTable"),
        (served.ALERT_RULE, {**alert, "windowSize": "PT12H"}, "must be among"),
        (served.ALERT_RULE, {**alert, "windowSize": "PT5M"}, "at least"),
        (served.ACTION_GROUP, {"groupShortName": "x" * 13}, "at most 12"),
    ]:
        assert said in monitor_rules.problems(token, body, {})[0]


def test_a_preview_declares_the_same(tmp_path, declared):
    assert {each.urn for each in declare_stack(tmp_path, True, alerts=ALERTS)} == {e.urn for e in declared}


@pytest.mark.full
def test_microsofts_analyser_accepts_every_query(declared):
    package = npm_package("@kusto/language-service-next", "12.4.1")
    charts = json.loads(declared.one(WORKBOOK).inputs["serializedData"])["items"]
    queries = [
        "Spotwright_CL | where Colour > 0",
        *queries_of(declared).values(),
        *queries_of(declare_monitored(name='a"b\\', work=WORK)).values(),
        *(chart["content"]["query"] for chart in charts),
    ]
    line = ["node", Path(__file__).with_name("check_kql.js"), package]
    sent = json.dumps({"tables": TABLES, "queries": queries})
    wrong, *ours = json.loads(subprocess.check_output(line, input=sent, text=True))
    assert "Colour" in wrong[0]
    assert [(query, found) for query, found in zip(queries[1:], ours, strict=True) if found] == []
