"""Lines up the tasks that have deadlines on the pool's slots, and asks the rule about each line."""

from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Optional

from spotwright_runtime.controller.deadlines import Progress, Wanted, wanted
from spotwright_runtime.controller.model import SourceName
from spotwright_runtime.controller.task_states import TaskStatus
from spotwright_runtime.protocol.schedule import Why
from spotwright_runtime.protocol.slack import Work, lay_out


@dataclass(frozen=True)
class Terms:
    now: float
    changeover: float
    look: float
    reserve: float
    """Seconds before each due time that are never planned on."""

    def ask(self, task: TaskStatus, work: float, spared: float = 0, on_demand: bool = False) -> Wanted:
        """`work` is the task's own and that ahead of it. `spared` is added to the time that it has."""
        seconds = task.deadline.due_at - self.now - self.reserve + spared
        return wanted(Progress(seconds, work, self.changeover, self.look, on_demand))


@dataclass
class SlotPlan:
    """The tasks that one slot is to run, in order. The first runs or is next, and decides for them all."""

    terms: Terms
    tasks: list[TaskStatus]
    closed: bool = False
    """Its slot is not the pool's to keep: the host drains, or the pool is above its `max`."""
    market: Optional[SourceName] = None
    """Where it holds a slot, or must have one now."""
    seeks_spot: bool = False
    """As well as the on-demand slot that it has or awaits."""
    paid: bool = False
    """Its on-demand slot is one that the pool keeps even when idle."""
    hands_back: bool = False
    risks_spot: bool = False
    """It takes spot that it cannot afford, because on-demand does not come."""
    booted: float = 0
    """How much of a changeover is behind it."""
    why: Why = "running"
    works: list[float] = field(init=False)

    def __post_init__(self) -> None:
        self.works = list(accumulate(task.work for task in self.tasks))

    @property
    def head(self) -> TaskStatus:
        return self.tasks[0]

    @property
    def start_by(self) -> float:
        return self.head.deadline.due_at - self.head.work

    def wants(self, spared: float = 0, exposure: Optional[float] = None, on_demand: bool = False) -> Wanted:
        """Spot only if every task can afford it, and on-demand if any cannot wait."""
        spared -= self.head.exposure if exposure is None else exposure
        answers = [self.terms.ask(task, work, spared) for task, work in zip(self.tasks, self.works)]
        worth = not on_demand or self.terms.ask(self.tasks[-1], self.works[-1], spared, True).spot
        return Wanted(worth and all(a.spot for a in answers), any(a.on_demand for a in answers))

    @property
    def runs_on_demand(self) -> bool:
        return _on_demand(self.head)

    @property
    def followers_exposure(self) -> float:
        return max((task.exposure for task in self.tasks[1:]), default=0)

    def has_margin(self) -> bool:
        """Whether an on-demand machine that was launched now would leave the margin whole."""
        return self.wants(self.terms.changeover + self.terms.reserve, exposure=0).spot

    def next_may_take_spot(self) -> bool:
        return self.wants(self.terms.changeover, self.followers_exposure).spot

    @property
    def needs_ready_slot(self) -> bool:
        """A new machine would come too late for its first task, so any slot that is there is better."""
        return self.head.deadline.due_at - self.terms.now < self.head.left + self.terms.changeover

    def is_urgent(self) -> bool:
        if self.head.checkpoints:
            return self.wants().on_demand
        # It never returns to spot, so slack is saved only for those behind it.
        behind = len(self.tasks) > 1 and self.wants(exposure=0).on_demand
        return behind or not self.wants(-self.terms.look).spot

    def is_near(self) -> bool:
        """It would be urgent with twice the work, so giving up a machine would only cost a changeover."""
        asked = (self.terms.ask(t, 2 * work, -self.head.exposure) for t, work in zip(self.tasks, self.works))
        return any(answer.on_demand for answer in asked)


def line_up(tasks: list[TaskStatus], terms: Terms, slots: int, base: int) -> list[SlotPlan]:
    """A task that runs stays first in its plan, unless it must give way and can afford to."""
    plans = _plans(tasks, terms, slots, base)
    asked = _in_the_way(plans, terms)
    if not asked:
        return plans
    trial = _plans(_leaving(tasks, asked), terms, slots, base)
    able = {task.id for task, work in _followers(trial) if task.id in asked and terms.ask(task, work).spot}
    if able == asked:
        return trial
    return _plans(_leaving(tasks, able), terms, slots, base) if able else plans


def _leaving(tasks: list[TaskStatus], ids: set[str]) -> list[TaskStatus]:
    return [replace(task, host=None, leaves=task.host) if task.id in ids else task for task in tasks]


def _followers(plans: list[SlotPlan]) -> list[tuple[TaskStatus, float]]:
    return [pair for plan in plans for pair in zip(plan.tasks[1:], plan.works[1:])]


def _in_the_way(plans: list[SlotPlan], terms: Terms) -> set[str]:
    """Those on on-demand slots that spot has replaced, and those due later than a task that they hold up."""
    movable = [plan for plan in plans if plan.head.host and plan.head.movable]
    asked = {plan.head.id for plan in movable if plan.closed and plan.runs_on_demand}
    held_up = sorted(
        task.deadline.due_at
        for task, work in _followers(plans)
        if not terms.ask(task, work, terms.changeover).spot and task.deadline.due_at - terms.now > task.left
    )
    latest = sorted((plan.head for plan in movable if not plan.closed), key=lambda t: -t.deadline.due_at)
    return asked | {task.id for task, due_at in zip(latest, held_up) if task.deadline.due_at > due_at}


def _on_demand(task: TaskStatus) -> bool:
    return task.host is not None and task.host.source == "on-demand"


def _plans(tasks: list[TaskStatus], terms: Terms, slots: int, base: int) -> list[SlotPlan]:
    staying = [task for task in tasks if task.host and not task.host.leaving]
    closed = [task for task in tasks if task.host and task.host.leaving]
    if len(staying) > slots:
        replaceable = [t for t in staying if _on_demand(t) and terms.ask(t, t.work, -t.exposure).spot]
        above_base = max(sum(map(_on_demand, staying)) - base, 0)
        first = {task.id for task in sorted(replaceable, key=lambda t: not t.movable)[:above_base]}
        staying.sort(key=lambda task: (task.id in first, not _on_demand(task)))
        staying, closed = staying[:slots], closed + staying[slots:]
    waiting = [task for task in tasks if not task.host]
    lines = [[task] for task in staying] + [[] for _ in range(min(slots - len(staying), len(waiting)))]
    if waiting and not slots:
        return [SlotPlan(terms, line, True) for line in (*([task] for task in closed), waiting)]
    if waiting:
        free_at = [terms.now + sum(task.work for task in line) for line in lines]
        places = lay_out([Work(task.deadline.due_at, task.work) for task in waiting], free_at)
        for place, task in sorted(zip(places, waiting), key=lambda pair: pair[0]):
            lines[place.slot].append(task)
    return [SlotPlan(terms, line) for line in lines if line] + [
        SlotPlan(terms, [task], True) for task in closed
    ]
