"""The proxies that are believed when they say that a request came over HTTPS."""

from collections.abc import Sequence
from ipaddress import ip_network

from newsrank.core.errors import UserError

THIS_MACHINE = ("127.0.0.1", "::1")
_IPV4_IN_IPV6_BITS = 96  # the length of the prefix ::ffff:0:0


def trusted_networks(proxies: Sequence[str]) -> list[str]:
    """For uvicorn, which silently trusts nobody for a name or a mistyped network."""
    networks = []
    for proxy in (*THIS_MACHINE, *proxies):
        try:
            network = ip_network(proxy.strip(), strict=False)
        except ValueError:
            raise UserError(
                f"--trusted-proxy {proxy!r} is not an IP address or a network. Give one such as "
                "10.0.0.5 or 10.0.0.0/8, and repeat the option for each further one."
            ) from None
        networks.append(str(network))
        if network.version == 4:  # as it appears to a server that listens on ::
            prefix_length = _IPV4_IN_IPV6_BITS + network.prefixlen
            networks.append(f"::ffff:{network.network_address}/{prefix_length}")
    return networks
