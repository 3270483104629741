"""A pool on Azure: its plan's sets in the sandbox's Resource Manager, and a job that starts late."""

import base64
import functools
import threading
from collections import Counter
from math import inf
from types import MappingProxyType
from unittest import mock

from spotwright.config import PoolSpec
from spotwright.plan import azure
from spotwright.plan.pools import plan_pool
from spotwright_runtime.cloud import parallel
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.controller.azure_capacity import AzureCapacity
from spotwright_runtime.controller.loop import run_pool
from spotwright_runtime.controller.settings import ControllerSettings, ScaleSet
from spotwright_sandbox.resource_manager.api import ResourceManager
from spotwright_sandbox.resource_manager.replies import Refused
from spotwright_sandbox.resource_manager.state import Behaviour
from tests.runtime.controller.fake_aws import Bucket
from tests.runtime.controller.pool import ON_DEMAND, SPOT, STEP, Pool, Vm

SETS = "/subscriptions/0/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets"
CALL_SECONDS = {"compute:GET": 0.3, "compute:PATCH": 1, "compute:POST": 1, "blob:list": 0.15}
"""Assumed. Other calls to storage take 30 ms."""
OUTAGE_SECONDS = 30


@functools.cache
def planned_sets(sizes, purchase, least, most, base):
    spec = {
        "cloud": "azure",
        "machines": list(sizes),
        "size": {"min": least, "max": most, "on_demand_base": base},
        "purchase": purchase,
        "work": {"image": "example/worker:1", "command": ["work"]},
    }
    return azure.scale_sets(plan_pool("p", PoolSpec.model_validate(spec), "eastus2"))


def body(planned, version):
    profile = {
        "priority": "Spot" if planned.spot else "Regular",
        "evictionPolicy": "Delete" if planned.spot else None,
        "osProfile": {"customData": base64.b64encode(str(version).encode()).decode()},
    }
    mix = {"baseRegularPriorityCount": planned.regular_base, "regularPriorityPercentageAboveBase": 0}
    return {
        "location": "eastus2",
        "zones": ["1", "2", "3"],
        "sku": {"name": "Mix" if planned.mix_group else planned.sizes[0]},
        "skuProfile": {"vmSizes": [{"name": size} for size in planned.sizes]} if planned.mix_group else None,
        "priorityMixPolicy": mix if planned.spot else None,
        "virtualMachineProfile": profile,
    }


class Container(Bucket):
    def _call(self, action, key, allowed):
        assert key.startswith(allowed)
        listing = action == "s3:ListBucket"
        self._world.call_storage("blob:list" if listing else "blob:object", {} if listing else {"Key": key})


class AzureWorld(Pool):
    """One mix of sizes. A host's boot counts from the request for its machine, as in `World`."""

    STORE, QUEUE, DEPTH, LISTING = "blob", "queue", "queue:metadata", "blob:list"
    SERVICES = ("compute:GET", "compute:PATCH", QUEUE, STORE)
    CHANGES = ("compute:PATCH", "compute:POST")
    UNEVEN = MappingProxyType({})
    recovery_seconds = 360
    noticing_seconds = 61 + 25
    refills = False
    sizes = ("Standard_D2s_v5", "Standard_D2as_v5")
    start_up_seconds = (5, 10, 20, 30)
    """Assumed: how long after the minute the job's code begins."""

    def __init__(self, seed=0, waiting=0, behaviour=None, **settings):
        self.settings, self._latest, self._hosts = None, 0, {}
        super().__init__(seed, waiting)
        self.azure = ResourceManager(self._clock, behaviour=behaviour or Behaviour(), seed=seed)
        self.supply = self.azure.supply
        self.settings = ControllerSettings("p", "spot-with-fallback", "", "", 0, 10)
        self.configure(
            **{"slots_by_type": dict.fromkeys(self.sizes, 1), "queue_url": "https://queue", **settings}
        )

    @property
    def version(self):
        return self._version

    @version.setter
    def version(self, number):
        self._version = number
        if self.settings:
            self.configure()

    @property
    def target(self):
        """Every machine that a set's capacity counts, failed ones too."""
        staying = (each for each in self.azure.machines() if each.deleting_at == inf)
        return Counter(SPOT if each.market == "spot" else ON_DEMAND for each in staying)

    def configure(self, **changes):
        """As `pulumi up` does, which leaves the capacity of a set that exists."""
        super().configure(**changes)
        new = self.settings
        sets = planned_sets(self.sizes, new.purchase, new.min_slots, new.max_slots, new.base_slots)
        for planned in sets:
            set_id, declared = f"{SETS}/{planned.key}", body(planned, self.version)
            if set_id.lower() not in self.azure.sets:
                declared["sku"]["capacity"] = planned.capacity
            self.azure.put_set(set_id, declared)
        super().configure(scale_sets=tuple(ScaleSet(f"{SETS}/{s.key}", str(self.version)) for s in sets))
        self._follow_machines()

    def slow_down(self):
        self.azure.behaviour = Behaviour(delete_seconds=90, list_lag_seconds=20, deleting_counts=True)

    @staticmethod
    def refuse(code):
        raise Refused(429, "TooManyRequests", code, {"retry-after": "20"})

    def control(self):
        def run():
            return run_pool(
                Container(self),
                lambda settings, memory: AzureCapacity(
                    settings, memory, self._send, clock=self._clock, sleep=self._sleep
                ),
                self._depth,
                clock=self._clock,
                sleep=self._sleep,
            )

        # In turn, so that a seed gives one history.
        with mock.patch.object(parallel, "each", lambda call, items: [call(item) for item in items]):
            return self._controlled(run)

    def notice(self, vm, deliver=True):
        """Only the host hears of it."""
        self.azure.evict(vm.id)
        self._follow_machines()

    def reclaim(self, vm):
        if not vm.reclaim_at:
            self.azure.evict(vm.id, notice_seconds=0)
        super().reclaim(vm)

    def lose_spot(self, notice=True):
        self.supply.limit(0, "spot")
        self._follow_machines()
        for vm in self.alive(SPOT):
            self.notice(vm) if notice else self.reclaim(vm)

    def step(self):
        self.now += STEP
        self._follow_machines()
        for vm in self.alive():
            self._live(vm)
        self.each_step()

    def call_storage(self, action, request):
        try:
            self._take_time(action, request)
        except Refused as refusal:
            raise CloudError(str(refusal), status=503) from None

    def _clock(self):
        self._latest = max(self._latest, self.now + self.waited)
        return self._latest

    def _sleep(self, seconds):
        self.wait(seconds, side_by_side=False)

    def _start_up_seconds(self):
        return self.random.choice(self.start_up_seconds)

    def _controlled(self, run):
        try:
            return super()._controlled(run)
        except CloudError as error:
            if error.status != 429:
                raise
            return None

    def _take_time(self, action, request):
        self.calls.append(action)
        side_by_side = threading.current_thread() is not threading.main_thread()
        down = self.outages & {action, action.partition(":")[0]}
        self.wait(
            OUTAGE_SECONDS if down and action != self.DEPTH else CALL_SECONDS.get(action, 0.03), side_by_side
        )
        if down:
            raise CloudError(f"{action} timed out")
        self.before_call(action, request)

    def _depth(self, url):
        self.call_storage(self.DEPTH, {})
        return sum(self.depth())

    def _send(self, request):
        try:
            self._take_time(f"compute:{request.method}", {})
        except Refused as refusal:
            return refusal.response
        response = self.azure.send(request)
        if request.method != "GET":
            self._follow_machines()
        return response

    def _follow_machines(self):
        """Gives a host to each machine that Azure allocated, and ends it with the machine."""
        for machine in self.azure.machines():
            if machine.allocated and machine.name not in self._hosts:
                source, version = SPOT if machine.market == "spot" else ON_DEMAND, int(machine.custom_data)
                vm = Vm(machine.name, source, machine.size, 1, machine.zone, version, machine.created_at)
                self._hosts[machine.name] = vm
                self.vms.append(vm)
        for vm in self.alive():
            machine = self.azure.history[vm.id]
            vm.reclaim_at = machine.evict_at if machine.evict_at < inf else None
            if machine.ended_by == "eviction":
                super().reclaim(vm)
            elif machine.ended_by:
                self.terminate(vm)


class GpuWorld(AzureWorld):
    """Sizes that cannot mix, so each has a spot set and a regular one."""

    sizes = ("Standard_NC4as_T4_v3", "Standard_NC8as_T4_v3", "Standard_NV36ads_A10_v5")
