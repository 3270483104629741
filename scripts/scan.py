"""Runs checkov and parliament, offline, over the AWS resources that our stacks declare.

    python scripts/scan.py SCANNERS_VENV

Exits 1 on a finding that scan_accepted.toml does not list, and on an entry there that matches nothing.
The scanners pin old libraries, so they live in a virtual environment of their own.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pulumi_spotwright import declare_stack
from pulumi_spotwright.testing import declare, declare_program
from pulumi_spotwright.testing.resources import Resource
from spotwright_sandbox.plugins.aws.served import RESOURCES

ROOT = Path(__file__).parent.parent
ACCEPTED = Path(__file__).with_name("scan_accepted.toml")
# What the stack files leave out, so that every kind of resource and statement is scanned.
OPTIONS = {
    "aws:region": "us-east-2",
    "spotwright:tags": {"team": "scan"},
    "spotwright:account": {"service_linked_roles": True, "spot_data_feed": True},
    "spotwright:network": {"private": True},
    "spotwright:alerts": {"emails": ["alerts@example.com"]},
    "spotwright:runners": {"cpu": {"machines": {"vcpus": 4}}},
    "spotwright:repos": {"example-org/*": {}},
    "spotwright:github": {
        "app_id": 1,
        "cache": True,
        "shell": True,
        "regions": {"us-west-2": {"network": {"private": True}}},
    },
    "spotwright:pools": {
        "moving": {
            "machines": {"vcpus": 4, "memory_gib": 16},
            "size": {"min": 0, "max": 4},
            "zones": "best",
            "work": {"minutes": 5, "command": ["true"]},
            "access": {
                "read": ["s3://example-in/tiles"],
                "write": ["s3://example-out"],
                "secrets": {"TOKEN": "arn:aws:secretsmanager:us-east-2:123456789012:secret:token-a1b2c3"},
                "kms_keys": ["arn:aws:kms:us-east-2:123456789012:key/11111111-2222-3333-4444-555555555555"],
            },
        }
    },
}
_POLICIES = ("policy", "assumeRolePolicy")
_MAPS = ("tags", "variables", "dimensions")
_UNREAD = ("code", "source", "content", "dashboardBody")


class Finding(NamedTuple):
    check: str
    resource: str
    """Its Terraform type, a dot, and its Pulumi name."""
    message: str


def stacks() -> Iterator[tuple[str, list[Resource]]]:
    files = sorted([*ROOT.glob("stacks/Pulumi.*.yaml"), *ROOT.glob("examples/stacks/Pulumi.*.yaml")])
    declared = {path.stem.removeprefix("Pulumi."): declare(path) for path in files}
    declared["options"] = declare_program(declare_stack, config=OPTIONS)
    for name, resources in declared.items():
        if on_aws := [each for each in resources if each.type.startswith("aws:")]:
            yield name, on_aws


def address(resource: Resource) -> str:
    return f"{RESOURCES[resource.type].terraform_type}.{re.sub(r'[^A-Za-z0-9_-]', '_', resource.name)}"


def terraform(resources: Sequence[Resource]) -> str:
    """Ids become references, which checkov follows from a bucket to its settings."""
    references = {each.id: f"{address(each)}.id" for each in resources}
    lines = []
    for each in resources:
        renames = {ours: theirs for theirs, ours in RESOURCES[each.type].renames.items()}
        lines.append('resource "{}" "{}" {{'.format(*address(each).split(".")))
        lines += [*_body(each.inputs, references, renames), "}"]
    return "\n".join(lines) + "\n"


def _body(
    inputs: Mapping[str, Any], references: Mapping[str, str], renames: Mapping[str, str]
) -> Iterator[str]:
    for key, value in inputs.items():
        if value is None or key in _UNREAD:
            continue
        name = renames.get(key) or re.sub("([A-Z])", r"_\1", key).lower()
        if isinstance(value, dict) and key not in _MAPS:
            yield from (f"{name} {{", *_body(value, references, {}), "}")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for item in value:
                yield from (
                    f"{re.sub('ies$', 'y', name).removesuffix('s')} {{",
                    *_body(item, references, {}),
                    "}",
                )
        elif key in _POLICIES:
            yield from (f"{name} = <<JSON", value.replace("${", "$${"), "JSON")
        else:
            yield f"{name} = {_expression(value, references)}"


def _expression(value: Any, references: Mapping[str, str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_expression(item, references) for item in value)}]"
    if isinstance(value, str) and value in references:
        return references[value]
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _run(*command: str | Path) -> str:
    """Both scanners exit 1 on a finding. Neither gets a key or a credential."""
    environment = {"PATH": os.defpath, "HOME": str(command[-1]), "CKV_SKIP_PACKAGE_UPDATE_CHECK": "true"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode not in (0, 1) or (done.returncode and not done.stdout):
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def checkov(program: Path, folder: Path, resources: int) -> list[Finding]:
    options = ("--skip-download", "--framework", "terraform", "--output", "json", "--compact")
    report = json.loads(_run(program, *options, "--directory", folder))
    summary = report["summary"]
    if summary["parsing_errors"] or summary["resource_count"] != resources:
        sys.exit(f"checkov did not read all {resources} resources: {summary}")
    print(f"checkov: {resources} resources, {summary['passed']} checks passed, {summary['failed']} failed")
    failed = report["results"]["failed_checks"]
    return [Finding(each["check_id"], each["resource"], each["check_name"]) for each in failed]


def parliament(program: Path, folder: Path) -> list[Finding]:
    found = [json.loads(line) for line in _run(program, "--json", "--directory", folder).splitlines()]
    print(f"parliament: {len(list(folder.rglob('*.json')))} policies, {len(found)} findings")
    return [
        Finding(each["issue"], Path(each["location"]["filepath"]).stem, str(each["detail"])) for each in found
    ]


def judge(findings: Iterable[Finding], accepted: Sequence[Mapping[str, Any]]) -> list[str]:
    """A line for each finding that no entry accepts, and for each accepted check that nothing fails."""
    unused = {(index, check) for index, entry in enumerate(accepted) for check in entry["checks"]}
    lines = []
    for finding in sorted(set(findings)):
        covering = {
            (index, finding.check)
            for index, entry in enumerate(accepted)
            if finding.check in entry["checks"]
            and any(fnmatchcase(finding.resource, pattern) for pattern in entry["resources"])
            and re.search(entry.get("message", ""), finding.message)
        }
        unused -= covering
        if not covering:
            lines.append("{} {}: {}".format(*finding))
    return lines + [f"{check} is accepted, but no longer found: remove it" for _, check in sorted(unused)]


def main() -> int:
    parser = argparse.ArgumentParser(description="Scans the declared AWS resources and IAM policies.")
    parser.add_argument("venv", type=Path, help="a virtual environment that holds checkov and parliament")
    programs = parser.parse_args().venv.absolute() / "bin"
    for name in ("checkov", "parliament"):
        if not (programs / name).exists():
            parser.error(f"{programs / name} does not exist: install it as docs/design/security.md says")
    with tempfile.TemporaryDirectory() as scratch:
        sources, policies, count = Path(scratch, "terraform"), Path(scratch, "policies"), 0
        for stack, resources in stacks():
            count += len(resources)
            for folder in (sources, policies):
                (folder / stack).mkdir(parents=True)
            (sources / stack / "main.tf").write_text(terraform(resources))
            for each in resources:
                for key in each.inputs.keys() & _POLICIES:
                    (policies / stack / f"{address(each)}.json").write_text(each.inputs[key])
        findings = parliament(programs / "parliament", policies) + checkov(
            programs / "checkov", sources, count
        )
    problems = judge(findings, tomllib.loads(ACCEPTED.read_text())["accepted"])
    print("\n".join(problems) or f"Every finding is accepted in {ACCEPTED.name}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
