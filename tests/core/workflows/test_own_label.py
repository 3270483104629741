import pytest

RUN = "/run=${{ github.run_id }}-${{ github.run_attempt }}"
LABEL = f"spotwright=test{RUN}"
HEAD = "name: Tëst 🚀\non: [push, pull_request]\njobs:\n  build:\n"
RUNNERS = {
    "gpu": {"machines": {"types": ["g5.xlarge", "g6.xlarge"]}, "disk_gib": 80, "build_tools": True},
    "small": {"machines": {"types": ["m7a.large"]}},
    "big": {"machines": {"types": ["m7a.4xlarge"]}},
}


@pytest.fixture
def run(audit):
    return lambda *args, policy={"runner": "gpu"}, **keys: audit(
        *args, policy=policy, runners=RUNNERS, **keys
    )


@pytest.mark.parametrize(
    ("label", "types", "purchase"),
    [
        (LABEL, ["g5.xlarge", "g6.xlarge"], "on-demand"),
        (f"Spotwright=TEST{RUN}/runner=small", ["m7a.large"], "spot"),
        (
            "${{ format('spotwright=test/run={0}-{1}/runner={2}', github.run_id, github.run_attempt, "
            "vars.BIG && 'big' || 'small') }}",
            ["m7a.4xlarge", "m7a.large"],
            "spot",
        ),
    ],
)
def test_the_stack_decides_types_and_purchase(repo, run, label, types, purchase):
    repo(f"{HEAD}    runs-on: {label}\n")
    result = run()
    [job] = result.jobs
    assert (job["system"], sorted(job["types"]), job["purchase"]) == ("spotwright", types, purchase)
    assert (job["status"], result.status) == ("done", 0)


@pytest.mark.parametrize(
    ("label", "status", "reason"),
    [
        ("spotwright=test", "broken", "its own run and attempt"),
        ("spotwright=test/run=1-1", "broken", "its own run and attempt"),
        (LABEL.replace("${{ github.run_attempt }}", "1"), "broken", "its own run and attempt"),
        (LABEL.replace("run_id", "run_number"), "broken", "its own run and attempt"),
        (f"{LABEL}/spot=false", "broken", "at most `/runner=NAME`"),
        (f"{LABEL}/runner=huge", "broken", "`huge`, but the stack has big, gpu, small"),
        (f"[self-hosted, '{LABEL}']", "broken", "more labels"),
        (f"spotwright=other{RUN}", "unknown", "for stack `other`"),
        (LABEL + "/runner=${{ vars.R }}", "unknown", "at run time"),
    ],
)
def test_a_label_that_gets_no_machine_is_a_finding(repo, run, label, status, reason):
    repo(f"{HEAD}    runs-on: {label}\n")
    result = run()
    assert (result.jobs[0]["status"], result.status) == (status, int(status == "broken"))
    assert reason in (result.findings or result.not_checked)[0]["message"]


def test_the_repository_and_a_runner_must_be_in_the_stack(repo, run):
    repo(f"{HEAD}    runs-on: {LABEL}\n")
    assert "names no runner" in run(policy={}).findings[0]["message"]
    assert "no entry under `repos`" in run("--repo", "other/app").findings[0]["message"]


def test_a_pin_must_leave_the_runner_a_region(repo, run):
    keys = {
        "policy": {"runner": "gpu", "regions": ["af-south-1"]},
        "github": {"app_id": 1, "regions": "af-south-1"},
    }
    repo(f"{HEAD}    runs-on: {LABEL}/runner=gpu\n")
    assert "cannot run in af-south-1, to which the job is pinned" in run(**keys).findings[0]["message"]
    repo(f"{HEAD}    runs-on: runs-on=${{{{ github.run_id }}}}/family=g5\n")
    assert "cannot run in af-south-1" in run("--migrate", **keys).not_fixed[0]["reason"]
    keys["policy"]["regions"] = keys["github"]["regions"] = ["us-west-2"]
    assert run("--migrate", **keys).jobs[0]["system"] == "spotwright"


def test_pull_request_target_needs_forks(repo, run):
    head = HEAD.replace("pull_request", "pull_request_target")
    repo(f"{head}    runs-on: {LABEL}\n")
    assert "needs `forks: true`" in run().findings[0]["message"]
    assert run(policy={"runner": "gpu", "forks": True}).jobs[0]["status"] == "done"


@pytest.mark.parametrize(("forks", "system"), [(False, "runs-on"), (True, "spotwright")])
def test_a_job_that_would_be_refused_as_a_forks_is_not_migrated(repo, run, forks, system):
    head = HEAD.replace("pull_request", "pull_request_target")
    repo(f"{head}    runs-on: runs-on=1/family=g5.xlarge/spot=false\n")
    assert run("--migrate", policy={"runner": "gpu", "forks": forks}).jobs[0]["system"] == system


def test_the_apps_name_stands_for_the_stacks(repo, run):
    repo(f"{HEAD}    runs-on: spotwright=builds{RUN}\n")
    assert run(github={"app_id": 1, "name": "builds"}).jobs[0]["status"] == "done"


def test_a_caller_chooses_the_runner_of_a_reusable_workflow(repo, run):
    called = "on: {workflow_call: {inputs: {r: {type: string}}}}\njobs:\n  inner:\n    runs-on: "
    repo(called + LABEL + "/runner=${{ inputs.r }}\n", "workflows/called.yml")
    repo(f"{HEAD}    uses: ./.github/workflows/called.yml\n    with: {{r: small}}\n")
    jobs = run().job
    assert (jobs["build"]["types"], jobs["inner"]["status"]) == (["m7a.large"], "see-caller")


def test_a_default_that_no_caller_uses_is_not_broken(repo, run):
    inputs = "{r: {type: string, default: none}}"
    called = f"on: {{workflow_call: {{inputs: {inputs}}}}}\njobs:\n  inner:\n    runs-on: "
    repo(called + LABEL + "/runner=${{ inputs.r }}\n", "workflows/called.yml")
    call = "    uses: ./.github/workflows/called.yml\n"
    repo(f"{HEAD}{call}    with: {{r: small}}\n  other:\n{call}")
    statuses = {name: job["status"] for name, job in run().job.items()}
    assert statuses == {"inner": "see-caller", "build": "done", "other": "broken"}
