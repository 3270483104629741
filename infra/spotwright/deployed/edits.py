"""What an update would do to a stack that is deployed, judged by the outputs of its last update."""

from collections.abc import Iterator

from spotwright.clouds import Cloud
from spotwright.config import StackConfig
from spotwright.deployed.outputs import FormerStore, PoolOutputs, StackOutputs
from spotwright.errors import Problem
from spotwright.plan.edits import KIND_FIX, QUEUE_FIX, kind_change


def regions(outputs: StackOutputs[str]) -> dict[Cloud, str]:
    """Of the clouds for which the outputs name one."""
    found = {pool["cloud"]: pool["region"] for pool in outputs.get("pools", {}).values()}
    if "github" in outputs:
        found["aws"] = outputs["github"]["region"]
    return found


def losses(outputs: StackOutputs[str], config: StackConfig, stack: str) -> Iterator[Problem]:
    """Queues that would be deleted, and machines that would end with their pool's kind or their region."""
    kept_regions = config.github.regions if config.github else {}
    for region in sorted(outputs["github"].get("regions", {}) if "github" in outputs else ()):
        if region not in kept_regions:
            message = (
                "is removed, so this update ends its machines, busy or not. "
                "Their jobs fail, and are re-run only as far as `retry_on_reclaim` allows"
            )
            fix = "to empty it first, pin `repos` to the other regions, deploy, and wait for its jobs"
            yield Problem(("github", "regions", region), message, fix)
    for name, old in sorted(outputs.get("pools", {}).items()):
        path, new = ("pools", name), config.pools.get(name)
        if cause := _why_queue_goes(name, old, config):
            message = (
                f"{cause}, so this update deletes its queue and its dead letters, with any tasks in them"
            )
            fetch = f"spotwright tasks fetch {stack} {name} --store {old['store_url']}"
            kept = "" if old["cloud"] == "aws" else ", unless `azure.keep_results` was off"
            yield Problem(path, message, f"{QUEUE_FIX}. Its results stay{kept}: `{fetch}`")
        was_managed = "queue_url" in old or "controller_function" in old
        if new and new.cloud == old["cloud"] and (effect := kind_change(was_managed, new)):
            yield Problem(path, effect, KIND_FIX)


def former_stores(outputs: StackOutputs[str], config: StackConfig) -> list[FormerStore]:
    """Those that earlier updates left behind, and then those that this one leaves."""
    stores = list(outputs.get("former_stores", ()))
    for name, old in sorted(outputs.get("pools", {}).items()):
        if _why_queue_goes(name, old, config):
            left = FormerStore(
                pool=name, cloud=old["cloud"], region=old["region"], store_url=old["store_url"]
            )
            stores = [*(each for each in stores if each != left), left]
    return stores


def _why_queue_goes(name: str, old: PoolOutputs[str], config: StackConfig) -> str | None:
    new = config.pools.get(name)
    if not (old.get("queue_url") and old.get("store_url")):  # A failed update can leave either unknown.
        return None
    if new is None:
        return "is removed or renamed"
    if new.work is None:
        return "no longer has `work`"
    if new.cloud != old["cloud"]:
        return "moves to another cloud"
    if new.cloud == "azure":
        group, wanted = (old.get("resource_group") or "").lower(), config.azure.resource_group
        # Pulumi adds a random ending to the name of the group that the stack makes for itself.
        if not (group == wanted.lower() if wanted else group.startswith("spotwright")):
            return "moves to another resource group"
    return None
