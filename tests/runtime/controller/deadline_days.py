"""Work with deadlines, and bad days to do it on. The tests and the benchmark share them.

Each due time leaves room for a run on on-demand alone, at the tasks' true lengths, so each can be met.
"""

import math
import threading
from dataclasses import dataclass
from random import Random

from tests.runtime.controller.pool import MINUTE, SPOT, STEP, Crash

HOUR = 3600
SPOT_PRICE = 0.31
SLOTS = 4
REFUSAL_SECONDS = 4 * MINUTE
LATE_SECONDS = 3 * MINUTE
IDLE_SECONDS = 30 * MINUTE
CRASH_CHANCE = 0.01
"""For each of the controller's calls, which ends about one run in seven."""


def spells(dice, up_minutes, down_minutes):
    """Whether there is any, as a function of a time that only grows."""
    up, until = dice.random() < 0.5, 0

    def is_up(seconds):
        nonlocal up, until
        while seconds >= until:
            up = not up
            until += MINUTE * dice.uniform(*(up_minutes if up else down_minutes))
        return up

    return is_up


SPOT_DAYS = {
    "plenty": lambda dice: lambda seconds: True,
    "none": lambda dice: lambda seconds: False,
    "patchy": lambda dice: spells(dice, (20, 150), (10, 120)),
    "minutes": lambda dice: spells(dice, (3, 20), (5, 30)),
}


def disturb(world, dice, zones, reclaimed_per_hour=0.1):
    """Spot comes and goes, on-demand is refused for minutes, and the controller is late or crashes.

    Each of `zones` says whether it has spot. A machine lands in one that has, and lasts while it does.
    """
    start, crashes, zone_of = world.now, Random(dice.random()), {}
    on_demand_is_up = spells(Random(dice.random()), (30, 120), (1, REFUSAL_SECONDS / MINUTE))
    is_punctual = spells(Random(dice.random()), (15, 60), (0, (LATE_SECONDS - MINUTE) / MINUTE))

    def each_step():
        seconds = world.now - start
        world.supply.limit(10**6 if on_demand_is_up(seconds) else 0, "on-demand")
        up = [zone for zone in zones if zone(seconds)]
        world.supply.limit(10**6 if up else 0, "spot")
        for vm in world.alive(SPOT):
            if vm.id not in zone_of:
                zone_of[vm.id] = dice.choice(up or zones)
            taken = zone_of[vm.id] not in up or dice.random() < reclaimed_per_hour * STEP / HOUR
            if taken and not vm.reclaim_at:
                world.notice(vm, deliver=False) if dice.random() < 0.7 else world.reclaim(vm)
        if not is_punctual(seconds):
            world.timer_at = max(world.timer_at, world.now + STEP)

    def crash(action, request):
        if threading.current_thread() is threading.main_thread() and crashes.random() < CRASH_CHANCE:
            raise Crash

    world.each_step, world.before_call = each_step, crash
    each_step()


def _submit(world, dice, count, stated, due_at=None, checkpoints=True):
    reports = dice.random() < 0.5
    for _ in range(count):
        true = stated / 0.9 if dice.random() < 0.7 else stated * dice.uniform(0.8, 1 / 0.9)
        world.submit(true, stated, due_at, checkpoints=checkpoints, reports=reports)


def _due(world, rounds, stated, stretch):
    """A refusal, a late controller and the slowest boot all fit before the first round."""
    start = REFUSAL_SECONDS + LATE_SECONDS + 3 * MINUTE + world.slowest_boot_seconds
    return world.now + start + stretch * rounds * (stated / 0.9 + MINUTE)


def long_task(world, dice):
    stated = HOUR * dice.uniform(2, 5)
    _submit(world, dice, 1, stated, _due(world, 1, stated, dice.uniform(1, 1.8)))


def no_checkpoints(world, dice):
    stated = HOUR * dice.uniform(0.5, 2)
    _submit(world, dice, 2, stated, _due(world, 1, stated, dice.uniform(1, 3.5)), checkpoints=False)


def batch(world, dice):
    """More tasks than slots."""
    stated, count = MINUTE * dice.uniform(20, 50), dice.randint(SLOTS + 1, 4 * SLOTS)
    due_at = _due(world, math.ceil(count / SLOTS), stated, dice.uniform(1, 2))
    _submit(world, dice, count, stated, due_at, checkpoints=dice.random() < 0.5)


def two_batches(world, dice):
    """The one that is due later is ahead in the queue."""
    stated = MINUTE * dice.uniform(30, 60)
    for count, rounds in ((2 * SLOTS, 3), (SLOTS, 1)):
        _submit(world, dice, count, stated, _due(world, rounds, stated, dice.uniform(1, 1.5)))


def backlog(world, dice):
    """Hours of short tasks with no deadline are ahead in the queue, and hold every slot."""
    short, stated = 8 * MINUTE, HOUR * dice.uniform(0.5, 1.5)
    for _ in range(25 * SLOTS):
        world.submit(dice.uniform(short / 4, short))
    world.run(20)
    due_at = _due(world, 1, stated, dice.uniform(1, 1.6)) + short
    _submit(world, dice, 2, stated, due_at, checkpoints=dice.random() < 0.5)


def full_pool(world, dice):
    """Long tasks that checkpoint hold every slot when an urgent one comes."""
    _submit(world, dice, SLOTS, 3 * HOUR, _due(world, 2, 3 * HOUR, 1))
    world.run(30)
    _submit(world, dice, 1, HOUR, _due(world, 1, HOUR, dice.uniform(1, 1.3)), checkpoints=dice.random() < 0.5)


def busy_base(world, dice):
    """A long task with no deadline holds the on-demand base."""
    world.configure(base_slots=1)
    world.run(20)
    world.submit(4 * HOUR)
    world.run(5)
    _submit(world, dice, 1, 3 * HOUR, _due(world, 1, 3 * HOUR, dice.uniform(1, 1.5)))


def gives_way(world, dice):
    """Long tasks that checkpoint and have no deadline hold every slot."""
    world.configure(checkpoint_seconds=10 * MINUTE)
    for _ in range(SLOTS):
        world.submit(3 * HOUR, checkpoints=True)
    world.run(45)
    _submit(world, dice, 2, HOUR, _due(world, 1, HOUR, dice.uniform(1, 1.5)), checkpoints=dice.random() < 0.5)


def mixed(world, dice):
    """Tasks of every kind, in any order. Each is due after those ahead of it on one of the slots."""
    tasks = []
    for _ in range(SLOTS):
        ahead = 0
        for stated in (MINUTE * dice.uniform(10, 90) for _ in range(dice.randint(1, 3))):
            ahead += stated + MINUTE
            tasks.append((stated, _due(world, 1, ahead, dice.uniform(1.2, 2))))
    for stated, due_at in dice.sample(tasks, len(tasks)):
        _submit(world, dice, 1, stated, due_at, checkpoints=dice.random() < 0.6)


_WORK = (long_task, no_checkpoints, batch, two_batches, mixed, backlog, full_pool, gives_way, busy_base)
WORK = {each.__name__: each for each in _WORK}


@dataclass
class Outcome:
    faults: list
    cost: float
    """Over what the same work costs on on-demand machines that boot once and never idle."""
    deadlines: int
    moves: int


def day(cloud, work, spot, seed, **settings):
    dice = Random(f"{work} {spot} {seed}")
    period = dice.choice((600, 1800, None))
    world = cloud(seed, **{"max_slots": SLOTS, "checkpoint_seconds": period, **settings})
    world.boot_seconds = dice.choice((90, 240, 600))
    disturb(world, Random(dice.random()), [SPOT_DAYS[spot](Random(dice.random()))])
    WORK[work](world, dice)
    return world


def finish(world):
    """Runs until the work is done and the pool should be back at its base. It judges by the truth alone."""
    work = list(world.work.values())
    world.until(lambda: all(each.finished_at for each in work), 48 * 60)
    world.run(30)
    faults = [
        f"{each.id} was {(each.finished_at - each.due_at) / MINUTE:.1f} minutes late"
        for each in work
        if each.due_at and each.finished_at > each.due_at
    ]
    faults += [
        f"{each.id} cannot checkpoint and was moved" for each in work if each.moves and not each.checkpoints
    ]
    if world.killed_tasks:
        faults.append(f"the controller ended machines under {world.killed_tasks} tasks")
    base, least = world.settings.base_slots, world.settings.min_slots
    kept = max(base, least)
    if world.slots() > (kept and kept + world.largest - 1):
        faults.append(f"{world.slots()} slots still bill")
    faults += [
        f"{name} idled for {worker.longest_idle / MINUTE:.0f} minutes"
        for name, worker in world.workers.items()
        if worker.longest_idle > IDLE_SECONDS and not least and (worker.vm.source == SPOT or not base)
    ]
    faults += [f"{key} outlived its task" for key in world.objects if key.startswith("deadlines/")]
    bill = sum(
        vm.slots * ((vm.ended_at or world.now) - vm.launched_at) * (SPOT_PRICE if vm.source == SPOT else 1)
        for vm in world.vms
    )
    ideal = sum(each.seconds for each in work) + min(len(work), SLOTS) * world.boot_seconds
    return Outcome(
        faults, bill / ideal, sum(bool(each.due_at) for each in work), sum(each.moves for each in work)
    )
