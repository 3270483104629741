"""Spot costs 0.25 an hour here, and on-demand 1."""

import csv
import io
import random
from dataclasses import replace

import pytest
from pytest import approx

from spotwright_runtime.protocol.events import Event
from spotwright_runtime.protocol.health import TAKEN_OVER
from tests.support.histories import GPU, HOUR, T0, jobs, machine

PRICE = ("--price", "1/0.25")


def host(name, start, end, market="spot", **fields):
    return machine(name, start * HOUR, (end - start) * HOUR, market, **fields)


def attempt(name, start, end, outcome, due=18, task="t", wasted=0, **more):
    """Times are in hours. With no outcome, it still runs."""
    fields = {**GPU, "host": name, "task": task, "due_at": due and T0 + due * HOUR}
    kind = "release" if outcome in ("interrupted", "moved") else "finish"
    ran = {"outcome": outcome, "seconds": (end - start) * HOUR, "wasted_seconds": wasted * HOUR}
    ending = Event(kind, T0 + end * HOUR, **ran, **fields, **more)
    return [Event("start", T0 + start * HOUR, **fields), *([ending] if outcome else [])]


# Twelve hours of work on spot, on-demand and spot again, with three boots and half an hour lost.
JOURNEY = [
    *host("a", 0, 4.75, outcome="reclaimed"),
    *attempt("a", 0.25, 4.75, "interrupted", wasted=0.5),
    *host("b", 6, 8.5, "on-demand"),
    *attempt("b", 6.25, 8.25, "moved"),
    *host("c", 8, 14.25),
    *attempt("c", 8.25, 14.25, "done"),
]


def test_boots_idle_time_and_lost_work_count_against_the_saving(report_of):
    report = report_of(JOURNEY, *PRICE)
    [row] = report["deadlines"]
    assert (row["met"], row["missed"], row["moves"], row["work_hours"]) == (1, 0, 1, 12)
    assert (row["on_demand_cost"], row["spend"], row["saving"]) == (12, 5.25, 6.75)
    assert report["total"]["interruptions"] == 1
    assert any("lowest on-demand price" in note for note in report["notes"])
    assert report_of(random.Random(1).sample(JOURNEY, len(JOURNEY)), *PRICE)["deadlines"] == [row]
    assert report_of([*JOURNEY, *host("idle", 0, 2, "on-demand")], *PRICE)["deadlines"][0]["saving"] == 4.75


def test_a_task_that_stays_on_on_demand_saves_less_than_nothing(report_of):
    [row] = report_of([*host("a", 0, 3, "on-demand"), *attempt("a", 0.5, 2.5, "done")], *PRICE)["deadlines"]
    assert row["saving"] == -1


def test_tasks_with_no_deadline_bear_their_own_share(report_of):
    events = [
        *host("a", 0, 4, slots=2),
        *attempt("a", 0, 3, "done"),
        *attempt("a", 0, 1, "done", due=None, task="u"),
        *host("b", 0, 4, "on-demand", slots=2),
        *attempt("b", 0, 4, "done", due=None, task="v"),
    ]
    [row] = report_of(events, *PRICE)["deadlines"]
    assert (row["met"], row["spend"], row["on_demand_cost"]) == (1, 0.75, 1.5)


def test_a_dear_type_on_spot_does_not_raise_the_baseline(report_of):
    events = [replace(e, machine_type="g6.8xlarge") if e.host == "c" else e for e in JOURNEY]
    assert report_of(events, *PRICE, "--price", "g6.8xlarge=4/0.25")["deadlines"][0]["on_demand_cost"] == 12


def test_a_machine_with_no_price_leaves_the_saving_unknown(report_of):
    [row] = report_of([*JOURNEY, *host("odd", 0, 1, machine_type="zz9.plural")])["deadlines"]
    assert (row["met"], row["spend"], row["saving"]) == (1, None, None)


@pytest.mark.parametrize(
    ("events", "counts"),
    [
        (attempt("a", 0, 5, "done", due=5), (1, 0, 0)),
        (attempt("a", 0, 6, "done", due=5), (0, 1, 0)),
        (attempt("a", 0, 1, "dead"), (0, 1, 0)),
        (attempt("a", 0, 1, "interrupted"), (0, 0, 1)),
        (attempt("a", 0, 1, "interrupted", due=5), (0, 1, 0)),
        (attempt("a", 0, 6, "cancelled", due=5), (0, 1, 0)),
        (attempt("a", 0, 1, "cancelled", due=5), None),
        ([*attempt("a", 0, 3, "cancelled", detail=TAKEN_OVER), *attempt("b", 1, 2, "failed")], (0, 0, 1)),
        ([*attempt("a", 0, 6, "lost", due=5), *attempt("b", 1, 2, "done", due=5)], (1, 0, 0)),
        ([*attempt("a", 0, 1, "done", due=2), *attempt("a", 3, 4, "done", due=5)], (2, 0, 0)),
        ([Event("deadline", T0, "gpu", task="t", outcome="at-risk", due_at=T0 + HOUR)], (0, 1, 0)),
    ],
)
def test_each_task_has_one_verdict(report_of, events, counts):
    rows = report_of([*events, *host("a", 0, 10)])["deadlines"]
    assert [(row["met"], row["missed"], row["unfinished"]) for row in rows] == ([counts] if counts else [])


def test_a_running_task_has_its_work_counted_beside_its_machine(report_of):
    events = [host("a", 0, 0)[0], *attempt("a", 1, 1, None), Event("checkpoint", T0 + 5 * HOUR, "gpu")]
    [row] = report_of(events, *PRICE)["deadlines"]
    assert (row["unfinished"], row["work_hours"], row["saving"]) == (1, 4, 2.75)


def test_since_cuts_the_work_and_the_spend_alike(report_of):
    events = [*JOURNEY, *attempt("a", 1, 2, "done", due=1.5, task="earlier")]
    [row] = report_of(events, *PRICE, "--since", "2026-05-29T10:15")["deadlines"]
    assert (row["met"], row["missed"], row["moves"], row["work_hours"]) == (1, 0, 0, 4)
    assert row["spend"] == approx(1)


def test_every_format_shows_a_miss(run_cli, events_file):
    late = events_file([replace(e, due_at=e.due_at and T0 + 14 * HOUR) for e in JOURNEY])
    text, page, table = (run_cli("report", late, *PRICE, "--format", f).out for f in ("text", "html", "csv"))
    row = text.partition("Deadlines\n")[2].splitlines()[1]
    assert row.split() == ["gpu", "0", "1", "0", "1", "15", "12.00", "$5.25", "$12.00", "$6.75"]
    assert "1 of 1 deadline was missed" in page and "<td>$6.75</td>" in page.partition('id="deadlines"')[2]
    [row] = (each for each in csv.DictReader(io.StringIO(table)) if each["section"] == "deadlines")
    assert (row["name"], row["missed"], row["saving"]) == ("gpu", "1", "6.75")


@pytest.mark.parametrize("form", ["text", "html", "csv"])
def test_a_history_with_neither_deadlines_nor_regions_shows_neither(run_cli, events_file, form):
    shown = run_cli("report", events_file(jobs(30, reclaimed=3)), "--format", form).out.lower()
    assert (
        "acme/app" in shown
        and "deadline" not in shown
        and "by region" not in shown
        and "\nregion" not in shown
    )
