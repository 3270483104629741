"""From user data to power-off, as processes against moto. Programs that change a system are stand-ins."""

import functools
import hashlib
import sys
import uuid
from http.server import SimpleHTTPRequestHandler

import boto3
import psutil
import pytest

from spotwright.delivery.bundles import runner_host_bundle
from spotwright.delivery.runner_data import render
from spotwright_runtime.ci.host.settings import RegistryLogin, RunnerHostSettings
from spotwright_runtime.ci.registration import STATUS_TAG, Registration, leave_name
from spotwright_runtime.ci.settings import Deadlines
from spotwright_runtime.host.context import Identity
from spotwright_runtime.host.exit_codes import FAILED_STATUS
from spotwright_runtime.protocol import formats
from spotwright_sandbox.hosts.runner import LocalRunnerHost
from tests.core.delivery.support import python
from tests.runtime.ci.host.fake_runner import archive
from tests.support.loopback import LoopbackServer
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a runner's host needs Linux")

ARCHIVE = archive()
full = pytest.mark.full


@pytest.fixture(scope="module")
def download_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads")
    (folder / "runner.tar.gz").write_bytes(ARCHIVE)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with LoopbackServer(handler) as server:
        yield f"{server.url}/runner.tar.gz"


class Machine(LocalRunnerHost):
    def __init__(self, moto, url, root, gpu=False, interpreter=sys.executable, own=None, **deadlines):
        region = (own or {}).get("machine_region", moto.region)
        self.ec2, self.ssm = (
            boto3.client(name, region, endpoint_url=moto.env["AWS_ENDPOINT_URL"]) for name in ("ec2", "ssm")
        )
        self.id = self.ec2.run_instances(ImageId="ami-1", MinCount=1, MaxCount=1)["Instances"][0][
            "InstanceId"
        ]
        self.url, self.registered = url, 0
        store_url, bundle = moto.new_pool().store_url, runner_host_bundle()
        moto.cloud.store(store_url).put(bundle.key, bundle.data)
        settings = RunnerHostSettings(
            moto.region,
            store_url,
            bundle.sha256,
            "/ci",
            gpu,
            Deadlines(**deadlines),
            log_prefix="logs/",
            **(own or {}),
        )
        self.store = moto.cloud.store(store_url)
        identity = Identity(self.id, "g6.xlarge", f"{region}a", True, "127.0.0.1")
        super().__init__(render(settings), identity, root, moto.env, python=interpreter)

    def register(self, plot, run_id=7, checksum=None, again=False):
        """In `plot`, $OUT is the machine's root."""
        self.registered += 1
        script = self.root / f"secret-{self.registered}"
        script.write_text(f"export OUT={self.root}\n{plot}\n")
        urls = dict.fromkeys(("x64", "arm64"), self.url)
        sums = dict.fromkeys(urls, checksum or hashlib.sha256(ARCHIVE).hexdigest())
        made = Registration(f"r{self.registered}", str(script), "acme/app", run_id, 1, urls, sums, again)
        self.ssm.put_parameter(
            Name=f"/ci/{self.id}", Value=formats.encode(made).decode(), Type="SecureString"
        )
        return self

    def ask_to_leave(self):
        self.ssm.put_parameter(Name=f"/ci/{leave_name(self.id)}", Value="leave", Type="SecureString")
        return self

    def unread(self):
        return bool(self.ssm.get_parameters(Names=[f"/ci/{self.id}"])["Parameters"])

    def status(self):
        tags = self.ec2.describe_tags(Filters=[{"Name": "resource-id", "Values": [self.id]}])["Tags"]
        return {tag["Key"]: tag["Value"] for tag in tags}.get(STATUS_TAG)

    def said(self, text):
        return text in self.log_path.read_text()

    def ends_well(self):
        assert (self.wait(90), self.status()) == (0, None)
        wait_for(lambda: self.powered_off)

    def fails(self, reason):
        assert self.wait(90) == FAILED_STATUS
        assert self.status().startswith(f"failed: {reason}") and self.said(self.status())
        assert self.status() in self.store.get(f"logs/{self.id}").data.decode()
        wait_for(lambda: self.powered_off)


@pytest.fixture
def machine(moto, download_url, tmp_path):
    made = []

    def make(**options):
        made.append(Machine(moto, download_url, tmp_path / "host", **options))
        return made[-1]

    yield make
    for host in made:
        host.kill()
        print(host.log_path.read_text())


@pytest.mark.parametrize("version", [None, pytest.param("3.9", marks=full)])
def test_a_host_runs_its_job_and_powers_off(machine, version):
    host = machine(gpu=True, interpreter=python(version) if version else sys.executable)
    host.register("listen; job Acme/App 7 1 'export -p > $OUT/env; [ -e ../bin/has-icu ]; touch $OUT/ran'")
    host.start().ends_well()
    assert (host.root / "ran").exists() and not host.unread()
    assert [call.split()[1] for call in host.calls if call.startswith("setpriv")] == ["--reuid=runner"]
    assert "usermod --append --groups docker runner" in host.calls
    assert not host.said("secret-1") and "secret-1" not in str(host.calls)
    uploaded = host.store.get(f"logs/{host.id}").data.decode()
    assert "Running job" in uploaded and "The runner has ended" in uploaded and "secret-1" not in uploaded
    assert "AWS_" not in (host.root / "env").read_text()


@pytest.mark.parametrize(
    "job", ["acme/app 8 1", *(pytest.param(job, marks=full) for job in ("acme/app 7 2", "acme/other 7 1"))]
)
def test_a_job_of_another_run_gets_no_step_not_even_an_always_one(machine, job):
    host = machine().register(f"listen; job {job} 'touch $OUT/ran'", again=True)
    host.start().fails("turned away a job")
    assert not (host.root / "ran").exists() and (host.root / "results").read_text() == "Failed\n"


@pytest.mark.full
def test_a_host_with_no_job_leaves_when_it_is_asked(machine):
    host = machine().register("listen; sleep 600").start()
    wait_for(lambda: host.said("Listening for Jobs"))
    host.ask_to_leave().ends_well()


def test_a_host_that_has_a_job_finishes_it_though_it_is_asked_to_leave(machine):
    step = "touch $OUT/began; until [ -e $OUT/go ]; do sleep 0.05; done; sleep 2; touch $OUT/ran"
    host = machine().register(f"listen; job acme/app 7 1 '{step}'").start()
    wait_for((host.root / "began").exists)
    host.ask_to_leave()
    (host.root / "go").touch()
    host.ends_well()
    assert (host.root / "ran").exists()


def test_a_shutdown_is_signalled_to_the_listener_and_not_to_the_step(machine):
    """As GitHub's own service does (actions/runner, src/Misc/layoutbin/RunnerService.js)."""
    step = 'trap "exit 0" INT TERM; touch $OUT/began; while :; do sleep 0.05; done'
    host = machine().register(f"listen; job acme/app 7 1 '{step}'").start()
    wait_for((host.root / "began").exists)
    host.stop()
    assert (host.root / "results").read_text() == "Failed\n"


def test_a_driver_too_old_for_the_gpu_is_a_named_boot_failure(machine):
    host = machine(gpu=True).register("listen")
    host.stand_in("nvidia-smi", "echo No devices were found; exit 6")
    host.stand_in("modinfo", "echo 470.256.02")
    host.start().fails("NVIDIA driver 470.256.02 is too old for g6.xlarge, which needs 520")
    assert host.unread()


def test_a_runner_version_that_github_refuses_is_named(machine):
    plot = (
        "listen; echo 'An error occurred: Runner version v2.1.0 is deprecated and cannot receive messages.'"
    )
    machine().register(plot).start().fails("GitHub refuses runner v2.1.0 as too old")


@full
def test_a_runner_that_exits_0_without_connecting_is_a_failure(machine):
    host = machine().register("echo 'Failed to create a session.'")
    host.start().fails("the runner never connected to GitHub: Failed to create a session.")


@full
def test_a_download_with_another_checksum_is_never_unpacked(machine):
    host = machine().register("listen", checksum="0" * 64)
    host.start().fails("the runner's download has SHA-256")
    assert not (host.root / "var/lib/spotwright/runner").exists()


@full
def test_the_boot_deadline_cuts_short_a_step_that_hangs(machine):
    host = machine(boot_seconds=2)
    host.stand_in("docker", "sleep 600")
    host.start().fails("out of time while installing Docker")


@full
@pytest.mark.parametrize(
    ("ending", "seconds", "reason"),
    [
        ("exit 3", 600, "the boot script (`user_data`) failed with exit status 3: began"),
        ("sleep 600", 5, "out of time while running the boot script (`user_data`)"),
    ],
)
def test_a_boot_script_that_fails_or_hangs_is_a_named_boot_failure(machine, ending, seconds, reason):
    host = machine(own={"boot_script": f"echo began; {ending}"}, boot_seconds=seconds).register("listen")
    host.start().fails(reason)
    assert host.said("boot script: began") and host.unread()


@full
def test_a_job_gets_its_variables_secrets_and_registries(machine, moto):
    secrets = boto3.client("secretsmanager", moto.region, endpoint_url=moto.env["AWS_ENDPOINT_URL"])
    arn = secrets.create_secret(Name=uuid.uuid4().hex, SecretString="robot:hunter2")["ARN"]
    own = {"env": {"A": "a b"}, "secrets": {"T": arn}, "registries": (RegistryLogin("ghcr.io", arn),)}
    host = machine(own=own).register("""listen; job acme/app 7 1 'echo "$A $T" >$OUT/env'""")
    host.start().ends_well()
    assert (host.root / "env").read_text() == "a b robot:hunter2\n"
    assert any(call.endswith("login --username=robot --password-stdin -- ghcr.io") for call in host.calls)
    assert not host.said("hunter2") and "hunter2" not in str(host.calls)


@full
def test_an_idle_runner_ends(machine):
    host = machine(idle_seconds=0.5).register("listen; idle")
    host.start().ends_well()
    assert host.said("Its last stage: listening")


def test_a_reused_host_is_clean_and_serves_its_own_run_only(machine):
    host = machine()
    host.stand_in("docker", f'[ "$1" = ps ] && cat {host.root}/containers 2>&-; true')
    (host.root / "tmp/kept").touch()
    mess = (
        "touch file ~/file $OUT/tmp/file ../.env; echo c0ffee > $OUT/containers; "
        "setsid sleep 600 & echo $! > $OUT/daemon"
    )
    host.register(f"listen; job acme/app 7 1 '{mess}'", again=True).start()
    wait_for(lambda: not host.unread())
    look = "shopt -s nullglob; echo * ~/* ../.en[v] $OUT/tmp/* > $OUT/found"
    host.register(f"listen; job acme/app 7 1 '{look}'", again=True)
    wait_for(lambda: not host.unread())
    assert not psutil.pid_exists(int((host.root / "daemon").read_text()))
    host.register("listen; job acme/app 8 1 'touch $OUT/ran'", run_id=8)
    host.fails("refused a registration for another run")
    assert (host.root / "found").read_text().split() == [str(host.root / "tmp/kept")]
    assert "docker rm --force --volumes -- c0ffee" in host.calls and not (host.root / "ran").exists()


@full
def test_a_reused_host_ends_when_no_further_job_comes(machine):
    host = machine(idle_seconds=1).register("job acme/app 7 1 true", again=True)
    host.start().ends_well()
    assert host.said("No further job came")


def test_after_a_notice_the_job_keeps_the_window_and_the_host_waits_for_ec2(machine):
    host = machine()
    step = "touch $OUT/began; until [ -e $OUT/run/spotwright/drain ]; do sleep 0.1; done; sleep 0.5"
    host.register(f"listen; job acme/app 7 1 '{step}; touch $OUT/ran'", again=True).start()
    wait_for((host.root / "began").exists)
    host.register("listen").metadata.notice()
    assert (host.wait(90), host.status()) == (0, None)
    assert (host.root / "ran").exists() and host.unread() and not host.powered_off


@full
def test_after_a_notice_an_idle_runner_takes_no_job(machine):
    host = machine().register("listen; idle").start()
    wait_for(lambda: host.said("Listening for Jobs"))
    host.metadata.notice()
    assert (host.wait(90), host.status(), host.powered_off) == (0, None, False)


@full
def test_a_supervisor_that_comes_back_serves_nothing(machine):
    host = machine().register("listen; echo $PPID > $OUT/pid; job acme/app 7 1 'sleep 600'").start()
    wait_for(lambda: host.said("Running job"))
    psutil.Process(int((host.root / "pid").read_text())).parent().kill()
    host.fails("the machine or its supervisor restarted")


@full
def test_a_host_in_another_region_finds_its_registration_and_its_tag_there(machine):
    host = machine(own={"machine_region": "eu-west-1"}).register("true", checksum="0" * 64)
    host.start().fails("the runner's download has SHA-256")
    assert not host.unread()
