"""A template as a ceiling: from what a caller asks for to a capsule that grants no more than the template does."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from murmur.errors import MurError
from murmur.manifest.capabilities import MAX_ALLOW_ENTRIES
from murmur.manifest.capsule import Capsule
from murmur.network.entries import Destination, PolicyEntry, RequestLine, RequestRule
from murmur.network.hosts import Address
from murmur.network.paths import ANY_PATH, path_matches
from murmur.network.policy import Policy, Verdict
from murmur.sandbox import arguments
from murmur.sandbox.remote import wire
from murmur.session.fingerprint import fingerprint
from murmur.text import shorten

_ROOT = ("root", "0")


def refused(name: str, problem: str, hint: str) -> MurError:
    return MurError("E-API-005", f"{name}: {problem}", hint)


class Template:
    """A served manifest. Each method raises MurError for what is more than it grants."""

    def __init__(self, capsule: Capsule, images: Collection[str], *, has_agent: bool) -> None:
        self.name = capsule.manifest.name
        self.capsule = capsule
        self._images = images
        self.agent = _agent_to_wire(capsule) if has_agent else None

    def narrowed(self, settings: wire.Settings) -> Capsule:
        """The capsule of one caller's sandbox."""
        base, section = self.capsule, self.capsule.manifest.sandbox
        capsule: Capsule = _NarrowedCapsule(base.manifest, base.document, base.variables, base.sessions, base)
        capsule = capsule.amended("sandbox", ports=[])  # they would be on the server's loopback, for anyone there
        if settings.attempt and not self.agent:
            raise refused("attempt", f"the template {self.name} has no agent", "use one with `inference`")
        if settings.attempt and (settings.env or settings.user or settings.in_image):
            raise refused("attempt", "the agent works as its manifest says", "leave out env, user and in_image")
        if settings.image is not None and settings.image != section.image:
            if settings.image not in self._images:
                hint = f"pick one of {', '.join(self._images)}" if self._images else "leave it out"
                raise refused("image", f"this server does not offer {shorten(settings.image, 200)!r}", hint)
            capsule = capsule.amended("sandbox", image=settings.image, dockerfile=None)
        if (user := arguments.to_user(settings.user)) and user != section.user:
            if not section.user:
                raise refused("user", f"the template {self.name} has only one user", "leave it out")
            self.check_user(user)
            capsule = capsule.amended("sandbox", user=user)
            capsule = capsule.amended("sandbox", "setup", user=section.setup.user or section.user)
        if settings.in_image and not section.user:
            raise refused("in_image", f"the template {self.name} has a read-only root", "use one with sandbox.user")
        if settings.allow is not None:
            allow = [entry.text for entry in self.entries(settings.allow)]
            capsule = capsule.amended("capabilities", "network", allow=allow)
        resources = arguments.to_resources(settings.resources)
        for key, value in resources.items():
            if (most := self._most(key)) is not None and value > most:
                problem = f"{value:,} is over the {most:,} of the template {self.name}"
                raise refused(f"resources[{key!r}]", problem, "ask for less, or leave it out")
        return capsule.amended("capabilities", "resources", **resources)

    def entries(self, allow: Sequence[str]) -> list[PolicyEntry]:
        if len(allow) > MAX_ALLOW_ENTRIES:
            raise arguments.bad_argument("allow", f"it has over {MAX_ALLOW_ENTRIES:,} entries")
        ceiling, wanted = dict.fromkeys(self.capsule.policy.entries), arguments.to_entries(allow)
        for entry in wanted:
            if entry not in ceiling and not any(_covers(each, entry) for each in ceiling):
                listed = shorten(", ".join(each.text for each in ceiling), 500) or "no network"
                problem = f"{shorten(entry.text, 200)!r} is more than the template {self.name} allows"
                raise refused("allow", problem, f"it allows {listed}")
        return wanted

    def check_user(self, user: str | None) -> None:
        """Locally a sandbox with any user can have root too. Here that takes a template whose user is root."""
        own = self.capsule.manifest.sandbox.user
        if user and own and user != own and own.partition(":")[0] not in _ROOT:
            problem = f"user: the template {self.name} has only the user {own}, and not {user!r}"
            raise MurError("E-API-003", problem, "for several users, use a template whose sandbox.user is root")

    def timeout(self, seconds: float | None) -> float | None:
        """A command's timeout, which the template's deadline caps."""
        deadline = self.capsule.manifest.capabilities.limits.written_deadline
        return min(seconds, deadline) if seconds and deadline else seconds

    def _most(self, key: str) -> int | None:
        resources = self.capsule.manifest.capabilities.resources
        is_on_processes = key in ("max_processes", "cgroup_pids_max")
        return resources.process_limit if is_on_processes else getattr(resources, key)


@dataclass(frozen=True)
class _NarrowedPolicy(Policy):
    """Allows only what its `ceiling` does too.

    An entry can match fewer names than the ceiling's and yet reach further: a name that is spelled out may lead to a
    private address, and a wildcard may not.
    """

    ceiling: Policy = field(default_factory=Policy)

    def check(self, destination: Destination, request: RequestLine | None = None) -> Verdict:
        own = super().check(destination, request)
        above = self.ceiling.check(destination, request) if own.allowed else own
        return own if above.allowed else above

    def check_address(self, verdict: Verdict, address: Address) -> Verdict:
        own = super().check_address(verdict, address)
        above = self.ceiling.check_address(self.ceiling.check(verdict.destination), address) if own.allowed else own
        return own if above.allowed else above


@dataclass(frozen=True)
class _NarrowedCapsule(Capsule):
    """A capsule whose policy stays within a template's, whatever entries it is given later."""

    template: Capsule | None = field(default=None, repr=False)

    @cached_property
    def policy(self) -> Policy:
        assert self.template
        own = Policy.parse(self.manifest.capabilities.network.allow, self.manifest.sandbox.hosts)
        return _NarrowedPolicy(own.entries, own.pins, self.template.policy)

    @cached_property
    def setup_policy(self) -> Policy:
        """The set-up is the operator's, and has the template's whole policy."""
        assert self.template
        if not self.manifest.sandbox.setup.run:
            return self.policy
        whole = self.template.setup_policy  # the gate gets ready for the caller's entries by what it begins with
        return _NarrowedPolicy(whole.entries + self.policy.entries, whole.pins, whole)


def _agent_to_wire(capsule: Capsule) -> wire.Agent:
    manifest, (model, digest) = capsule.manifest, fingerprint(capsule)
    return wire.Agent(
        name=manifest.name,
        model=model,
        agent=manifest.external_agent.name if manifest.external_agent else None,
        digest=digest,
        is_priced=bool(manifest.inference and manifest.inference.pricing),
        eval=manifest.observability.eval.model_dump(mode="json", exclude_unset=True),
    )


def _covers(ceiling: PolicyEntry, entry: PolicyEntry) -> bool:
    """Whether each destination and request that `entry` matches is one that `ceiling` matches."""
    if entry.block:
        ends = entry.block.network_address, entry.block.broadcast_address
        has_hosts = all(ceiling.matches_host(str(each)) for each in ends)
    elif entry.wildcard:
        has_hosts = ceiling.wildcard and entry.host != "*" and ceiling.matches_host(f"*.{entry.host}")
    else:
        has_hosts = ceiling.matches_host(entry.host)
    has_service = ceiling.port in (None, entry.port) and ceiling.scheme in (None, entry.scheme)
    return has_hosts and has_service and (not ceiling.rule or bool(entry.rule and _has_rule(ceiling.rule, entry.rule)))


def _has_rule(ceiling: RequestRule, rule: RequestRule) -> bool:
    methods = ceiling.methods | ({"HEAD"} if "GET" in ceiling.methods else set())
    if methods and not (rule.methods and rule.methods <= methods):
        return False
    # Read as a path, a * of the rule's is matched only by a *. Its ** would be too, though it stands for more.
    is_open_ended = ceiling.path.endswith(ANY_PATH)
    head = rule.path.partition(ANY_PATH)[0] if is_open_ended else rule.path
    return rule.path == ceiling.path or ("**" not in head and path_matches(ceiling.path, head or "/"))
