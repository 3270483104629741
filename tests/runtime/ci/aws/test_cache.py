"""The cache from the controller to a job's SDK, on the emulator, which judges no policy."""

import json
import os
import subprocess
import threading
import uuid
from dataclasses import replace
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import EndpointConnectionError

from spotwright_runtime.ci.aws.layer_cache import LayerCache, clean
from spotwright_runtime.ci.aws.registrations import SsmRegistrations
from spotwright_runtime.ci.cache import PART_TAG, RUNNER_TAG, CacheGrant, CacheSettings
from spotwright_runtime.ci.host import cache, hook, job_steps
from spotwright_runtime.ci.host.job import Job
from spotwright_runtime.ci.host.layout import Layout
from spotwright_runtime.ci.host.settings import RegistryLogin, RunnerHostSettings
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.ci.settings import Deadlines
from spotwright_runtime.cloud.aws import sigv4
from spotwright_runtime.protocol.formats import decode
from spotwright_runtime.protocol.repo_policy import Setting
from spotwright_sandbox.github import JobSpec
from tests.runtime.ci.aws.account import REGION
from tests.runtime.ci.aws.wired import DESTROY, LABEL

pytestmark = pytest.mark.full

DAY = 86400
REGISTRY = f"123456789012.dkr.ecr.{REGION}.amazonaws.com"
ROLE = "arn:aws:iam::123456789012:role/cpu"
GRANT = CacheGrant(ROLE, "a-token", "bucket", "cache/_/part", f"{REGISTRY}/stack/part")
REGISTRATION = Registration("name", "config", "acme/app", 7, 1, {}, {}, cache=GRANT)


@pytest.fixture
def cached(wired):
    """Gives the stack a cache, and returns the client of a service as the controller has it."""
    settings = CacheSettings("bucket", f"{REGION}:0a", REGISTRY, wired.stack.name, 3, {"cpu": ROLE})
    wired.settings = replace(wired.settings, cache=settings)
    wired.change()
    return lambda service: wired.account.client(service, REGION)


@pytest.fixture
def on_call():
    """Runs something before each call that a client makes."""
    added = []

    def add(client, action):
        client.meta.events.register("provide-client-params.*.*", action)
        added.append((client, action))

    yield add
    for client, action in added:
        client.meta.events.unregister("provide-client-params.*.*", action)


def grants(wired):
    stored = (wired.account.ssm.get_parameter(Name=name, WithDecryption=True) for name in wired.parameters())
    return [decode(Registration, each["Parameter"]["Value"]).cache for each in stored]


def test_each_run_is_granted_its_part_for_the_hosts_life(wired, cached, on_call):
    asked, hooks = [], []
    on_call(cached("cognito-identity"), lambda params, **_: asked.append(params))
    wired.change(policy=(Setting("acme/app", None, None, "forks", True, ()),))
    wired.push()
    wired.github.on_webhook = hooks.append
    wired.github.start_run("acme/app", [JobSpec("build", LABEL)], event="pull_request", fork="eve/app")
    wired.deliver(hooks)
    parts = [each["PrincipalTags"][PART_TAG] for each in asked]
    assert [part.split("-")[2] for part in parts] == ["trusted", "fork"]
    assert {each["PrincipalTags"][RUNNER_TAG] for each in asked} == {"cpu"}
    assert all(6.5 * 3600 < each["TokenDuration"] < 7 * 3600 for each in asked)
    assert {(each.prefix, each.repository) for each in grants(wired)} == {
        (f"cache/_/{part}", f"{REGISTRY}/{wired.stack.name}/{part}") for part in parts
    }
    policy = cached("ecr").get_lifecycle_policy(repositoryName=f"{wired.stack.name}/{parts[0]}")
    assert json.loads(policy["lifecyclePolicyText"])["rules"][0]["selection"]["countNumber"] == 3


@pytest.mark.parametrize("service", ["cognito-identity", "ecr"])
def test_a_service_that_is_down_stops_no_job_and_is_tried_again_later(wired, cached, on_call, service):
    calls = []

    def fail_once(**_):
        calls.append(service)
        if len(calls) == 1:
            raise EndpointConnectionError(endpoint_url=service)

    on_call(cached(service), fail_once)
    wired.push()
    wired.push()
    assert [bool(each.token) for each in grants(wired)] == [service == "ecr"] * 2
    assert len(calls) == 1
    wired.clock.sleep(31)
    wired.push()
    assert len(calls) > 1
    assert any(each.token for each in grants(wired))


def test_a_registration_with_no_room_for_the_token_is_delivered_without(account, wired):
    registrations = SsmRegistrations(account.ssm, f"/{wired.stack.name}", "arn:")
    registrations.put("i-1", replace(REGISTRATION, cache=replace(GRANT, token="t" * 8192)))
    assert grants(wired) == [None]


def test_the_cleaner_removes_unused_repositories_and_on_destroy_all_of_its_own(account, stack):
    ecr, arns = account.client("ecr", REGION), f"arn:aws:ecr:{REGION}:123456789012:repository/"
    layers = LayerCache(ecr, stack.name, 3)
    LayerCache(ecr, f"{stack.name}2", 3).prepare("theirs", arns, {}, 0)
    for part, day in (("old", 0), ("used", 0), ("used", 5)):
        layers.prepare(part, arns, {}, day * DAY)

    def left_after(event):
        clean(layers, event, 10 * DAY)
        names = [each["repositoryName"] for each in ecr.describe_repositories()["repositories"]]
        return {name.partition("/")[2] for name in names if name.startswith(stack.name)}

    assert left_after({"tf": {"action": "update"}}) == {"old", "used", "theirs"}
    assert left_after({}) == {"used", "theirs"}
    assert left_after(DESTROY) == {"theirs"}


@pytest.fixture(scope="module")
def bucket(account):
    account.s3.create_bucket(Bucket=GRANT.bucket, CreateBucketConfiguration={"LocationConstraint": REGION})


@pytest.fixture
def job(sandbox, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", sandbox.endpoint)
    layout = Layout(tmp_path / "a root", tmp_path, tmp_path)
    layout.home.mkdir(parents=True)
    return Job(REGISTRATION, SimpleNamespace(region=REGION), layout, None)


def logins(job):
    return json.loads((job.layout.home / ".docker/config.json").read_text())["auths"]


def test_the_default_chain_finds_the_grant_and_docker_is_signed_in(job, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name not in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(job.layout.home))
    with cache.granted(job):
        caller = boto3.Session().client("sts").get_caller_identity()
    assert ":assumed-role/cpu/" in caller["Arn"]
    assert list(logins(job)) == [REGISTRY]
    assert job.env == {
        **dict.fromkeys(("SPOTWRIGHT_CACHE_BUCKET", "RUNS_ON_S3_BUCKET_CACHE"), "bucket"),
        **dict.fromkeys(("SPOTWRIGHT_CACHE_PREFIX", "RUNS_ON_S3_CACHE_REPO_PREFIX"), "cache/_/part"),
        **dict.fromkeys(("SPOTWRIGHT_CACHE_REGISTRY", "RUNS_ON_ECR_CACHE"), GRANT.repository),
        "RUNS_ON_AWS_REGION": REGION,
    }
    assert job.defaults["SCCACHE_S3_KEY_PREFIX"] == "cache/_/part/sccache"


def test_a_host_in_another_region_signs_for_the_region_of_what_it_reads(job, account, monkeypatch):
    secret = account.client("secretsmanager", REGION).create_secret(Name=uuid.uuid4().hex, SecretString="s")
    registry = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
    own = {"machine_region": "eu-west-1", "secrets": {"T": secret["ARN"]}}
    settings = RunnerHostSettings(REGION, "", "", "", False, Deadlines(), **own)
    settings = replace(settings, registries=(RegistryLogin(registry, None),))
    setup = SimpleNamespace(retry=lambda _, read: read(), sign_user_in=lambda _, login: login())
    job, scopes, sign = replace(job, settings=settings, setup=setup), [], sigv4.sign

    def noting(request, body_hash, service, region, *rest):
        scopes.append((service, region))
        return sign(request, body_hash, service, region, *rest)

    monkeypatch.setattr(sigv4, "sign", noting)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    with job_steps.around(job):
        pass
    assert scopes == [("ecr", "us-east-1"), ("secretsmanager", REGION), ("ecr", REGION), ("s3", REGION)]
    told = job.env | job.defaults
    assert {name: told[name] for name in told if "REGION" in name} == {
        "RUNS_ON_AWS_REGION": REGION,
        "SCCACHE_REGION": REGION,
    }
    assert told["T"] == "s"
    assert f"region = {REGION}\n" in (job.layout.home / ".aws/config").read_text()


def test_the_hook_gives_a_container_the_profile_and_holds_no_token(job, tmp_path):
    with cache.granted(job):
        script = hook.script(REGISTRATION, tmp_path / "refusal", commands=job.first_commands)
    run = {"GITHUB_REPOSITORY": "acme/app", "GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "1"}
    environment = {**run, "PATH": os.defpath, "RUNNER_TEMP": str(tmp_path)}
    # The outer shell is there to be the parent that a refusing hook kills.
    subprocess.run(["bash", "-c", 'bash -c "$0"; exit', script], env=environment, check=True, timeout=60)
    home = tmp_path / "_github_home"
    token = (home / ".aws/config").read_text().partition("web_identity_token_file = /github/home/")[2].strip()
    assert (home / token).read_text() == GRANT.token
    assert GRANT.token not in script + repr(REGISTRATION)


def test_a_renewal_replaces_our_login_and_spares_the_jobs_own(job):
    session = cache._Session(GRANT, job.layout.home, REGION)
    session.open()
    session.sign_in()
    config = job.layout.home / ".docker/config.json"
    for own, written in ((None, True), ({"auth": "mine"}, False)):
        config.write_text(json.dumps({"auths": {"other": {}, **({REGISTRY: own} if own else {})}}))
        answers = iter([False, True])
        ended = threading.Event()
        ended.wait = lambda _, answers=answers: next(answers)
        session.keep_signed_in(ended)
        assert set(logins(job)) == {"other", REGISTRY}
        assert (logins(job)[REGISTRY] != own) == written


def test_a_job_whose_token_is_not_accepted_keeps_the_machines_credentials(job, monkeypatch, caplog):
    refused = SimpleNamespace(ok=False, status=400, body=b"<E><Code>InvalidIdentityToken</Code></E>")
    monkeypatch.setattr(cache.Transport, "send", lambda *_, **__: refused)
    with cache.granted(job):
        assert (job.defaults, job.first_commands, list(job.layout.home.iterdir())) == ({}, [], [])
    assert job.env["RUNS_ON_ECR_CACHE"] == GRANT.repository
    assert "InvalidIdentityToken" in caplog.text


def test_sccache_is_not_sent_to_a_bucket_that_does_not_answer(job):
    job = replace(job, registration=replace(REGISTRATION, cache=replace(GRANT, bucket="missing")))
    with cache.granted(job):
        assert (job.defaults, list(logins(job))) == ({}, [REGISTRY])


def test_an_images_own_default_profile_is_left_alone(job):
    config = job.layout.home / ".aws/config"
    config.parent.mkdir()
    config.write_text("[default]\nregion = eu-west-1\n")
    with cache.granted(job):
        assert (job.defaults, config.read_text()) == ({}, "[default]\nregion = eu-west-1\n")
