"""What `github` decides: the label, the deadlines, and the link that creates the App."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from urllib.parse import quote, urlencode, urlsplit

from spotwright.config.ci import GitHubSpec, set_secret_command
from spotwright.config.stack import StackConfig
from spotwright.errors import Problem
from spotwright_runtime.ci import label
from spotwright_runtime.ci.github.app import APP_EVENTS, APP_PERMISSIONS, ORGANIZATION_APP_PERMISSIONS
from spotwright_runtime.ci.settings import Deadlines
from spotwright_runtime.protocol.repo_policy import RepoRules, is_glob

# The controller's policy names each template and role, and IAM holds 10,240 characters for a role.
MAX_RUNNER_SHAPES = 25
MAX_SHAPES_WITH_KEY = 20
OTHER_PARTITIONS = ("cn-", "eu-iso", "eusc-", "us-gov-", "us-iso")

NO_SECRETS = Problem(
    ("github", "private_key"),
    "is not set, nor is `webhook_secret`: no job gets a machine until both have a value",
    "after `pulumi up`, create the App from the output `github.new_app_url`, set `app_id`, and run "
    f"`{set_secret_command('private_key')}` and the same for `webhook_secret`. "
    "If you filled them in Secrets Manager, there is nothing to do",
)


def workflow_label(spec: GitHubSpec, stack: str, runner: str | None = None) -> str:
    return label.for_workflow(spec.label_name(stack), runner)


def deadlines(spec: GitHubSpec) -> Deadlines:
    return Deadlines(
        wait_seconds=spec.wait_minutes * 60,
        give_up_seconds=spec.give_up_minutes and spec.give_up_minutes * 60,
        spot_wait_seconds=spec.spot_wait_minutes * 60,
        boot_seconds=spec.boot_minutes * 60,
        idle_seconds=spec.idle_minutes * 60,
        lifetime_seconds=spec.lifetime_minutes * 60,
    )


def new_app_urls(spec: GitHubSpec, stack: str, rules: RepoRules, webhook_url: str) -> dict[str, str]:
    """GitHub's form for a new App, filled in. A name does not tell which kind of account has it."""
    api = urlsplit(spec.api_url)
    # Enterprise Server has its API under a path, and the others on a host of its own.
    site = f"{api.scheme}://{api.netloc if api.path else api.netloc.removeprefix('api.')}"
    owners = {repo.partition("/")[0] for repo in rules.repos}
    owner = owners.pop() if len(owners) == 1 and not any(map(is_glob, owners)) else None
    owner = spec.organization or owner
    permissions = ORGANIZATION_APP_PERMISSIONS if spec.organization else APP_PERMISSIONS
    fields = [
        # An App's name has at most 34 characters, and no other App on GitHub may have it.
        ("name", f"{owner or 'spotwright'}-{spec.label_name(stack)}-runners"[:34]),
        ("url", f"{site}/{owner or ''}"),
        ("public", "false"),
        ("webhook_active", "true"),
        ("webhook_url", webhook_url),
        *permissions.items(),
        *(("events[]", event) for event in APP_EVENTS),
    ]
    form = f"settings/apps/new?{urlencode(fields, quote_via=quote)}"
    return {
        "organization": f"{site}/organizations/{owner or 'ORGANIZATION'}/{form}",
        "personal": f"{site}/{form}",
    }


def problems(config: StackConfig) -> Iterator[Problem]:
    if not config.github:
        return
    yield from _organization_problems(config.github, config.repos)
    if config.github.cache and (config.aws_region or "").startswith(OTHER_PARTITIONS):
        message = f"works only in AWS's commercial regions, and `{config.aws_region}` is not one"
        yield Problem(("github", "cache"), message, "remove it")
    if not config.runners:
        yield Problem(("github",), "has no runner to launch", "add one under `spotwright:runners`")
    yield from too_many_shapes(len(config.runners), with_key=config.aws.data_kms_key_arn is not None)
    taken: dict[str, str] = {}
    for name in sorted(config.runners):
        if (other := taken.setdefault(name.lower(), name)) != name:
            yield Problem(
                ("runners", name), f"is `{other}` to GitHub, which ignores a label's case", "rename it"
            )


def _organization_problems(spec: GitHubSpec, repos: Iterable[str]) -> Iterator[Problem]:
    if spec.organization is None:
        if spec.runner_group is not None:
            message = "needs `organization`, since only an organisation has runner groups"
            yield Problem(("github", "runner_group"), message, "set `organization`, or remove this")
    elif not re.fullmatch(r"(?a)\w[\w-]*", spec.organization):
        fix = "write it as in its repositories' names, such as `my-org`"
        yield Problem(("github", "organization"), "is not an organisation's name", fix)
    else:
        for repo in repos:
            if not fnmatchcase(spec.organization.lower(), repo.partition("/")[0].lower()):
                yield Problem(
                    ("repos", repo),
                    f"is not in `github.organization` ({spec.organization}), whose runners serve only it",
                    "serve it from another stack, or remove `organization`",
                )


def warnings(config: StackConfig) -> Iterator[Problem]:
    if not (spec := config.github):
        return
    if not spec.private_key:
        yield NO_SECRETS
    if not config.repos:
        message = "serves no repository: only those under `repos` get machines"
        yield Problem(("github",), message, 'add one, such as `"my-org/*": {}`, under `spotwright:repos`')


def too_many_shapes(shapes: int, *, with_key: bool) -> Iterator[Problem]:
    most, beside = (MAX_SHAPES_WITH_KEY, " and `data_kms_key_arn`") if with_key else (MAX_RUNNER_SHAPES, "")
    if shapes > most:
        message = f"has {shapes} shapes; allowed with `github`{beside}: up to {most}"
        yield Problem(("runners",), message, "let repositories share shapes, or split them between stacks")
