"""CI runners for GitHub Actions: one machine for each job, and none while no job is queued."""

from __future__ import annotations

import base64
import json
from dataclasses import replace
from typing import Any

import pulumi
import pulumi_aws as aws
from pydantic import SecretStr

from pulumi_spotwright._common import config_errors, own_tags
from pulumi_spotwright._outputs import SETTINGS, Deferred, SpecOutputs
from pulumi_spotwright._rules import check_later, version_of
from pulumi_spotwright.aws import _keys, _lookups
from pulumi_spotwright.aws._hosts import account_offerings, network_for, shared_args
from pulumi_spotwright.aws.bucket import PrivateBucket, PrivateBucketArgs
from pulumi_spotwright.aws.function import Function, FunctionArgs, metrics_stack
from pulumi_spotwright.aws.network import Network
from pulumi_spotwright.aws.runners import _cache, _operating, _permissions, _regions
from pulumi_spotwright.aws.runners._intake import Intake
from pulumi_spotwright.aws.runners._planning import plan_runners
from pulumi_spotwright.aws.runners.args import GitHubRunnersArgs, Planned
from pulumi_spotwright.aws.runners.template import RunnerTemplate, RunnerTemplateArgs, runner_settings
from spotwright.config import GitHubSpec, RunnerSpec
from spotwright.config.validation import validate
from spotwright.delivery import runner_data
from spotwright.delivery.bundles import runner_host_bundle, runners_bundle
from spotwright.deployed.outputs import (
    GitHubOutputs,
)
from spotwright.errors import ConfigError
from spotwright.plan import github
from spotwright.plan.model import Plan, RunnerPlan
from spotwright.plan.pools import plan_runner
from spotwright.plan.runner_hosts import runner_host_settings
from spotwright_runtime.ci import logs
from spotwright_runtime.ci.settings import SETTINGS_KEY, TIMER_SECONDS, CiSettings, encode_settings
from spotwright_runtime.protocol.events import EVENTS
from spotwright_runtime.protocol.metrics import CONTROLLER_VARIABLE, STACK_VARIABLE

__all__ = ["GitHubRunners", "GitHubRunnersArgs", "Planned"]

HANDLER = "spotwright_runtime.ci.handler.handle"


class GitHubRunners(pulumi.ComponentResource):
    """Declares a webhook, a queue, a table, a controller, the App's secrets and each runner's template."""

    name: str
    metrics: bool
    spec: GitHubSpec
    plan: Plan
    network: Network
    store: PrivateBucket
    table: aws.dynamodb.Table
    private_key: aws.secretsmanager.Secret
    webhook_secret: aws.secretsmanager.Secret
    templates: dict[str, RunnerTemplate]
    queue: aws.sqs.Queue
    dead_letter_queue: aws.sqs.Queue
    webhook: Function
    controller: Function
    outputs: GitHubOutputs[pulumi.Input[str]]

    def __init__(
        self, name: str, args: GitHubRunnersArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwright:aws:GitHubRunners", name, None, opts)
        self._runners: dict[str, SpecOutputs] = {}
        for key, runner in args.runners.items():
            with config_errors(name, "runners", key):
                self._runners[key] = SpecOutputs(runner)
        with config_errors(name):
            specs = {key: each.spec for key, each in self._runners.items()}
            self.spec, self.plan = plan_runners(args, specs, self)
            with_key = args.data_kms_key_arn is not None
            problems = list(github.too_many_shapes(len(self.plan.runners), with_key=with_key))
            if problems := [*problems, *_regions.argument_problems(self.spec, args)]:
                raise ConfigError(problems)
            self.network = network_for(name, args, self)
            partition = _lookups.partition(self)
            if self.spec.cache:
                _cache.check(partition, args.role_name)
        self.name, self.metrics, self._tags = name, args.metrics, own_tags(args.tags, "github")
        self._key = _keys.checked(name, args.data_kms_key_arn, self, "data_kms_key_arn")
        self._stack = self.spec.label_name(pulumi.get_stack())
        self._versions: list[pulumi.Resource] = []
        self.private_key = self._declare_secret("private_key", args.private_key, self.spec.private_key)
        self.webhook_secret = self._declare_secret(
            "webhook_secret", args.webhook_secret, self.spec.webhook_secret
        )
        self._declare_state(args.keep_events_days)
        self._scope = _permissions.Scope(
            partition,
            region=next(iter(self.plan.runners.values())).region,
            account=self.table.arn.apply(lambda arn: arn.split(":")[4]),
            # No other deployment has it, even one with the same project and stack names.
            owner=self.store.bucket.bucket,
        )
        self._regions = [
            _regions.RunnerRegion(name, own, replace(self._scope, region=region), args, self)
            for region, own in sorted(self.spec.regions.items())
        ]
        self._cache = self.spec.cache and _cache.Cache(
            name,
            self.spec.cache,
            self._scope,
            self._tags,
            self,
            key=self._key,
            boundary=args.permissions_boundary,
        )
        self._bundle = runner_host_bundle()
        self._upload = self.store.put_bundle(self._bundle)
        self.templates = {key: self._declare_template(each, args) for key, each in self.plan.runners.items()}
        self.outputs = self._outputs(self._declare_functions(args))
        self.register_outputs(self.outputs)

    def _child(self, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=after)

    def _declare_secret(
        self, key: str, value: pulumi.Input[str] | None, written: SecretStr | None
    ) -> aws.secretsmanager.Secret:
        name = f"{self.name}-{key.replace('_', '-')}"
        secret = aws.secretsmanager.Secret(
            name,
            description=f"Spotwright: the GitHub App's {key.replace('_', ' ')}",
            # GitHub can issue another, so no copy need outlive the stack.
            recovery_window_in_days=0,
            tags=self._tags,
            opts=self._child(),
        )
        if value is None and written:
            value = written.get_secret_value()
        # With no version declared, Pulumi neither reads nor overwrites a value that was set by hand.
        if value is not None:
            version = aws.secretsmanager.SecretVersion(
                name, secret_id=secret.id, secret_string=pulumi.Output.secret(value), opts=self._child()
            )
            self._versions.append(version)
        return secret

    def _declare_state(self, keep_events_days: int) -> None:
        expire_days = {EVENTS: keep_events_days, logs.LOGS: logs.KEEP_DAYS}
        bucket = PrivateBucketArgs(expire_days=expire_days, kms_key_arn=self._key, tags=self._tags)
        self.store = PrivateBucket(self.name, bucket, self._child())
        self.table = aws.dynamodb.Table(
            self.name,
            billing_mode="PAY_PER_REQUEST",
            hash_key="kind",
            range_key="key",
            attributes=[{"name": "kind", "type": "S"}, {"name": "key", "type": "S"}],
            ttl={"attribute_name": "expires_at", "enabled": True},
            tags=self._tags,
            opts=self._child(),
        )

    def _declare_template(self, runner: RunnerPlan, args: GitHubRunnersArgs) -> RunnerTemplate:
        def plan(spec: Any) -> RunnerPlan:
            offerings = account_offerings(args, self)
            return plan_runner(
                runner.name, validate(RunnerSpec, spec), runner.region, offerings, version=version_of(args)
            )

        deferred = Deferred(runner)
        if not args.planned:
            where = f"{self.name}.runners.{runner.name}"
            deferred = check_later(where, self._runners[runner.name], runner, plan, args, self)

        scopes = [self._scope, *(region.scope for region in self._regions)]
        template = RunnerTemplateArgs(
            spec=runner,
            _planned=deferred,
            statements=[
                *_permissions.host_statements(scopes, self.store),
                *_operating.host_statements(self.store, shell=self.spec.shell),
                *(self._cache.job_statements() if self._cache else ()),
            ],
            trusted=self._cache.trust(runner.name) if self._cache else (),
            user_data=self._user_data(deferred, self._scope),
            image=args.planned.ami_ids[runner.name] if args.planned else None,
            **shared_args(args, self.network),
        )
        if args.planned:
            # Their URNs are those of a stack with no App, so adding or removing one replaces no template.
            at_home = RunnerTemplate(runner.name, template)
        else:
            at_home = RunnerTemplate(f"{self.name}-{runner.name}", template, self._child())
        for region in self._regions:
            if region.scope.region in runner.elsewhere:
                there = region.plan_of(deferred)
                region.add_template(there, at_home, self._user_data(there, region.scope))
        return at_home

    def _user_data(self, planned: Deferred[RunnerPlan], scope: _permissions.Scope) -> pulumi.Output[str]:
        def user_data(known: list[Any]) -> str:
            settings = runner_host_settings(
                known[3],
                github.deadlines(self.spec),
                store_url=known[0],
                bundle_sha256=self._bundle.sha256,
                parameter_prefix=known[1],
                log_prefix=known[2],
                home_region=self._scope.region,
            )
            return base64.b64encode(runner_data.render(settings)).decode()

        # It waits for the bundle, so that no machine boots before it is there.
        prefixes = scope.parameter_prefix, _operating.log_prefix(scope)
        return pulumi.Output.all(self.store.url, *prefixes, planned.known(SETTINGS), self._upload.id).apply(
            user_data
        )

    def _declare_functions(self, args: GitHubRunnersArgs) -> pulumi.Output[str]:
        """Returns the webhook's URL."""
        # Here, because it loads boto3, which no other component needs.
        from spotwright_runtime.ci.handler import TIMEOUT_SECONDS

        name, scope = self.name, self._scope
        intake = Intake(
            name,
            stack=self._stack,
            webhook_secret_arn=self.webhook_secret.arn,
            webhook_concurrency=self.spec.webhook_concurrency,
            controller_seconds=TIMEOUT_SECONDS,
            key=self._key,
            boundary=args.permissions_boundary,
            tags=self._tags,
            parent=self,
            other_regions=bool(self._regions),
        )
        for region in self._regions:
            intake.forward_from(region.scope.region, region)
        self.queue, self.dead_letter_queue, self.webhook = (
            intake.queue,
            intake.dead_letter_queue,
            intake.webhook,
        )
        statements = _permissions.controller_statements(
            scope,
            self.store,
            table_arn=self.table.arn,
            queue_arn=self.queue.arn,
            private_key_arn=self.private_key.arn,
        )
        statements += _keys.messaging(self._key)
        statements += _permissions.launch_statements(scope, list(self.templates.values()), args.kms_key_id)
        statements += self._cache.controller_statements() if self._cache else []
        metrics = {STACK_VARIABLE: metrics_stack(), CONTROLLER_VARIABLE: name} if args.metrics else {}
        self.controller = Function(
            f"{name}-controller",
            FunctionArgs(
                bundle=runners_bundle(),
                handler=HANDLER,
                timeout_seconds=TIMEOUT_SECONDS,
                memory_mib=512,
                environment={"SPOTWRIGHT_STORE_URL": self.store.url, **metrics},
                statements=statements,
                permissions_boundary=args.permissions_boundary,
                tags=self._tags,
            ),
            self._child(),
        )
        # The settings name a region only once the controller has the code and the rights for it.
        first = [self.controller.function, *(region.admit(self.controller) for region in self._regions)]
        settings = self.store.put_json(f"{name}-settings", SETTINGS_KEY, self._settings_text(), self, first)
        needs = [settings, *self._versions]
        sweeps = [region.declare_sweep(self.controller, needs) for region in self._regions]
        # Deleting this ends the machines, which Pulumi's state does not hold. Its inputs never change, since
        # a replacement would do the same. Through the settings it goes before the templates and the network.
        sweep = aws.lambda_.Invocation(
            f"{name}-sweep",
            function_name=self.controller.function.name,
            input=json.dumps({"purpose": "sweep"}),
            lifecycle_scope="CRUD",
            opts=self._child(*needs, *sweeps),
        )
        # Both go before the sweeps, so that nothing launches after them.
        intake.feed(self.controller, after=sweep)
        self.controller.call_every(f"{name}-timer", TIMER_SECONDS // 60, after=[sweep])
        return intake.url

    def _settings_text(self) -> pulumi.Output[str]:
        def text(known: dict[str, Any]) -> str:
            settings = CiSettings(
                stack=self._stack,
                app_id=self.spec.app_id,
                api_url=self.spec.api_url,
                repos=tuple(sorted(self.plan.repos.repos)),
                policy=tuple(self.plan.repos.settings),
                deadlines=github.deadlines(self.spec),
                max_runners=self.spec.max_runners,
                organization=self.spec.organization,
                runner_group=self.spec.runner_group,
                home_region=self._scope.region,
                regions=tuple(region.scope.region for region in self._regions),
                **known,
            )
            return encode_settings(settings).decode()

        return pulumi.Output.all(
            owner_tag=self._scope.owner,
            private_key_arn=self.private_key.arn,
            cache=self._cache.settings(self.templates) if self._cache else None,
            table=self.table.name,
            parameter_prefix=self._scope.parameter_prefix,
            runners={
                name: runner_settings(
                    template, [each.templates[name] for each in self._regions if name in each.templates]
                )
                for name, template in self.templates.items()
            },
        ).apply(text)

    def _outputs(self, webhook_url: pulumi.Output[str]) -> GitHubOutputs[pulumi.Input[str]]:
        outputs: GitHubOutputs[pulumi.Input[str]] = {
            "label": github.workflow_label(self.spec, self._stack),
            "webhook_url": webhook_url,
            "new_app_url": webhook_url.apply(
                lambda url: github.new_app_urls(self.spec, self._stack, self.plan.repos, url)
            ),
            "region": self._scope.region,
            "store_url": self.store.url,
            "queue_url": self.queue.url,
            "dead_letter_queue_url": self.dead_letter_queue.url,
            "table": self.table.name,
            "owner_tag": self._scope.owner,
            "private_key_arn": self.private_key.arn,
            "webhook_secret_arn": self.webhook_secret.arn,
            "webhook_function": self.webhook.function.name,
            "controller_function": self.controller.function.name,
            "shell": self.spec.shell,
        }
        if self._regions:
            outputs["regions"] = {region.scope.region: region.outputs for region in self._regions}
        return outputs
