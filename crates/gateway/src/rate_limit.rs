//! A rate limit for each caller, on each replica.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU32,
    time::Duration,
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::HeaderMap;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Requester {
    Subject(String),
    /// For those who are not logged in.
    Address(IpAddr),
}

impl Requester {
    pub fn address(address: IpAddr) -> Self {
        Self::Address(match address {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        })
    }
}

pub struct Limiter(Option<DefaultKeyedRateLimiter<Requester>>);

impl Limiter {
    pub fn new(per_second: u32) -> Self {
        let rates = NonZeroU32::new(per_second).zip(NonZeroU32::new(per_second.saturating_mul(10)));
        Self(
            rates.map(|(rate, burst)| {
                RateLimiter::keyed(Quota::per_second(rate).allow_burst(burst))
            }),
        )
    }

    pub fn allows(&self, key: &Requester) -> bool {
        self.0
            .as_ref()
            .is_none_or(|limiter| limiter.check_key(key).is_ok())
    }

    /// Bounds the table, for ever.
    pub async fn forget_idle(&self) {
        while let Some(limiter) = &self.0 {
            tokio::time::sleep(Duration::from_secs(30)).await;
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}

/// The client's address. Of `X-Forwarded-For`, only what our own proxies appended can be trusted.
pub fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: usize) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let hop = proxies
        .checked_sub(1)
        .and_then(|skip| str::from_utf8(hops.nth(skip)?).ok())
        .map(str::trim);
    // Some proxies add the port.
    let parse = |hop: &str| {
        hop.parse()
            .or_else(|_| hop.parse().map(|socket: std::net::SocketAddr| socket.ip()))
            .ok()
    };
    hop.and_then(parse).unwrap_or(peer).to_canonical()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hops_of_trusted_proxies_are_believed() {
        let mut headers = HeaderMap::new();
        headers.append(
            "x-forwarded-for",
            "192.0.2.1, 192.0.2.2:80".parse().unwrap(),
        );
        headers.append("x-forwarded-for", "192.0.2.3".parse().unwrap());
        let client = |proxies| {
            client_address("::ffff:192.0.2.9".parse().unwrap(), &headers, proxies).to_string()
        };
        assert_eq!(
            [0, 1, 2, 4].map(client),
            ["192.0.2.9", "192.0.2.3", "192.0.2.2", "192.0.2.9"]
        );
    }
}
