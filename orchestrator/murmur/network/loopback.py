"""The network as a sandbox sees it: loopback listeners, and the files and variables that lead to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address

from murmur.network.entries import DEFAULT_PORTS, Destination
from murmur.network.hosts import HOSTNAME, LOCALHOST, LOCALHOST_ADDRESSES, as_address
from murmur.network.policy import Policy

# Not 127.0.0.1, so that the capsule's own servers have all of its ports.
RELAY_ADDRESS = IPv4Address("127.77.0.1")
PROXY_PORT = 31280


@dataclass(frozen=True)
class RelayPort:
    """One loopback address and port on which the relay listens in the sandbox."""

    address: str
    port: int
    leads_to: Destination | None = None  # None for the proxy


@dataclass(frozen=True)
class Loopback:
    """The relay's ports for a policy, and the `/etc` files and proxy variables that send programs to them."""

    listeners: tuple[RelayPort, ...]
    aliases: dict[str, str]  # each exact name's own address, for programs that ignore the proxy

    @classmethod
    def of(cls, policy: Policy, service_ports: Iterable[int] = ()) -> "Loopback":
        proxy = RelayPort(str(RELAY_ADDRESS), PROXY_PORT)
        listeners = {(proxy.address, proxy.port): proxy}
        for port in service_ports:
            listeners[proxy.address, port] = RelayPort(proxy.address, port, Destination(proxy.address, port))
        aliases: dict[str, str] = {}
        for entry in policy.entries:
            if entry.wildcard or entry.block:
                continue
            if entry.host == LOCALHOST:
                addresses = list(LOCALHOST_ADDRESSES)
            elif literal := as_address(entry.host):
                addresses = [entry.host] if literal.is_loopback else []
            else:
                addresses = [aliases.setdefault(entry.host, str(RELAY_ADDRESS + 1 + len(aliases)))]
            for address in addresses:
                for port in [entry.port] if entry.port else DEFAULT_PORTS.values():
                    listeners.setdefault((address, port), RelayPort(address, port, Destination(entry.host, port)))
        return cls(tuple(listeners.values()), aliases)

    @property
    def files(self) -> dict[str, str]:
        hosts = [f"{address} {LOCALHOST}" for address in LOCALHOST_ADDRESSES]
        hosts += [f"{address} {name}" for name, address in self.aliases.items()]
        return {
            "/etc/hosts": "\n".join([*hosts, f"127.0.1.1 {HOSTNAME}", ""]),
            "/etc/resolv.conf": f"nameserver {RELAY_ADDRESS}\noptions attempts:1\n",
        }

    @property
    def variables(self) -> dict[str, str]:
        # The proxy speaks SOCKS5 too, but a socks5:// ALL_PROXY stops clients that lack a SOCKS library.
        url = f"http://{RELAY_ADDRESS}:{PROXY_PORT}"
        proxies = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": ""}
        return proxies | {name.upper(): value for name, value in proxies.items()}
