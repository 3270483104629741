import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spotwright.trial import findings
from spotwright.trial.report import Saving
from spotwright_runtime.host.process import ENGINE_VARIABLE
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("trial")
ROOT = Path(__file__).parents[3]
TRY = [sys.executable, "-c", "from spotwright.cli import main; main()", "tasks", "try"]
PARTS = {
    "resume": 'if [ -e "$C" ]; then read -r n sum < "$C"; fi',
    "save": 'echo "$n $sum" > "$C.new"; mv "$C.new" "$C"',
    "trap": "trap save USR1",
    "ready": ': > "$SPOTWRIGHT_READY"',
    "step": ":",
    "end": ":",
}
TASK = """C=$SPOTWRIGHT_CHECKPOINT n=0 sum=0
{resume}
save() {{ {save}; }}
{trap}
{ready}
while [ $n -lt 30 ]; do sleep 0.1; {step}; n=$((n + 1)) sum=$((sum + n)); done
echo $sum > "$SPOTWRIGHT_OUTPUT/sum"
{end}
"""
NO_CHECKPOINT = {"trap": "", "ready": ""}
NOISE = 'echo $$ > "$SPOTWRIGHT_OUTPUT/pid"'
FORGETS = 'if [ -e "$C" ]; then read -r n _ < "$C"; fi'
POLL = 'if rm "$SPOTWRIGHT_CHECKPOINT_REQUEST" 2> /dev/null; then save; fi'
# By name: how the task differs from a sound one, options, the exit status, and the findings that it must get.
CASES = {
    "hangs on resume": ({"resume": '[ ! -e "$C" ] || sleep 999'}, ["--timeout", "10"], 1, ["resume-failed"]),
    "sound": ({}, [], 0, []),
    "reports percent": ({"step": 'echo $((n * 3)) > "$SPOTWRIGHT_PROGRESS"'}, [], 0, ["bad-progress"]),
    "reports too much": ({"step": 'echo 0.99 > "$SPOTWRIGHT_PROGRESS"'}, [], 0, ["progress-ahead"]),
    "polls": ({**NO_CHECKPOINT, "step": POLL}, [], 0, []),
    "saves unasked": ({**NO_CHECKPOINT, "step": "save"}, [], 0, []),
    "links": ({"save": 'echo "$n $sum" > "$C.$n"; ln -f "$C.$n" "$C"'}, [], 0, []),
    "moves it to read it": (
        {"resume": 'if [ -e "$C" ]; then mv "$C" old; read -r n sum < old; fi'},
        [],
        0,
        [],
    ),
    "forgets state": ({"resume": FORGETS}, [], 1, ["wrong-resume"]),
    "writes in place": ({"save": 'echo "$n $sum" > "$C"'}, [], 1, ["torn-checkpoint"]),
    "writes slowly": ({"save": '{ printf "$n "; sleep 1; echo $sum; } > "$C"'}, [], 1, ["torn-checkpoint"]),
    "removes and writes": ({"save": 'rm -f "$C"; echo "$n $sum" > "$C"'}, [], 1, ["torn-checkpoint"]),
    "copies": ({"save": 'echo "$n $sum" > new; cp new "$C"'}, ["--at", "50"], 1, ["torn-checkpoint"]),
    "saves a folder": ({"save": 'mkdir -p "$C"'}, [], 1, ["checkpoint-not-a-file"]),
    "never reads": ({"resume": ""}, [], 1, ["checkpoint-ignored"]),
    "cannot resume": ({"resume": '[ ! -e "$C" ] || exit 3'}, [], 1, ["resume-failed"]),
    "no handler": ({"trap": ""}, [], 1, ["dies-on-signal"]),
    "quits with 0": ({"trap": "trap 'save; exit 0' USR1"}, [], 1, ["saving-changes-output"]),
    "quits with 0 later": ({"trap": "trap 'save; sleep 0.3; exit 0' USR1"}, [], 1, ["saving-changes-output"]),
    "quits with 1": ({"trap": "trap 'save; exit 1' USR1"}, [], 0, ["fails-after-saving"]),
    "no checkpoint": (NO_CHECKPOINT, [], 0, ["no-checkpoint"]),
    "never ready": ({"ready": ""}, [], 0, ["no-checkpoint"]),
    "deaf": ({"trap": "trap '' USR1"}, [], 0, ["request-unanswered"]),
    "noisy": ({"end": NOISE}, [], 1, ["not-repeatable"]),
    "noisy and wrong": ({"end": NOISE, "resume": FORGETS}, [], 1, ["not-repeatable", "wrong-resume"]),
    "noise ignored": ({"end": NOISE}, ["--ignore", "p*"], 0, []),
    "noise compared": ({"end": NOISE}, ["--compare", "diff -r -x pid"], 0, []),
    "wrong compared": ({"resume": FORGETS}, ["--compare", "diff -r"], 1, ["wrong-resume"]),
    "counts its starts": (
        {**NO_CHECKPOINT, "end": 'echo $SPOTWRIGHT_ATTEMPT > "$SPOTWRIGHT_OUTPUT/starts"'},
        [],
        1,
        ["wrong-restart"],
    ),
}
BY_THE_CLOCK = {"resume-saves-nothing"}


def tried(*arguments, **options):
    done = subprocess.run([*TRY, "--format", "json", *arguments], capture_output=True, text=True, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    report["names"] = [each["name"] for each in report["findings"] if each["name"] not in BY_THE_CLOCK]
    return done.returncode, report


@pytest.fixture(scope="module")
def trials():
    """The tasks mostly sleep, so they run side by side."""
    with ThreadPoolExecutor(15) as threads:
        examples = {
            "count.sh": ["--payload", "6", "--", "examples/tasks/count.sh"],
            "count.py": ["--payload", '{"to": 30}', "--", sys.executable, "examples/tasks/count.py"],
        }
        cases = {
            name: [*options, "--", "sh", "-c", TASK.format(**PARTS | parts)]
            for name, (parts, options, _, _) in CASES.items()
        }
        yield {name: threads.submit(tried, *words, cwd=ROOT) for name, words in (examples | cases).items()}


@pytest.mark.full
@pytest.mark.parametrize("name", ["count.sh", "count.py"])
def test_the_examples_pass(trials, name):
    status, report = trials[name].result()
    assert (status, report["names"], report["outputs_agree"]) == (0, [], True)
    assert report["runs"]["interrupted"][-1]["resumed"]
    assert report["checkpoint"]["bytes"] > 0
    assert [fit["save_within_seconds"] for fit in report["checkpoint"]["clouds"].values()] == [72, 18]


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_task_gets_its_own_finding(trials, name):
    status, report = trials[name].result()
    assert (status, report["names"]) == CASES[name][2:], report


@pytest.mark.full
def test_with_no_checkpoint_all_work_is_repeated(trials):
    _, report = trials["no checkpoint"].result()
    killed, restarted = report["runs"]["killed"]
    assert (killed["outcome"], restarted["resumed"], report["outputs_agree"]) == ("interrupted", False, True)
    assert report["lost_seconds"] == killed["seconds"] > 0
    assert "all work is repeated" in report["findings"][0]["message"]


@pytest.mark.full
def test_a_task_with_checkpoints_that_is_too_short_is_not_passed(run_cli):
    ran = run_cli("tasks", "try", "--payload", "0", "--", ROOT / "examples/tasks/count.sh")
    assert ran.status == 2
    assert "[too-short]" in ran.out


def test_a_failure_shows_its_log_as_text_and_keeps_it(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.sh").write_text('printf "\\033[2J$WORD $(cat "$SPOTWRIGHT_PAYLOAD")\\n"; exit 7')
    Path("payload").write_text('[\n  {"b": 1.50, "a": 2}\n]')
    ran = run_cli(
        *("tasks", "try", "--verbose", "--keep", "kept", "--env", "WORD=hi", "--payload-file", "payload"),
        *("sh", "task.sh"),
    )
    assert ran.status == 1
    assert "exited with status 7" in ran.out
    for stream in (ran.out, ran.err):
        assert '| \\x1b[2Jhi [{"a":2,"b":1.50}]' in stream
        assert "\x1b" not in stream
    assert "hi [" in Path("kept/whole.log").read_text()


@pytest.mark.full
def test_a_task_that_hangs_is_ended(run_cli):
    ran = run_cli("tasks", "try", "--timeout", "1", "--", "sleep", "999")
    assert (ran.status, "[timed-out]" in ran.out) == (1, True)


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_command_leaves_no_process_and_no_file(tmp_path, number):
    pids, temporary = tmp_path / "pids", tmp_path / "tmp"
    temporary.mkdir()
    script = f"trap '' INT TERM; sleep 999 & echo $$ $! > {pids}.new; mv {pids}.new {pids}; wait"
    line = [
        *TRY[:2],
        f"import signal; signal.signal(2, signal.SIG_DFL); {TRY[2]}",
        *TRY[3:],
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(line, env={**os.environ, "TMPDIR": str(temporary)}) as process:
        wait_for(pids.exists)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert list(temporary.iterdir()) == []
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


ENGINE = """#!/bin/sh
echo "$@" >> "$0.calls"
case $1 in
  image) [ "$4" = here ] ;;
  run)
    while [ "$1" != -- ]; do case $1 in --env-file=*) file=${1#*=} ;; esac; shift; done
    shift 2
    cd "${0%/*}/image" && exec env -i PATH="$PATH" $(cat "$file") "$@" ;;
esac
"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    path = tmp_path / "engine"
    path.write_text(ENGINE)
    path.chmod(0o755)
    (tmp_path / "image").mkdir()
    monkeypatch.setenv(ENGINE_VARIABLE, str(path))
    return path


@pytest.mark.full
def test_an_image_runs_through_the_engine_with_its_own_paths(engine, tmp_path):
    (tmp_path / "image/task.sh").write_text(TASK.format(**PARTS | {"save": 'echo "$n $sum" > "$C"'}))
    (tmp_path / "task.sh").write_text("exit 1")
    status, report = tried("--image", "here", "--keep", "kept", "sh", "task.sh", cwd=tmp_path)
    assert (status, report["names"]) == (1, ["torn-checkpoint"])
    assert (tmp_path / "kept/whole/sum").read_text() == "465\n"
    assert re.search(r"^run .*--mount=.* -- here sh task.sh$", Path(f"{engine}.calls").read_text(), re.M)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "no command"),
        (["no-such-program"], "Cannot find"),
        (["python3 task.py"], "unquoted"),
        (["./engine.txt"], "chmod"),
        (["--payload", "{tile: 1}", "true"], "not JSON"),
        (["--payload", "NaN", "true"], "NaN is not JSON"),
        (["--payload", json.dumps("x" * 2**20), "true"], "put the data in a bucket"),
        (["--payload", "1", "--payload-file", "x", "true"], "not both"),
        (["--payload-file", "absent", "true"], "cannot be read"),
        (["--at", "0.5", "true"], "percentage"),
        (["--at", "nan", "true"], "percentage"),
        (["--env", "A B=1", "true"], "not a variable"),
        (["--env", "NOT_SET_HERE", "true"], "not set"),
        (["--compare", "'", "true"], "cannot be read"),
        (["--compare", "absent", "true"], "no program"),
        (["--compare", "false", "true"], "two copies of one output"),
        (["--keep", ".", "true"], "in use"),
        (["--image", "elsewhere"], "pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(run_cli, engine, monkeypatch, arguments, said):
    monkeypatch.chdir(engine.parent)
    Path("engine.txt").touch()
    ran = run_cli("tasks", "try", *arguments)
    assert (ran.status, ran.out) == (2, "")
    assert said in ran.err


def test_a_checkpoint_is_held_against_each_notice():
    saving = Saving(seconds=21, bytes=750)
    assert (saving.fit("aws").fits, saving.fit("aws").upload_bytes_per_second) == (True, 10)
    assert not saving.fit("azure").fits


def test_the_guide_explains_each_finding():
    guide = (ROOT / "docs/guides/trying-tasks.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z][a-z-]+)` \|", guide, re.M)) == sorted(findings.NAMES)
