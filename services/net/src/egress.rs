//! Keeping an address that a stranger has chosen away from the private network.
//!
//! The check is on the addresses that are dialled, so neither a redirect nor a name that resolves
//! differently the second time gets round it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use dispatchd_domain::{Code, Origin, Result};
use ipnet::{Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

const fn v4(address: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(address), length)
}

const fn v6([a, b]: [u16; 2], length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), length)
}

/// What IANA's registries of special-purpose addresses do not list as globally reachable, and multicast.
const PRIVATE_V4: [Ipv4Net; 13] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 3),
];
const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);
/// Protocol assignments, 6to4 and documentation.
const PRIVATE_V6: [Ipv6Net; 4] =
    [v6([0x2001, 0], 23), v6([0x2002, 0], 16), v6([0x2001, 0xdb8], 32), v6([0x3fff, 0], 20)];
/// It stands for the IPv4 address in its last four bytes.
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !PRIVATE_V4.iter().any(|net| net.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public([a, b, c, d].into())
        }
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !PRIVATE_V6.iter().any(|net| net.contains(&address))
        }
    }
}

/// Where the URL leads. The error is `Forbidden` if any of that is private.
pub async fn public_addresses(url: &Url) -> Result<Vec<SocketAddr>> {
    let port = url.port_or_known_default().unwrap_or_default();
    let addresses = match url.host() {
        Some(Host::Domain(name)) => look_up(name, port).await?,
        Some(Host::Ipv4(address)) => vec![(address, port).into()],
        Some(Host::Ipv6(address)) => vec![(address, port).into()],
        None => Vec::new(),
    };
    only_public(addresses).map_err(|_| {
        Code::Forbidden.because(format!(
            "{} is a private address. An admin can allow it in egress.allowPrivate",
            Origin::from(url)
        ))
    })
}

async fn look_up(name: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, port))).await;
    let found = lookup.unwrap_or_else(|late| Err(late.into()));
    found
        .map(Iterator::collect)
        .map_err(|error| Code::Unreachable.because(format!("{name} cannot be looked up: {error}")))
}

fn only_public(addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>> {
    match !addresses.is_empty() && addresses.iter().all(|address| is_public(address.ip())) {
        true => Ok(addresses),
        false => Err(Code::Forbidden.because("its name leads to a private address")),
    }
}

pub(crate) struct PublicNames;

impl Resolve for PublicNames {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = only_public(look_up(name.as_str(), 0).await?)?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_globally_reachable_addresses_are_public() {
        let private = "0.0.0.0 10.1.2.3 100.127.0.1 127.9.9.9 169.254.1.1 172.31.255.255 192.168.0.1 198.19.0.1 \
                       224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 \
                       2001::1 2002:a00:1:: fd00::1 fe80::1 ff02::1";
        let public =
            "1.2.3.4 100.128.0.1 172.32.0.1 223.1.1.1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4 2a00::1";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
