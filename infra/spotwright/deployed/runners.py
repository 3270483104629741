"""A deployed stack's CI runners, reached with the user's own credentials."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import boto3

from spotwright.deployed.connect import connect, load_outputs, open_sandbox
from spotwright.deployed.outputs import GitHubOutputs
from spotwright.errors import InputError, SpotwrightError
from spotwright_runtime.ci import logs
from spotwright_runtime.ci.aws.machines import Ec2Machines
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.control.operator_records import ENDED, EndedByHand
from spotwright_runtime.ci.control.records import HostRecord, JobRecord, RunRecord
from spotwright_runtime.ci.control.state_store import StateStore
from spotwright_runtime.ci.ports import Machine
from spotwright_runtime.ci.settings import SETTINGS_KEY, CiSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.functions import clients
from spotwright_runtime.protocol import formats

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")


class DeployedRunners:
    """Each property is read once, when it is first used."""

    def __init__(self, stack: str, outputs: GitHubOutputs[str], sandbox: bool) -> None:
        self.stack, self.outputs = stack, outputs
        self.cloud = connect("aws", outputs["region"], sandbox)
        self.store = self.cloud.store(outputs["store_url"])
        factory = open_sandbox().client if sandbox else boto3.client
        client = partial(clients.connect, factory, region=outputs["region"])
        self._s3, self._table = client("s3"), DynamoTable(client("dynamodb"), outputs["table"])
        self.records = StateStore(self._table, lambda *_, **__: None, time.time)
        """For single rows. `state` is the same, with the runs and hosts loaded."""
        self.regions = [outputs["region"], *outputs.get("regions", ())]
        self._ec2 = {
            region: Ec2Machines(client("ec2", region=region), None, outputs["owner_tag"])
            for region in self.regions
        }

    @cached_property
    def settings(self) -> CiSettings:
        stored = self.store.get(SETTINGS_KEY)
        if stored is None:
            raise SpotwrightError(f"The stack's store has no {SETTINGS_KEY}. Run `pulumi up` to write it.")
        return formats.decode(CiSettings, stored.data)

    @cached_property
    def state(self) -> StateStore:
        self.records.load()
        return self.records

    @cached_property
    def _listings(self) -> dict[str, dict[str, Machine] | CloudError]:
        def listing(region: str) -> dict[str, Machine] | CloudError:
            try:
                return {machine.id: machine for machine in self._ec2[region].owned()}
            except CloudError as error:
                if len(self.regions) == 1:
                    raise
                return error

        with ThreadPoolExecutor(len(self.regions)) as threads:
            return dict(zip(self.regions, threads.map(listing, self.regions), strict=True))

    @cached_property
    def machines(self) -> dict[str, Machine]:
        """This stack's alone. EC2 lists one for about an hour after its end."""
        listed = (each for each in self._listings.values() if isinstance(each, dict))
        return {machine_id: machine for each in listed for machine_id, machine in each.items()}

    @property
    def unlisted(self) -> dict[str, CloudError]:
        """The regions whose machines `machines` lacks."""
        return {region: each for region, each in self._listings.items() if isinstance(each, CloudError)}

    def region_of(self, machine_id: str) -> str:
        """For one of `machines`."""
        return next(
            at for at, each in self._listings.items() if isinstance(each, dict) and machine_id in each
        )

    def console(self, machine_id: str) -> str:
        return self._ec2[self.region_of(machine_id)].console(machine_id)

    @cached_property
    def hosts(self) -> dict[str, HostRecord]:
        return {host.machine_id: host for host in self.state.hosts.values() if host.machine_id}

    def running(self, machine_id: str) -> Machine:
        machine = self.machines.get(machine_id)
        if machine is None and self.unlisted:
            raise next(iter(self.unlisted.values()))  # It may be there.
        if machine is None:
            raise InputError(
                f"{machine_id} is no machine of stack `{self.stack}`. `spotwright runners status` lists them."
            )
        if not (machine.alive or machine.stopped):
            raise InputError(f"{machine_id} has ended. `spotwright runners logs` shows what it left.")
        return machine

    def job_on(self, host: HostRecord) -> tuple[RunRecord, JobRecord] | None:
        """The one that it runs now."""
        run = self.state.runs.get(host.run_key)
        job = run.jobs.get(str(host.job_id)) if run and host.job_ended_at is None else None
        return (run, job) if run and job else None

    def log(self, machine_id: str, most_bytes: int = logs.MOST_BYTES) -> str | None:
        """The end of what the host last uploaded."""
        _, partition, _, _, account, *_ = self.outputs["private_key_arn"].split(":")
        for region in self.regions:  # The key names it, and a log outlasts every record of its machine.
            with clients.boto_errors("s3:GetObject", harmless=("NoSuchKey", "InvalidRange")):
                reply = self._s3.get_object(
                    Bucket=self.outputs["store_url"].removeprefix("s3://"),
                    Key=logs.key_prefix(partition, region, account) + machine_id,
                    Range=f"bytes=-{most_bytes}",
                )
                return bytes(reply["Body"].read()).decode(errors="replace")
        return None

    def end(self, machine_id: str) -> None:
        self.records.write(ENDED, machine_id, EndedByHand(time.time()))
        try:
            self._ec2[self.region_of(machine_id)].terminate(machine_id)
        except CloudError as error:
            if 400 <= error.status < 500:  # It lives on, and a later failure of its own must count.
                with suppress(CloudError):
                    self._table.delete(ENDED, machine_id)
            raise


@contextmanager
def open_runners(stack: str, sandbox: bool) -> Iterator[DeployedRunners]:
    outputs = load_outputs(stack, sandbox).get("github")
    if not outputs:
        deploy = "spotwright sandbox up" if sandbox else "pulumi up"
        raise InputError(f"Stack `{stack}` has no deployed CI runners. Give it `github`, and run `{deploy}`.")
    try:
        yield DeployedRunners(stack, outputs, sandbox)
    except (CloudError, formats.FormatError) as error:
        is_denied = isinstance(error, CloudError) and (error.code in _DENIED or error.status == 403)
        fix = "get the rights that the guide Operating CI runners lists for this command" if is_denied else ""
        raise SpotwrightError(f"Cannot use the runners of stack `{stack}`: {error}", fix) from None
