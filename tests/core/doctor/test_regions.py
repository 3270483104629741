"""Against the emulator, with one region's calls answered as AWS would when it is down or refused."""

import json

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError, EndpointConnectionError

from spotwright.doctor.demand import aws_demands, in_region
from tests.core.doctor.support import GPU, POOL, REGION

EAST, WEST = "us-east-1", "us-west-2"
CI = {"runners": {"gpu": GPU}, "repos": {"acme/*": {}}, "github": {"app_id": 1, "regions": [EAST, WEST]}}
EACH_REGION = {"region", "quota", "addresses", "offerings", "image"}
SCP = "not authorized to perform: ec2:X with an explicit deny in a service control policy"


def refusal(code, message=""):
    return ClientError({"Error": {"Code": code, "Message": message}}, "X")


@pytest.fixture
def doctor(sandbox, write_stack, run_cli, monkeypatch):
    monkeypatch.setenv("SPOTWRIGHT_SANDBOX_DIR", str(sandbox.directory))
    send = BaseClient._make_api_call

    def run(fails=lambda region, operation: None, form="json", **keys):
        def call(client, operation, request):
            if error := fails(client.meta.region_name, operation):
                raise error
            return send(client, operation, request)

        monkeypatch.setattr(BaseClient, "_make_api_call", call)
        ran = run_cli("doctor", write_stack(**CI | keys), "--sandbox", "--format", form)
        assert ran.status in (0, 1), ran.err
        return json.loads(ran.out)["results"] if form == "json" else ran.out

    return run


def of(results, region, check=None):
    return [each for each in results if each["region"] == region and check in (None, each["check"])]


@pytest.mark.full
def test_each_region_is_asked_about_itself_and_nothing_is_launched(doctor, account):
    found = doctor(pools={"a": POOL})
    for region in (REGION, EAST, WEST):
        assert {each["check"] for each in of(found, region) if each["status"] == "ok"} >= EACH_REGION
        assert of(found, region, "kms")  # The emulator cannot answer it.
        assert f"{region}a" in of(found, region, "region")[0]["message"]
        assert account.client("ec2", region).describe_instances()["Reservations"] == []
    assert {each["region"] for each in found if "pools.a" in each["subject"]} == {REGION}
    assert {each["region"] for each in found if each["check"] == "service-linked-role"} == {REGION}
    assert [(e["region"], e["status"]) for e in found if e["check"] == "launch"] == [
        (EAST, "ok"),
        (WEST, "ok"),
    ]
    assert f"aws {WEST} image, runners.gpu: " in doctor(form="text")


@pytest.mark.full
@pytest.mark.parametrize(
    ("region", "error", "severity", "says"),
    [
        (EAST, refusal("AuthFailure"), "error", "is not enabled"),
        (EAST, refusal("UnauthorizedOperation", SCP), "error", "service control policy"),
        (EAST, refusal("Unavailable"), None, "Unavailable"),
        (REGION, EndpointConnectionError(endpoint_url="loopback"), None, "Could not connect"),
    ],
)
def test_a_region_that_fails_hides_no_other(doctor, region, error, severity, says):
    found = doctor(lambda asked, _: asked == region and error)
    [result] = of(found, region)
    assert (result["check"], result["severity"]) == ("region", severity) and result["status"] != "ok"
    assert says in result["message"]
    assert {each["check"] for each in of(found, WEST) if each["status"] == "ok"} >= EACH_REGION


@pytest.mark.full
@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (refusal("PendingVerification"), "error"),
        (refusal("UnauthorizedOperation", SCP), "warning"),
        (refusal("UnauthorizedOperation"), "not-checked"),
        (refusal("VPCIdNotSpecified"), "not-checked"),
    ],
)
def test_a_dry_run_that_is_refused_is_never_ok(doctor, error, verdict):
    found = doctor(lambda _, name: name == "RunInstances" and error, github={"app_id": 1, "regions": WEST})
    assert [each["severity"] or each["status"] for each in of(found, WEST, "launch")] == [verdict]


@pytest.mark.full
def test_a_fix_names_the_regions_own_key(doctor):
    own = {
        "network": {"subnet_ids": ["subnet-0123456789abcdef0"]},
        "images": {"gpu": "ami-0123456789abcdef0"},
    }
    found = doctor(github={"app_id": 1, "regions": {WEST: own, "ca-west-1": None}})
    assert f"`github.regions.{WEST}.network.subnet_ids`" in of(found, WEST, "offerings")[0]["fix"]
    assert f"`github.regions.{WEST}.images`" in of(found, WEST, "image")[0]["fix"]
    assert {each["status"] for check in ("offerings", "image") for each in of(found, REGION, check)} == {"ok"}
    assert [(e["status"], "skips" in e["message"]) for e in of(found, "ca-west-1", "offerings")] == [
        ("ok", True)
    ]


@pytest.mark.full
def test_a_region_that_offers_less_than_the_plan_expects_is_a_warning(doctor, account):
    zone = f"{WEST}d"  # It has no g5.
    ec2 = account.client("ec2", WEST)
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "availability-zone", "Values": [zone]}])["Subnets"]
    github = {"app_id": 1, "regions": {WEST: {"network": {"subnet_ids": [subnet["SubnetId"]]}}}}
    runners = {"gpu": GPU, "old": {"machines": ["g5.xlarge"]}}
    found = doctor(github=github, runners=runners)
    [result] = (each for each in of(found, WEST, "offerings") if each["subject"] == "runners.old")
    assert result["severity"] == "warning" and "skips this region" in result["message"]
    assert [(each["subject"], each["status"]) for each in of(found, WEST, "launch")] == [
        ("runners.gpu", "ok")
    ]


def test_a_pinned_repository_needs_quota_only_where_it_may_run(plan):
    made = plan(**CI | {"repos": {"a/b": {"max_runners": 30, "regions": WEST}, "a/c": {"max_runners": 2}}})
    peaks = {r: [each.peak_slots for each in aws_demands(in_region(made, r))] for r in (REGION, EAST, WEST)}
    assert peaks == {REGION: [2], EAST: [2], WEST: [32]}
