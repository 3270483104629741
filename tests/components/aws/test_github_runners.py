"""What `github` declares, and what each of its roles may do."""

import base64
import json
from importlib import import_module

import pulumi
import pytest

from pulumi_spotwright import DeclarationError
from pulumi_spotwright.testing import declare, declare_program
from spotwright.delivery.user_data import files_in
from spotwright.plan.github import MAX_RUNNER_SHAPES
from spotwright_runtime.ci.aws import iam_actions
from spotwright_runtime.ci.registration import HOST_TAG, OWNER_TAG, STATUS_TAG, name_of
from tests.components.aws.github import (
    ACCOUNT,
    EC2,
    FUNCTION,
    OBJECT,
    PEM,
    POLICY,
    REPOS,
    RUNNERS,
    SWEEP,
    TEMPLATE,
    VERSION,
    alone,
    plain,
    policy,
    settings_of,
    stack,
    waits_for,
)
from tests.support.iam import Request, spare


def test_the_settings_list_the_repos_in_one_order_so_that_an_update_changes_nothing():
    names = tuple(f"acme/{letter}" for letter in "abcdefghij")
    assert settings_of(stack(repos={name: {} for name in reversed(names)})).repos == names


def test_the_controller_and_the_hosts_are_told_the_same():
    declared = stack({"idle_minutes": 7})
    settings, template = settings_of(declared), declared.one(TEMPLATE)
    assert (settings.stack, settings.app_id, settings.repos) == ("prod", 7, ("acme/*",))
    assert [(each.field, each.value) for each in settings.policy] == [("max_runners", 3)]
    runner = settings.runners["gpu"]
    assert (runner.template_id, runner.template_version, runner.gpu) == (template.id, "1", True)
    assert runner.follows_next_name
    assert [(p.machine_type, p.vcpus) for p in runner.ladder] == [("g6.xlarge", 4)] * 3 + [
        ("g5.2xlarge", 8)
    ] * 3
    assert {p.subnet_id for p in runner.ladder} == {s.id for s in declared.of_type("aws:ec2/subnet:Subnet")}
    files = files_in(base64.b64decode(template.inputs["userData"]))
    (host,) = (json.loads(text) for path, text in files.items() if path.endswith("settings.json"))
    assert (host["parameter_prefix"], host["gpu"]) == (settings.parameter_prefix, True)
    assert host["deadlines"]["idle_seconds"] == settings.deadlines.idle_seconds == 420
    assert host["bundle_sha256"] in declared.one(OBJECT, "github-bundle").inputs["key"]
    assert declared.one(OBJECT, "github-bundle").urn in template.options.depends_on


def test_each_function_has_a_handler_and_its_own_timeout():
    declared = plain()
    for function in declared.of_type(FUNCTION):
        module, _, name = function.inputs["handler"].rpartition(".")
        assert callable(getattr(import_module(module), name))
        assert function.inputs["timeout"] == import_module(module).TIMEOUT_SECONDS
    queue = declared.one("aws:sqs/queue:Queue", "github-events")
    assert (
        queue.inputs["visibilityTimeoutSeconds"]
        > declared.one(FUNCTION, "github-controller").inputs["timeout"]
    )


@pytest.mark.parametrize("as_component", [False, True])
def test_secrets_reach_only_secrets_manager_and_only_encrypted(as_component):
    secrets = {"private_key": PEM, "webhook_secret": "hunter2"}
    declared = (
        declare_program(lambda: pulumi.export("ci", alone(**secrets).outputs))
        if as_component
        else stack(secrets)
    )
    holders = [each for each in declared if "hunter2" in str(each.inputs)]
    assert [(each.type, each.inputs["secretString"]) for each in holders] == [
        (VERSION, PEM),
        (VERSION, "hunter2"),
    ]
    assert all("secretString" in each.secret_inputs for each in holders)
    assert "hunter2" not in str(files_in(base64.b64decode(declared.one(TEMPLATE).inputs["userData"])))
    assert "hunter2" not in str([declared.outputs, declared.calls])
    assert declared.warnings == []


def test_with_no_secrets_pulumi_holds_no_value_and_says_what_to_do():
    declared = plain()
    assert len(declared.of_type("aws:secretsmanager/secret:Secret")) == 2
    assert declared.of_type(VERSION) == []
    assert ["github.new_app_url" in warning for warning in declared.warnings] == [True]
    assert "lambda-url" in declared.outputs["github"]["new_app_url"]["organization"]


def test_the_sweep_goes_after_what_launches_and_before_what_it_needs_or_frees():
    declared = stack({"private_key": PEM, "webhook_secret": "hunter2"})
    sweep = declared.one(SWEEP)
    kinds = (
        "Subnet",
        "SecurityGroup",
        "SecurityGroupEgressRule",
        "InternetGateway",
        "InstanceProfile",
        "Table",
    )
    needed = [each for each in declared if each.type.rpartition(":")[2] in (*kinds, "SecretVersion")]
    needed += [declared.one(kind, "github-controller") for kind in (FUNCTION, POLICY, "aws:iam/role:Role")]
    assert {each.urn for each in [*needed, *declared.of_type(OBJECT)]} <= waits_for(declared, sweep)
    mapping = declared.one("aws:lambda/eventSourceMapping:EventSourceMapping")
    for caller in (mapping, declared.one("aws:cloudwatch/eventTarget:EventTarget", "github-timer")):
        assert sweep.urn in caller.options.depends_on


def test_no_message_waits_in_a_batching_window():
    """With any window, Lambda "might wait for up to 20 seconds" (Lambda guide, with-sqs).

    A batch of over 10 needs one (botocore, CreateEventSourceMapping, BatchSize).
    """
    mapping = plain().one("aws:lambda/eventSourceMapping:EventSourceMapping").inputs
    assert (mapping["maximumBatchingWindowInSeconds"], mapping["batchSize"]) == (0, 10)


def test_no_edit_changes_the_sweep():
    edited = stack(
        {"app_id": 8, "name": "other"}, runners={"cpu": {"machines": {"vcpus": 2}}}, tags={"a": "b"}
    )
    assert edited.one(SWEEP).inputs == plain().one(SWEEP).inputs
    assert edited.one(SWEEP).inputs["lifecycleScope"] == "CRUD"


def test_adding_an_app_keeps_every_urn(write_stack):
    before = declare(write_stack(runners=RUNNERS, repos=REPOS))
    after = declare(write_stack(runners=RUNNERS, repos=REPOS, github={"app_id": 1}))
    assert {each.urn for each in before} < {each.urn for each in after}
    assert after.outputs["runners"] == before.outputs["runners"]


def test_a_thousand_repos_change_only_the_settings():
    many = stack(repos={f"acme/repo-{n}": {"minutes": 1 + n % 25} for n in range(1000)})
    changed = [new.name for new, old in zip(many, plain(), strict=True) if new.inputs != old.inputs]
    assert [name for name in changed if name != "github-settings"] == []
    assert len(settings_of(many).repos) == 1000


@pytest.mark.full
@pytest.mark.parametrize("region", ["us-east-1", "ap-northeast-1"])  # The most zones, and a longest name.
def test_the_most_shapes_with_the_longest_names_and_a_cache_fit_a_role(region):
    shapes = {f"{n:040}": {"machines": {"types": ["c5.large"]}} for n in range(MAX_RUNNER_SHAPES)}
    declared = stack(region=region, runners=shapes, github={"app_id": 1, "cache": True})
    assert len("".join(declared.one(POLICY, "github-controller").inputs["policy"].split())) < 10_240


def test_two_components_share_no_owner_and_check_themselves():
    declared = declare_program(lambda: (alone("a"), alone("b")))
    first, second = settings_of(declared, "a"), settings_of(declared, "b")
    assert first.owner_tag != second.owner_tag
    assert first.parameter_prefix != second.parameter_prefix
    for bad, says in (
        ({"repos": {"acme/app": {"runner": "gpus"}}}, "did you mean `gpu`"),
        ({"private_key": PEM}, "together"),
        ({"ami_id": "ami-0123"}, "give each one an `image`"),
        ({"image": "ami-0123"}, "ci.image: cannot suit every runner"),
    ):
        with pytest.raises(DeclarationError, match=says):
            declare_program(lambda bad=bad: alone(**bad))


def test_the_webhook_reads_its_secret_and_sends_to_the_queue():
    outputs = plain().outputs["github"]
    queue = f"arn:aws:sqs:{ACCOUNT}:{outputs['queue_url'].rpartition('/')[2]}"
    granted = [(*each["Action"], *each["Resource"]) for each in policy(plain(), "github-webhook")]
    assert granted == list(
        zip(iam_actions.WEBHOOK_CALLS, (outputs["webhook_secret_arn"], queue), strict=True)
    )


def test_only_our_two_rules_may_also_send_to_the_queue():
    (statement,) = json.loads(plain().one("aws:sqs/queuePolicy:QueuePolicy").inputs["policy"])["Statement"]
    rules = [
        arn.rpartition("/")[2].split("-")[1] for arn in statement["Condition"]["ArnEquals"]["aws:SourceArn"]
    ]
    assert (statement["Principal"], rules) == (
        {"Service": "events.amazonaws.com"},
        ["interruptions", "endings"],
    )


def test_the_controller_launches_and_ends_only_its_own_machines(evaluator):
    statements, settings = policy(plain(), "github-controller"), settings_of(plain())
    actions = {action for each in statements for action in each["Action"]}
    at_launch = {action for action in actions if action.startswith(("kms:", "iam:CreateServiceLinkedRole"))}
    assert actions - at_launch == {*iam_actions.CONTROLLER_CALLS, *iam_actions.MAPPING_CALLS}
    machine, runner = f"{EC2}instance/i-1", settings.runners["gpu"]
    template = f"{EC2}launch-template/{runner.template_id}"
    tagged, from_ours = {f"aws:RequestTag/{OWNER_TAG}": settings.owner_tag}, {"ec2:LaunchTemplate": template}
    role = f"arn:aws:iam::123456789012:role/{plain().outputs['runners']['gpu']['role_name']}"
    to_ec2 = {"iam:PassedToService": "ec2.amazonaws.com"}
    wanted = [
        Request("ec2:CreateFleet", f"{EC2}fleet/*", tagged),
        Request("ec2:CreateFleet", template),
        Request("ec2:RunInstances", machine, tagged | from_ours),
        Request("ec2:RunInstances", f"{EC2}subnet/{runner.ladder[0].subnet_id}"),
        Request("ec2:TerminateInstances", machine, {f"aws:ResourceTag/{OWNER_TAG}": settings.owner_tag}),
        Request("iam:PassRole", role, to_ec2),
        Request("secretsmanager:GetSecretValue", settings.private_key_arn),
    ]
    assert evaluator.refused(statements, wanted) == set()
    unwanted = [
        Request("ec2:CreateFleet", f"{EC2}fleet/*"),
        Request("ec2:CreateFleet", f"{EC2}launch-template/lt-other"),
        Request("ec2:RunInstances", machine, tagged),
        Request("ec2:RunInstances", machine, from_ours),
        Request("ec2:RunInstances", f"{EC2}subnet/subnet-other"),
        Request("ec2:TerminateInstances", machine),
        Request("ec2:TerminateInstances", machine, {f"aws:ResourceTag/{OWNER_TAG}": "another"}),
        Request("ec2:CreateTags", machine, tagged),
        Request("iam:PassRole", "arn:aws:iam::123456789012:role/admin", to_ec2),
        Request("secretsmanager:GetSecretValue", plain().outputs["github"]["webhook_secret_arn"]),
        Request("ssm:PutParameter", f"arn:aws:ssm:{ACCOUNT}:parameter/spotwright/runners/another/i-1"),
        Request("s3:PutObject", f"arn:aws:s3:::{settings.owner_tag}/bundles/x.zip"),
    ]
    assert [request for request in unwanted if evaluator.allows(statements, request)] == []


@pytest.mark.parametrize("turn", [1, 2])
def test_a_host_reaches_only_the_bundle_its_registration_and_its_status(evaluator, turn):
    statements, settings = policy(plain(), "gpu"), settings_of(plain())
    own, other = f"{EC2}instance/i-1", f"{EC2}instance/i-2"
    caller, bucket = {"ec2:SourceInstanceARN": own}, f"arn:aws:s3:::{settings.owner_tag}"

    def registration(action, host):
        arn = f"arn:aws:ssm:{ACCOUNT}:parameter{settings.parameter_prefix}/{name_of(host[-3:], turn)}"
        return Request(f"ssm:{action}Parameter", arn, caller | {f"aws:ResourceTag/{HOST_TAG}": host})

    def tagging(host, *keys):
        return Request("ec2:CreateTags", host, caller | {"aws:ARN": host, "aws:TagKeys": list(keys)})

    wanted = [registration("Get", own), registration("Delete", own), tagging(own, STATUS_TAG)]
    wanted.append(Request("s3:GetObject", f"{bucket}/bundles/x.zip"))
    wanted.append(Request("s3:PutObject", f"{bucket}/logs/{own}", caller))
    assert (evaluator.refused(statements, wanted), spare(statements, wanted)) == (set(), [])
    unwanted = [registration("Get", other), registration("Delete", other), registration("Put", own)]
    unwanted += [tagging(other, STATUS_TAG), tagging(own, STATUS_TAG, OWNER_TAG)]
    unwanted.append(Request("s3:GetObject", f"{bucket}/control/runners.json"))
    assert [request for request in unwanted if evaluator.allows(statements, request)] == []


def test_your_own_role_and_key_can_be_used_at_launch(evaluator):
    key = f"arn:aws:kms:{ACCOUNT}:key/mine"
    statements = policy(declare_program(lambda: alone(role_name="mine", kms_key_id=key)), "ci-controller")
    wanted = [
        Request(
            "iam:PassRole",
            "arn:aws:iam::123456789012:role/mine",
            {"iam:PassedToService": "ec2.amazonaws.com"},
        ),
        Request("kms:CreateGrant", key, {"kms:ViaService": "ec2.us-east-2.amazonaws.com"}),
    ]
    assert evaluator.refused(statements, wanted) == set()
    assert not evaluator.allows(statements, Request("kms:Decrypt", key))
    assert not evaluator.allows(statements, Request("kms:CreateGrant", f"{key}-not", wanted[1].context))


def test_the_accounts_default_key_can_be_used_only_through_ec2(evaluator):
    statements, key = policy(plain(), "github-controller"), f"arn:aws:kms:{ACCOUNT}:key/default"
    for action in ("kms:CreateGrant", "kms:Decrypt", "kms:GenerateDataKeyWithoutPlaintext"):
        assert evaluator.allows(
            statements, Request(action, key, {"kms:ViaService": "ec2.us-east-2.amazonaws.com"})
        )
        assert not evaluator.allows(
            statements, Request(action, key, {"kms:ViaService": "s3.us-east-2.amazonaws.com"})
        )
        assert not evaluator.allows(statements, Request(action, key))


def test_a_first_spot_launch_can_create_the_spot_role_and_no_other(evaluator):
    def may_create(service):
        role = f"arn:aws:iam::123456789012:role/aws-service-role/{service}/AWSServiceRole"
        request = Request("iam:CreateServiceLinkedRole", role, {"iam:AWSServiceName": service})
        return evaluator.allows(policy(plain(), "github-controller"), request)

    assert may_create("spot.amazonaws.com")
    assert not may_create("ec2fleet.amazonaws.com")


def test_only_a_stack_that_asks_reserves_concurrency():
    def reserved(declared):
        return {f.name: f.inputs.get("reservedConcurrentExecutions") for f in declared.of_type(FUNCTION)}

    assert reserved(plain()) == {"github-controller": None, "github-webhook": None}
    assert reserved(stack({"webhook_concurrency": 20})) == {"github-controller": None, "github-webhook": 20}
