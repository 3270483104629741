"""Shows a person what a sandbox holds."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from spotwright_sandbox.cli.inventory import read_inventory
from spotwright_sandbox.engine.plugin_home import uses_real_aws_plugin
from spotwright_sandbox.plugins.azure.scale_set_rules import at, sizes_of
from spotwright_sandbox.plugins.azure.served import SCALE_SET
from spotwright_sandbox.sandbox import Sandbox
from spotwright_sandbox.tools.aws_plugin import TERRAFORM_PROVIDER_VERSION


def show_holdings(sandbox: Sandbox, console: Console) -> None:
    for region in sandbox.aws_regions:
        _show_aws(sandbox, region, console)
    if sandbox.runner_regions:
        _show_runner_regions(sandbox, console)
    if sandbox.azure.requests():
        _show_azure(sandbox, console)


def show_stand_ins(stand_ins: Sequence[str], console: Console) -> None:
    if stand_ins:
        console.print("\nStand-ins for what the stack names in your account", style="bold")
        for line in stand_ins:
            console.print(f"  {line}", soft_wrap=True)
        console.print("They are made up, so this does not show that yours exist or fit.", soft_wrap=True)


def show_missing_export(pools: Iterable[str], exported: object, console: Console) -> None:
    """The sandbox finds a pool in its own state. On an account, commands have only the stack's outputs."""
    found = exported if isinstance(exported, dict) else {}
    if missing := [name for name in pools if not isinstance(found.get(name), dict)]:
        console.print(
            f"\nThe program does not export {', '.join(missing)} under `pools`. Commands find it with "
            "--sandbox, but on an account they need:",
            style="yellow",
            soft_wrap=True,
        )
        console.print(f'  pulumi.export("pools", {{{json.dumps(missing[0])}: pool.outputs}})', soft_wrap=True)


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _show_aws(sandbox: Sandbox, region: str, console: Console) -> None:
    inventory = read_inventory(sandbox, region)
    stand_in = f"a stand-in over terraform-provider-aws {TERRAFORM_PROVIDER_VERSION}"
    plugin = "Pulumi's AWS plugin" if uses_real_aws_plugin(sandbox.directory) else stand_in
    console.print(f"\nAWS {region}, emulated at {sandbox.endpoint}", style="bold")
    console.print(f"Through {plugin}. No machine boots.\n")
    table = _table("Capacity", "Kind", "Slots", "Types x zones", "Spot", "On-demand")
    for item in inventory.capacity:
        table.add_row(
            item.name,
            item.kind,
            f"{item.fulfilled:g}/{item.target}",
            f"{len(item.types)} x {len(item.zones)}",
            str(item.spot_instances),
            str(item.on_demand_instances),
        )
    if inventory.capacity:
        console.print(table, "")
    for item in inventory.capacity:
        for problem in item.problems:
            console.print(f"{item.name} has a pool that cannot launch: {problem}", style="yellow")
    totals = Table.grid(padding=(0, 2))
    totals.add_row("Instances", str(len(inventory.instances)))
    totals.add_row("Launch templates", ", ".join(inventory.launch_templates) or "none")
    totals.add_row("Queues", ", ".join(inventory.queues) or "none")
    console.print(totals)


def _show_runner_regions(sandbox: Sandbox, console: Console) -> None:
    table = _table("Other region", "Instances", "Launch templates")
    for region in sandbox.runner_regions:
        inventory = read_inventory(sandbox, region)
        table.add_row(region, str(len(inventory.instances)), ", ".join(inventory.launch_templates) or "none")
    console.print()
    console.print(table)


def _show_azure(sandbox: Sandbox, console: Console) -> None:
    resources, azure = sandbox.azure.resources().values(), sandbox.local_azure
    console.print(f"\nAzure: requests for {len(resources)} resources checked and recorded", style="bold")
    console.print("Scale sets and roles are in the sandbox's own Resource Manager. No machine boots.")
    if azure.missing:
        console.print(*azure.missing.splitlines(), sep="\n", style="yellow", soft_wrap=True)
    elif azure.program:
        console.print("Containers, queues and blobs are in Azurite.")
    console.print()
    table = _table("Scale set", "Sizes x zones", "Regular base", "Spot", "Regular")
    for each in sorted((each for each in resources if each.type == SCALE_SET), key=lambda each: each.id):
        body, base = each.inputs, at(each.inputs, "priorityMixPolicy.baseRegularPriorityCount")
        is_spot = [machine["spot"] for machine in azure.ask("machines", sets=[each.id])]
        table.add_row(
            body["vmScaleSetName"],
            f"{len(sizes_of(body))} x {len(body.get('zones') or [None])}",
            "-" if base is None else f"{base:g}",
            str(is_spot.count(True)),
            str(is_spot.count(False)),
        )
    if table.rows:
        console.print(table, "")
    console.print(f"Record: {sandbox.azure.path}", soft_wrap=True)
