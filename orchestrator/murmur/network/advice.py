"""What to tell a model or a user about denials: why, and which entry would lift them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from murmur.network.entries import DEFAULT_PORTS, parse_entry
from murmur.network.hosts import is_loopback, is_this_machine, join_authority
from murmur.network.policy import Reason, is_local_host
from murmur.text import shorten
from murmur.trace.events import Approval, Event, Network, SessionStart

MAX_SUGGESTIONS = 100
AGENT_KEY, SETUP_KEY = "capabilities.network.allow", "sandbox.setup.allow"

_LIFTED_BY_AN_ENTRY = (
    *(None, Reason.NOT_LISTED, Reason.PORT, Reason.SCHEME, Reason.REQUEST),
    *(Reason.PRIVATE_ADDRESS, Reason.LOCAL_ADDRESS, Reason.NEEDS_PROXY),
)
# The sandbox chose the path. It must be no wildcard, and nothing to a shell or to YAML in quotes.
_PLAIN_PATH = re.compile(r"/[\w/.~%@:,=+-]{0,200}", re.ASCII)


def describe_place(event: Network) -> str:
    """`host:port`, or for a request that the gate read, `GET host:port/path`."""
    place = join_authority(event.host, event.port)
    return f"{event.method} {place}{shorten(event.path or '', 200)}" if event.method else place


def describe_denial(denial: Network) -> str:
    """One line that names a denied destination, and says why it was denied."""
    known = denial.reason in list(Reason)
    why = Reason(str(denial.reason)).explanation if known else denial.reason
    if is_this_machine(denial.host) and denial.reason in (Reason.NOT_LISTED, Reason.PORT):
        why = f"nothing in the sandbox listens there, and the host's own port is not in {AGENT_KEY}"
    described = f"{describe_place(denial)}: {why}"
    return described.replace(AGENT_KEY, SETUP_KEY) if denial.in_setup else described


def entry_for(denial: Network) -> str | None:
    """The narrowest policy entry that would have allowed a denial. None if none would, or if none should be pasted."""
    host, port = denial.host, denial.port
    is_request = denial.reason == Reason.REQUEST
    if denial.reason not in _LIFTED_BY_AN_ENTRY or (is_request and not _PLAIN_PATH.fullmatch(denial.path or "")):
        return None
    if not is_loopback(host) and (denial.reason == Reason.LOCAL_ADDRESS or is_local_host(host)):
        return None  # a cloud's metadata service is here, and it hands out credentials
    scheme = denial.scheme or next((name for name, usual in DEFAULT_PORTS.items() if usual == port), None)
    entry = join_authority(host, port)
    if scheme in DEFAULT_PORTS and (is_request or not is_loopback(host)):
        entry = f"{scheme}://{entry.removesuffix(f':{DEFAULT_PORTS[scheme]}')}"
    if is_request:
        entry = f"{denial.method} {entry}{denial.path}"
    try:
        parse_entry(entry)
    except ValueError:
        return None
    return entry


class PolicyReview:
    """A trace observer that learns which entries a session's policy lacked, and which it did not use."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        # Under each key of the manifest, the entries that would have helped, and how often.
        self.wanted: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.refused: Counter[str] = Counter()  # denials that no entry is offered for
        self.unused: list[str] = []
        self.always: dict[str, None] = {}  # the entries that the user means to keep
        for event in events:
            self(event)

    def forget_single(self, globs: Sequence[str]) -> None:
        """Drops each entry that matches and was wanted only once, for a program that is known to do without it."""
        wanted = self.wanted.pop(AGENT_KEY, Counter())
        single = [entry for entry in wanted if wanted[entry] == 1 and any(fnmatchcase(entry, each) for each in globs)]
        if left := wanted - Counter(single):
            self.wanted[AGENT_KEY] = left

    def __call__(self, event: Event) -> None:
        match event:
            case SessionStart():
                self.unused = list(event.network_allow or ())
            case Network(decision="denied"):
                entry, key = entry_for(event), SETUP_KEY if event.in_setup else AGENT_KEY
                tally, name = (self.wanted[key], entry) if entry else (self.refused, describe_denial(event))
                if name in tally or len(tally) < MAX_SUGGESTIONS:
                    tally[name] += event.count
            case Approval(decision="always"):
                self.always[event.entry] = None
            case Network():
                self.unused = [entry for entry in self.unused if entry != event.rule]
