//! IP addresses and CIDR ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Answer, Budget, Refusal, Value as V};

pub const NAMES: &str = "ip isIP isIPv4 isIPv6 ip.isCanonical family isUnspecified isLoopback \
    isLinkLocalMulticast isLinkLocalUnicast isGlobalUnicast cidr isCIDR isCIDRv4 isCIDRv6 \
    containsIP containsCIDR masked prefixLength";

pub fn call(name: &str, operands: &[V], _: &mut Budget) -> Answer {
    Ok(match (name, operands) {
        ("ip", [V::String(text)]) => V::Ip(address(text)?),
        ("isIP", [V::String(text)]) => V::Bool(address(text).is_ok()),
        ("isIPv4", [V::String(text)]) => V::Bool(matches!(address(text), Ok(IpAddr::V4(_)))),
        ("isIPv6", [V::String(text)]) => V::Bool(matches!(address(text), Ok(IpAddr::V6(_)))),
        ("ip.isCanonical", [V::String(text)]) => V::Bool(address(text)?.to_string() == **text),
        ("family", [V::Ip(ip)]) => V::Int(if ip.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [V::Ip(ip)]) => V::Bool(ip.is_unspecified()),
        ("isLoopback", [V::Ip(ip)]) => V::Bool(ip.is_loopback()),
        ("isLinkLocalMulticast", [V::Ip(ip)]) => V::Bool(match ip {
            IpAddr::V4(ip) => ip.octets().starts_with(&[224, 0, 0]),
            IpAddr::V6(ip) => ip.segments()[0] & 0xff0f == 0xff02,
        }),
        ("isLinkLocalUnicast", [V::Ip(ip)]) => V::Bool(is_link_local(*ip)),
        ("isGlobalUnicast", [V::Ip(ip)]) => {
            let is_broadcast = *ip == IpAddr::from([255_u8; 4]);
            let is_special = ip.is_unspecified() || ip.is_loopback() || ip.is_multicast();
            V::Bool(!(is_broadcast || is_special || is_link_local(*ip)))
        }
        ("cidr", [V::String(text)]) => V::Cidr(range(text)?),
        ("isCIDR", [V::String(text)]) => V::Bool(range(text).is_ok()),
        ("isCIDRv4", [V::String(text)]) => V::Bool(matches!(range(text), Ok(IpNet::V4(_)))),
        ("isCIDRv6", [V::String(text)]) => V::Bool(matches!(range(text), Ok(IpNet::V6(_)))),
        ("containsIP", [V::Cidr(net), V::Ip(ip)]) => V::Bool(net.contains(ip)),
        ("containsIP", [V::Cidr(net), V::String(text)]) => V::Bool(net.contains(&address(text)?)),
        ("containsCIDR", [V::Cidr(net), V::Cidr(other)]) => V::Bool(net.contains(other)),
        ("containsCIDR", [V::Cidr(net), V::String(text)]) => V::Bool(net.contains(&range(text)?)),
        ("ip", [V::Cidr(net)]) => V::Ip(net.addr()),
        ("masked", [V::Cidr(net)]) => V::Cidr(net.trunc()),
        ("prefixLength", [V::Cidr(net)]) => V::Int(net.prefix_len().into()),
        _ => return Err(Refusal::Types),
    })
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Kubernetes refuses an IPv4 address in the form of an IPv6 one.
fn address(text: &str) -> Result<IpAddr, Refusal> {
    let ip = text.parse().ok();
    ip.filter(|ip: &IpAddr| ip.to_canonical() == *ip)
        .ok_or(Refusal::Because("it is not an IP address"))
}

fn range(text: &str) -> Result<IpNet, Refusal> {
    let parse = || {
        let (ip, written) = text.split_once('/')?;
        let length = written.parse::<u8>().ok();
        let length = length.filter(|length| length.to_string() == written)?;
        IpNet::new(address(ip).ok()?, length).ok()
    };
    parse().ok_or(Refusal::Because("it is not a range such as 10.0.0.0/8"))
}
