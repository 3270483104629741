"""A stack with one of everything that has alarms."""

import yaml

from pulumi_spotwright.testing import declare

ALARM = "aws:cloudwatch/metricAlarm:MetricAlarm"
STACK = "spotwright/test"
TOPIC = "arn:aws:sns:us-east-2:123456789012:ops"
WORK = {"machines": {"vcpus": 2}, "size": {"max": 10}, "work": {"command": ["work"]}}
CONFIG = {
    "pools": {
        "p": WORK,
        "firm": WORK | {"purchase": "on-demand"},
        "cheap": WORK | {"purchase": "spot"},
        "fixed": {"machines": {"vcpus": 2}, "size": 2, "purchase": "spot"},
    },
    "runners": {"gpu": {"machines": {"gpus": 1}}},
    "repos": {"acme/*": {"runner": "gpu"}},
    "github": {"app_id": 1},
    "alerts": {"emails": ["a@example.com", "a@example.com"], "topic_arn": TOPIC, "keep_events_days": 30},
}


def stack_of(folder, **changes):
    config = {f"spotwright:{key}": value for key, value in (CONFIG | changes).items()}
    path = folder / "Pulumi.test.yaml"
    path.write_text(yaml.safe_dump({"config": {"aws:region": "us-east-2", **config}}))
    return declare(path)


def alarms_of(declared, *paths):
    found = {
        each.name.removeprefix("alerts-").rpartition("."): each.inputs for each in declared.of_type(ALARM)
    }
    return {name: inputs for (path, _, name), inputs in found.items() if path in paths}
