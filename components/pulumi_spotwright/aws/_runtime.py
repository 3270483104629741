"""What a pool's hosts need to run the runtime: a store, the bundle in it, user data and permissions."""

import base64
from collections.abc import Mapping
from typing import Any

import pulumi

from pulumi_spotwright._common import config_errors
from pulumi_spotwright._outputs import SETTINGS, Deferred
from pulumi_spotwright.aws import _iam
from pulumi_spotwright.aws.bucket import PrivateBucket, PrivateBucketArgs
from pulumi_spotwright.aws.queue import TaskQueue
from spotwright.delivery.bundles import pool_bundle
from spotwright.delivery.store_layout import BUNDLES, HOSTS_WRITE, WORKERS_WRITE, expire_days
from spotwright.delivery.user_data import render
from spotwright.plan.hosts import Addresses, host_settings
from spotwright.plan.model import PoolPlan
from spotwright_runtime.protocol.deadline_index import DEADLINES
from spotwright_runtime.protocol.pool_store import CORDONS, SCHEDULER_REPORT
from spotwright_runtime.protocol.schedule import SCHEDULE
from spotwright_runtime.tasks.cancel import MARKS
from spotwright_runtime.tasks.logs import LOGS
from spotwright_runtime.tasks.record import CHECKPOINTS


class HostRuntime:
    """Declares the pool's store under `parent`, and puts the bundle there."""

    def __init__(
        self,
        name: str,
        planned: Deferred[PoolPlan],
        tasks: TaskQueue | None,
        submits_to: Mapping[str, TaskQueue],
        tags: Mapping[str, pulumi.Input[str]],
        parent: pulumi.Resource,
        keep_events_days: int,
        key: pulumi.Input[str] | None,
    ) -> None:
        self._name, self._tasks, self._submits_to = name, tasks, submits_to
        plan, self._known = planned.plan, planned.known(SETTINGS)
        work = plan.spec.work
        args = PrivateBucketArgs(
            expire_days=expire_days(work, keep_events_days),
            retain=work is not None,
            kms_key_arn=key,
            tags=tags,
        )
        self.store = PrivateBucket(name, args, pulumi.ResourceOptions(parent=parent))
        self._bundle = pool_bundle(plan.spec)
        self._upload = self.store.put_bundle(self._bundle)

    def statements(self, *, scheduler: bool = False) -> list[_iam.Statement]:
        """A host cannot write the code that others boot, or the controller's records."""
        work = sorted(WORKERS_WRITE) if self._tasks else []
        return [
            *self.store.granting(
                read=[BUNDLES, CORDONS, *work, *([MARKS, SCHEDULE] if self._tasks else [])],
                write=[*HOSTS_WRITE, *work, *([SCHEDULER_REPORT] if scheduler else [])],
                delete=[CHECKPOINTS, DEADLINES, LOGS] if self._tasks else [],
            ),
            *(self._tasks.consuming() if self._tasks else []),
        ]

    def user_data(
        self, scheduler_address: pulumi.Input[str] = "", *, scheduler: bool = False
    ) -> pulumi.Output[str]:
        """In base64. It waits for the bundle, so that no machine boots before it is there."""

        def encoded(known: dict[str, Any]) -> str:
            plan = known.pop("plan")
            addresses = Addresses(bundle_sha256=self._bundle.sha256, **known)
            settings = host_settings(plan, addresses, scheduler=scheduler)
            # The boot script was written for the workers' image, which the scheduler does not share.
            script = None if scheduler else plan.spec.user_data
            with config_errors(self._name):
                return base64.b64encode(render(settings, script)).decode()

        return pulumi.Output.all(
            plan=self._known,
            store_url=pulumi.Output.all(self.store.url, self._upload.id).apply(lambda both: both[0]),
            queue_url=self._tasks.queue_url if self._tasks else "",
            dead_letter_queue_url=self._tasks.dead_letter_queue_url if self._tasks else "",
            submits_to={name: each.queue_url for name, each in self._submits_to.items()},
            scheduler_address=scheduler_address,
        ).apply(encoded)
