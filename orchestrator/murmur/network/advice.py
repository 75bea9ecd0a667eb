"""What to tell a model or a user about a denial."""

from murmur.network.hosts import join_authority
from murmur.network.policy import Reason
from murmur.trace.events import Network


def describe_denial(denial: Network) -> str:
    known = denial.reason in list(Reason)
    why = Reason(str(denial.reason)).explanation if known else denial.reason
    return f"{join_authority(denial.host, denial.port)}: {why}"
