"""The comment names every edit, leads with what follows from it, and shows no secret."""

import json

import pytest
from markdown_it import MarkdownIt

from spotwright.errors import dotted
from spotwright.review.comment import comment, prose
from spotwright.review.compare import Review
from tests.core.review.leaves import (
    APP_SECRETS,
    AZURE,
    CPUS,
    POOL,
    REFUSED,
    leaves,
    ssh_key,
    stacks_that_differ_in,
    values_for,
)

LEAVES = dict(leaves())
HIDDEN = ("user_data", "env", "private_key", "webhook_secret")
CI = {
    "runners": {"gpu": {"machines": ["g4dn.2xlarge"]}},
    "repos": {"acme/*": {}},
    "github": {"app_id": 1},
}
FIXED = POOL | {"work": None}
SERVICE = FIXED | {"purchase": "on-demand", "service": {"image": "tools"}}
DASK = FIXED | {"dask": {"image": "tools", "scheduler": {"machines": CPUS}}}


def said(*stacks):
    return comment(Review("0" * 40, list(stacks)))


def pool(spec, **keys):
    return {"pools": {"p": spec | keys}}


@pytest.mark.parametrize("path", LEAVES, ids=dotted)
def test_the_comment_names_a_change_of_each_leaf(review, path):
    (old, was), (new, value) = stacks_that_differ_in(path, LEAVES[path])
    stack = review(old, new)
    text = said(stack)
    if path in REFUSED:
        assert stack.status == "broken" and f"`{dotted(path[:3])}" in text
        return
    assert stack.status == "changed", stack.problems
    [line] = edit_lines(stack, path)
    if path[-1] in HIDDEN:
        assert "is changed" in line and "hunter" not in text + repr(stack)
    else:
        assert line.endswith(f" from {shown(was)} to {shown(value)}")


def edit_lines(stack, path):
    return [line for line in said(stack).partition("**Edits**")[2].split("\n") if f"`{dotted(path)}" in line]


def shown(value):
    if isinstance(value, dict):
        [value] = value.values()
    return "unset" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


@pytest.mark.parametrize(
    ("key", "value", "default"),
    [("disk_gib", 90, None), ("allocation", "diversified", "capacity-optimized"), ("zones", "best", None)],
)
def test_the_comment_names_a_leaf_that_is_removed(review, key, value, default):
    [line] = edit_lines(review(pool(POOL, **{key: value}), pool(POOL)), ("pools", "p", key))
    assert line.endswith(f" from {shown(value)} to {shown(default)}")


def test_a_new_leaf_with_no_way_to_change_it_fails():
    with pytest.raises(AssertionError, match=r"Give pools\.p\.colour two values"):
        values_for(("pools", "p", "colour"), str)


def test_writing_a_default_out_is_no_change(review):
    defaults = {"purchase": "Spot_With_Fallback", "role": "batch", "work": {"command": "run", "max_lost": 10}}
    written = {
        "network": {"private": False},
        "repos": {"acme/*": {"max_runners": 10, "forks": False, "purchase": {"gpu": "on-demand"}}},
        "github": {"app_id": 1, "name": "CI", "lifetime_minutes": 390},
    }
    stack = review(CI | pool(POOL), CI | pool(POOL, **defaults) | written)
    assert (stack.status, stack.edits) == ("unchanged", [])
    assert "No change" in said(stack)


def test_a_default_that_overrides_a_wider_entry_is_an_edit(review):
    wide = {"acme/*": {"max_runners": 2}}
    before, after = (CI | {"repos": wide | {"acme/a": own}} for own in ({}, {"max_runners": 10}))
    assert "`repos.acme/a.max_runners` from unset to `10`" in said(review(before, after))


def test_a_new_entry_lists_only_what_it_sets(review):
    stack = review(CI, CI | {"repos": {"acme/*": {}, "b/c": {}, "d/e": {"minutes": 3}}})
    assert [edit.key for edit in stack.edits] == ["repos.b/c", "repos.d/e", "repos.d/e.minutes"]


def test_a_waiver_that_only_moves_is_not_edited(review):
    first, second = ({"rule": "too-few-zones", "target": name, "reason": "x"} for name in "ab")
    edits = review({"waivers": [second]}, {"waivers": [first, second]}).edits
    assert {edit.path[:2] for edit in edits} == {("waivers", 0)}
    assert "is reordered" in said(review({"waivers": [first, second]}, {"waivers": [second, first]}))


def test_keys_that_are_not_ours_are_named_without_their_values(review):
    def keys(n):
        beside = {"environment": [f"hunter{n}"], "encryptionsalt": "same"}
        return {"aws:secretKey": f"hunter{n}", "db:password": {"secure": f"hunter{n}"}, "beside": beside}

    stack = review(keys(1), keys(2))
    assert [edit.key for edit in stack.edits] == ["aws:secretKey", "db:password", "environment"]
    assert "hunter" not in said(stack) + repr(stack)


def test_secrets_stay_hidden_when_what_holds_them_comes_or_goes(review):
    secretive = CI | pool(POOL, user_data="#!/bin/sh\nhunter", access={"env": {"TOKEN": "hunter"}})
    secretive["github"] = {"app_id": 1} | APP_SECRETS
    for stack in (review({}, secretive), review(secretive, {})):
        hidden = [edit.path[-1] for edit in stack.edits if edit.hidden]
        assert hidden == ["user_data", "TOKEN", "private_key", "webhook_secret"]
        assert "hunter" not in repr(stack) and "v1:" not in repr(stack)


@pytest.mark.parametrize(
    ("spec", "edit", "rolled", "later"),
    [
        (POOL, {"work": {"command": "other"}}, ["p"], []),
        (POOL, {"image": "ami-00000001"}, ["p"], []),
        (POOL, {"disk_gib": 90}, ["p"], []),
        (POOL, {"user_data": "#!/bin/sh\n"}, ["p"], []),
        (POOL, {"access": {"env": {"A": "b"}}}, ["p"], []),
        (POOL, {"work": {"command": "run", "minutes": 5, "keep_days": 3}}, [], []),
        (POOL, {"machines": CPUS[:1], "size": 9, "access": {"read": "s3://inputs"}}, [], []),
        (FIXED, {"disk_gib": 90}, [], ["p"]),
        (POOL | AZURE, {"work": {"command": "other"}}, ["p"], []),
        (SERVICE, {"machines": CPUS[:1]}, ["p"], []),
        (SERVICE | {"purchase": "spot"}, {"service": {"image": "other"}}, [], ["p"]),
        (DASK, {"access": {"env": {"A": "b"}}}, ["p", "p.dask.scheduler"], []),
        (DASK, {"disk_gib": 90}, ["p"], []),
    ],
)
def test_edits_that_roll_machines(review, spec, edit, rolled, later):
    stack = review(pool(spec), pool(spec, **edit))
    found = [(each.target.removeprefix("pools."), each.replaces_running) for each in stack.rollouts]
    assert found == [*((name, True) for name in rolled), *((name, False) for name in later)]
    assert ("**Rolls machines**" in said(stack), stack.status) == (bool(rolled), "changed")


@pytest.mark.parametrize(
    ("edit", "targets"),
    [
        ({"github": {"app_id": 1, "name": "gpu"}}, ["github.name"]),
        ({"github": None}, ["github"]),
        ({"runners": {"cuda": CI["runners"]["gpu"]}}, ["runners.gpu"]),
        ({"runners": {"GPU": CI["runners"]["gpu"]}}, []),
        ({"runners": CI["runners"] | {"cpu": {"machines": CPUS}}}, ["repos.acme/*"]),
        ({"repos": {"acme/app": {}}}, ["repos.acme/*"]),
        ({"repos": {"*": {}}}, []),
    ],
)
def test_labels_that_stop_matching(review, edit, targets):
    stack = review(CI, CI | edit)
    assert [each.target for each in stack.broken_labels] == targets
    assert ("**Labels that stop matching**" in said(stack)) == bool(targets)


@pytest.mark.parametrize(
    ("edit", "who"),
    [
        ({"repos": {"acme/*": {"forks": True}}}, ["a fork of any repository that falls under `acme/*`"]),
        ({"repos": {"acme/*": {}, "b/c": {}}}, ["push a workflow to `b/c`"]),
        ({"repos": {"acme/*": {}, "acme/app": {}}}, []),
        ({"github": {"app_id": 2}}, ["the App `2`"]),
    ],
)
def test_who_may_now_run_code(review, edit, who):
    stack = review(CI, CI | edit)
    assert len(stack.new_code_sources) == len(who) and all(each in said(stack) for each in who)


@pytest.mark.parametrize(
    ("before", "after", "widened"),
    [
        ({"read": "s3://data/a"}, {"read": "s3://data"}, ["read"]),
        ({"read": "s3://data/a"}, {"read": "s3://data/ab"}, ["read"]),
        ({"read": "s3://data"}, {"read": "s3://data/a"}, []),
        ({"read": "s3://data"}, {"write": "s3://data"}, ["write"]),
        ({"write": "s3://data"}, {"read": "s3://data"}, []),
        ({}, {"policy_arns": "arn:aws:iam::aws:policy/Any", "env": {"A": "b"}}, ["policy_arns"]),
    ],
)
def test_wider_access(review, before, after, widened):
    stack = review(pool(POOL, access=before), pool(POOL, access=after))
    assert [each.target for each in stack.wider_access] == [f"pools.p.access.{key}" for key in widened]


def test_wider_access_to_the_machines(review):
    pools = {"pools": {"p": POOL, "blue": POOL | AZURE}}
    stack = review(pools | {"network": {"private": True}}, pools | {"azure": {"ssh_public_key": ssh_key(1)}})
    assert [each.target for each in stack.wider_access] == ["network", "azure.ssh_public_key"]


def test_scratch_and_disk_speed_count_in_the_most_cost(review):
    disks = {"access": {"scratch_gib": 800}, "disk_throughput_mibps": 225}
    [change] = review({"pools": {"p": POOL}}, {"pools": {"p": POOL | disks}}).most_costs
    more = change.after.usd_per_month - change.before.usd_per_month
    assert more == pytest.approx(4 * (800 * 0.08 + 100 * 0.04), abs=0.02)


def test_a_mount_that_becomes_writable_is_wider_access_and_the_reverse_is_not(review):
    reads, writes = (
        {"pools": {"p": POOL | {"access": {"mounts": {"/data": {"source": "/fsx", "read_only": only}}}}}}
        for only in (True, False)
    )
    assert [each.effect for each in review(reads, writes).wider_access] == [
        "Its machines may now mount `/fsx`."
    ]
    assert not review(writes, reads).wider_access


def test_dearer_and_more_runners_show_a_price(review):
    after = CI | {"runners": {"gpu": {"machines": ["g4dn.xlarge", "p4d.24xlarge"]}}}
    stack = review(CI, after | {"repos": {"acme/*": {"events": {"push": {"max_runners": 200}}}}})
    [change] = stack.most_costs
    assert (change.before.machines, change.before.usd_per_hour) == (10, 7.52)
    assert (change.after.machines, change.after.machine_type) == (200, "p4d.24xlarge")
    assert f"+{change.after.usd_per_month - change.before.usd_per_month:,.0f} USD a month" in said(stack)


@pytest.mark.parametrize(("own", "stack", "machines"), [(3, None, 3), (None, 4, 4), (5, 2, 2)])
def test_the_most_cost_keeps_to_the_caps(review, own, stack, machines):
    runners = {"gpu": {"machines": ["g4dn.2xlarge"], "max_runners": own}}
    [change] = review(CI, CI | {"runners": runners, "github": {"app_id": 1, "max_runners": stack}}).most_costs
    assert (change.before.machines, change.after.machines) == (10, machines)


def test_what_runners_may_now_reach_is_wider_access(review):
    wide = CI | {
        "runners": {"gpu": {"machines": ["g4dn.2xlarge"], "access": {"write": ["s3://wheels/nightly"]}}},
        "github": {"app_id": 1, "cache": True, "shell": True},
    }
    widened = [each.target for each in review(CI, wide).wider_access]
    assert widened == ["runners.gpu.access.write", "github.cache", "github.shell"]
    assert review(wide, CI).wider_access == []


def test_naming_a_repository_that_was_served_costs_nothing_more(review):
    assert review(CI, CI | {"repos": {"acme/*": {}, "acme/app": {"minutes": 5}}}).most_costs == []


def test_a_type_with_no_price_is_not_free(review):
    text = said(review(pool(POOL), pool(POOL, machines=[*CPUS, "m99.large"])))
    assert "no price for `m99.large`" in text


def test_values_and_keys_stay_text(review):
    text = "@all [a](http://b.c) <img src=x> | `` \x1b[2J\n# h \u202e"
    keys = {
        f"x:{text}": 1,
        "tags": {text: text},
        "repos": {"a/b": {"workflows": {"`@all <b>*": {"forks": True}}}},
    }
    written = said(review({}, keys | pool(POOL, work={"command": [text]}))).partition("\n")[2]
    blocks = MarkdownIt("commonmark").enable("table").parse(written)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not set("".join(token.content for token in inline if token.type == "text")) & set("@<[#")
    assert written.replace("\n", "").isprintable()


def test_a_long_value_is_shown_where_it_differs(review):
    before, after = (pool(POOL, work={"command": ["x" * 3000 + end + "y" * 3000]}) for end in ("OLD", "NEW"))
    line = said(review(before, after)).splitlines()[-1]
    assert "OLD" in line and "NEW" in line and "more characters" in line and len(line) < 1000


def test_a_comment_fits_and_says_what_it_cut(review):
    long = review({}, {f"other:key-{'é' * 60}{n}": n for n in range(500)})
    short = review(CI, CI | {"github": None})
    one, many = said(long, short), said(*[short] * 500)
    assert "more, which `--format json` lists" in one and "gets no machine" in one
    assert "Cut short" in many
    assert max(len(one.encode()), len(many.encode())) < 65_536


def test_a_repaired_stack_is_shown_as_new(review):
    stack = review(CI | {"bogus": 1}, CI | {"repos": {"b/c": {"forks": True}}})
    assert stack.status == "repaired" and stack.most_costs and stack.edits
    assert "shown as a new stack" in said(stack) and "a fork of `b/c`" in said(stack)


@pytest.mark.parametrize(
    "keys",
    [
        pool(POOL, access={"env": "TOKEN=hunter"}),
        pool(POOL, access={"env": {"TOKEN=hunter": None}}),
        pool(POOL, access={"secrets": {"TOKEN:hunter": None}}),
        pool(POOL, access={"registries": {"bob:hunter@example.com": "x"}}),
        pool(POOL, access={"TOKEN=hunter": None}),
        pool(POOL, access="TOKEN=hunter"),
        CI | {"github": {"app_id": 1, "webhook_secret:hunter": None}},
    ],
)
def test_a_problem_does_not_repeat_a_secret(review, keys):
    stack = review({}, keys)
    assert stack.problems and "hunter" not in repr(stack)
    assert all(problem.location.line > 1 for problem in stack.problems)


@pytest.mark.parametrize(
    ("before", "after", "target"),
    [
        (pool(FIXED), pool(FIXED, size=1), "pools.p.size"),
        (pool(POOL), pool(POOL, work={"command": "run", "keep_days": 1}), "pools.p.work.keep_days"),
        (CI, CI | {"github": {"app_id": 1, "lifetime_minutes": 60}}, "github.lifetime_minutes"),
    ],
)
def test_less_is_a_loss_and_more_is_not(review, before, after, target):
    assert [each.target for each in review(before, after).losses] == [target]
    assert review(after, before).losses == []


def test_a_new_network_for_runners_needs_the_stack_destroyed(review):
    assert "destroy the stack first" in said(review(CI, CI | {"network": {"private": True}}))


def test_only_new_warnings_of_the_plan_are_shown(review):
    misspelt = pool(POOL, machines=[*CPUS, "m5.lagre"])
    assert "**New warnings of the plan**" in said(review(pool(POOL), misspelt))
    assert review(misspelt, misspelt | {"tags": {"a": "b"}}).new_warnings == []


def test_machines_are_not_said_both_to_end_and_to_stay(review):
    removed = review(CI | pool(POOL), None)
    assert (removed.status, removed.replacements, removed.broken_labels) == ("removed", [], [])
    replaced = review(pool(POOL | AZURE), pool(POOL | AZURE, image="acme:base:v1:latest"))
    assert replaced.replacements and not replaced.rollouts


def test_values_that_never_applied_are_not_shown(review):
    before = CI | pool(POOL, role="serving") | {"repos": {"a/b": {"max_runners": 4}}}
    stack = review(before, CI | {"repos": {"c/d": {"max_runners": 5}}})
    assert "`pools.p.role` from `serving` to unset" in said(stack)
    assert [(each.before, each.after) for each in stack.policy if each.field == "max_runners"] == [(None, 5)]


def test_a_renamed_pool_is_one_edit_and_a_replacement(review):
    spec = POOL | {"access": {"read": "s3://data"}}
    stack = review(pool(spec), {"pools": {"q": spec}})
    assert said(stack).endswith("**Edits**\n\n- `pools.p` is renamed to `q`\n") and stack.replacements
    assert stack.wider_access == stack.types == stack.costs == stack.most_costs == []


def test_a_narrowed_pattern_counts_once_and_keeps_some_repositories(review):
    stack = review(CI, CI | {"repos": {"acme/web-*": {"max_runners": 3}}})
    assert [(each.before.machines, each.after.machines) for each in stack.most_costs] == [(10, 3)]
    assert "unless another entry matches it" in said(stack)


def test_a_rollout_names_the_command_and_the_environment(review):
    stack = review(pool(POOL), pool(POOL, work={"command": "other"}, access={"env": {"A": "b"}}))
    assert "new command, environment." in said(stack)


def test_punctuation_stays_outside_code_and_a_command_stays_whole(review):
    assert prose("is `a`? (`b`) or m5.large, (c_d).") == "is `a`? (`b`) or `m5.large`, (`c_d`)."
    text = said(review(CI, CI | {"github": {"app_id": 1, "webhook_secret": "x"}}))
    assert "run: `pulumi config set " in text


def test_new_default_tags_roll_the_machines_on_aws(review):
    pools = {"pools": {"p": POOL, "other": POOL | AZURE}}
    rollouts = review(pools, pools | {"aws:defaultTags": {"tags": {"team": "geo"}}}).rollouts
    assert [(each.target, each.changed) for each in rollouts] == [("pools.p", ("default tags",))]


def test_a_key_may_be_added_to_a_stack_but_not_removed(review):
    plain = {"pools": {"p": POOL}}
    keyed = plain | {"aws": {"data_kms_key_arn": "arn:aws:kms:us-east-2:123456789012:key/1"}}
    assert review(plain, keyed).refusals == []
    assert [each.path for each in review(keyed, plain).refusals] == [("aws", "data_kms_key_arn")]
