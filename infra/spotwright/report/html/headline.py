"""What a reader with one minute should learn."""

from collections import Counter
from collections.abc import Iterable

from spotwright.output.wording import count, some
from spotwright.report.html.formats import money, number, share
from spotwright.report.model import LaunchFailures, Report

_CAUSES = {
    "quota": "on a quota. Run spotwright doctor.",
    "raced_ourselves": "in a race with our own. Let jobs share machines, or allow more types.",
    "scarcity": "for lack of capacity. Allow more types and zones.",
    "other": "on throttling, configuration or an unknown cause.",
}


def headline(report: Report) -> str:
    total = report.total
    if not report.events:
        return "No events to report"
    if not total.ended:
        work = "No task has ended yet."
    elif total.interruptions:
        attempts, were = count(total.ended, "attempt"), "was" if total.interruptions == 1 else "were"
        work = f"{total.interruptions:,} of {attempts} {were} interrupted."
    else:
        work = f"{count(total.ended, 'attempt')} ended with no interruption."
    if total.spend is None:
        return work
    about = "about " * (total.billed_spend < total.spend)
    cost = f"{'Priced machines' if total.unpriced_hours else 'Machines'} cost {about}{money(total.spend)}"
    if not total.saving or abs(total.saving) < 0.005:
        return f"{work} {cost}."
    direction = "less" if total.saving > 0 else "more"
    return f"{work} {cost}, which is {money(abs(total.saving))} {direction} than on-demand."


def _failed(pools: Iterable[LaunchFailures]) -> Counter[str]:
    return sum((Counter({cause: getattr(pool, cause) for cause in _CAUSES}) for pool in pools), Counter())


def _delays(report: Report) -> list[tuple[str, str]]:
    late = {each.pool: each for each in report.waits if each.delayed or each.unserved_runs}
    said = []
    if jobs := sum(each.delayed for each in late.values()):
        longest = max(each.longest_queue_minutes or 0 for each in late.values())
        were = "was" if jobs == 1 else "were"
        said.append(f"{count(jobs, 'job')} {were} delayed, and the longest wait was {longest:,.0f} minutes.")
    if runs := sum(each.unserved_runs for each in late.values()):
        said.append(f"{count(runs, 'run')} had a job that got no machine.")
    if failed := _failed(each for each in report.launch_failures if each.pool in late):
        said.append(f"The launches that failed did so mostly {_CAUSES[failed.most_common(1)[0][0]]}")
    return [(" ".join(said), "waits")] if said else []


def actions(report: Report) -> list[tuple[str, str]]:
    """Sentences, each with the id of the section that backs it. The most pressing come first."""
    found = []
    if report.damaged:
        found.append(
            (f"Lines or files that could not be read: {report.damaged:,}. Figures may be low.", "damage")
        )
    if missed := sum(each.missed for each in report.deadlines):
        settled = count(missed + sum(each.met for each in report.deadlines), "deadline")
        found.append((f"{missed:,} of {settled} {'was' if missed == 1 else 'were'} missed.", "deadlines"))
    found += _delays(report)
    # One waiting job makes many launches, so where the jobs are known, they are what is counted.
    runners = {each.pool for each in report.waits}
    if failed := _failed(each for each in report.launch_failures if each.pool not in runners):
        cause, most = failed.most_common(1)[0]
        found.append((f"{count(failed.total(), 'launch')} failed, {most:,} {_CAUSES[cause]}", "launches"))
    if runners := {each.pool for each in report.region_advice}:
        found.append((f"Other regions could serve {some(sorted(runners))} better.", "regions"))
    if changes := [each for each in report.advice if each.config]:
        saving = sum(each.monthly_saving or 0 for each in changes)
        effect = f", which would {'save' if saving > 0 else 'cost'} about {money(abs(saving))} a month"
        found.append(
            (
                f"History supports a policy for {count(len(changes), 'workflow')}{effect * bool(saving)}.",
                "advice",
            )
        )
    if paying := [each.machine_type for each in report.reservations if each.pays]:
        found.append((f"A capacity reservation would pay for {', '.join(paying[:5])}.", "overlap"))
    section, rows = ("repos", report.repos) if len(report.repos) > 1 else ("pools", report.pools)
    if len(rows) > 1 and (worst := max(rows, key=lambda each: each.wasted_minutes)).wasted_minutes >= 1:
        part = share(worst.wasted_minutes / max(worst.wasted_minutes, report.total.wasted_minutes))
        lost = f"{worst.name} lost the most to interruptions: {number(worst.wasted_minutes)} minutes"
        found.append((f"{lost}, {part} of all.", section))
    return found
