//! Which proxy the environment names for a URL, by the rules that kubectl follows.
//!
//! kube and reqwest follow other rules, so the same variables would work for kubectl and not for us.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// It names the variable and not its value, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is neither a URL nor host:port")]
pub struct Error(&'static str);

/// The proxy for `url`, from `HTTPS_PROXY` or `HTTP_PROXY` unless `NO_PROXY` exempts it.
pub fn from_env(url: &Uri) -> Result<Option<Uri>, Error> {
    choose(url, |name| std::env::var(name).ok())
}

/// Whether a URL leads to this very machine.
pub fn is_loopback(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

fn choose(url: &Uri, env: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, Error> {
    let variable = |name: &str| {
        let mut values = [env(name), env(&name.to_lowercase())].into_iter().flatten();
        values.find(|value| !value.is_empty())
    };
    let (name, usual_port) = match url.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let host = url.host().unwrap_or_default().to_lowercase();
    let host = host.trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(usual_port);
    let address = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let exemptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || exemptions
            .split(',')
            .any(|entry| exempts(entry.trim(), host, address, port));
    let Some(proxy) = variable(name).filter(|_| !is_direct) else {
        return Ok(None);
    };
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let proxy = format!("{scheme}{}", proxy.trim()).parse();
    proxy.map(Some).map_err(|_| Error(name))
}

/// Whether one entry of `NO_PROXY` covers a host. An entry that means nothing covers none.
fn exempts(entry: &str, host: &str, address: Option<IpAddr>, port: u16) -> bool {
    if let Ok(network) = entry
        .parse()
        .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
    {
        return address.is_some_and(|address| IpNet::contains(&network, &address));
    }
    let name = match entry.rsplit_once(':') {
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    if entry == "*" {
        return true;
    }
    if address.is_some() {
        return name.trim_matches(['[', ']']).parse().ok() == address;
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(url: &str, variables: &[(&str, &str)]) -> Result<Option<String>, Error> {
        let env = |name: &str| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| (*value).to_owned())
        };
        Ok(choose(&url.parse().unwrap(), env)?.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        for (no_proxy, host, is_direct) in [
            ("a,b,", "b", true),
            ("a,b,", "c", false),
            (" , a , ", "A", true),
            ("corp.example", "corp.example", true),
            ("corp.example", "api.corp.example:6443", true),
            ("corp.example", "notcorp.example", false),
            (".corp.example", "corp.example", false),
            ("*.corp.example", "api.corp.example", true),
            ("corp.example:6443", "api.corp.example:6443", true),
            ("corp.example:6443", "api.corp.example", false),
            ("corp.example:443", "corp.example", true),
            ("10.0.0.0/8", "10.1.2.3:6443", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("10.0.0.1:6443", "10.0.0.1:6443", true),
            ("0.1", "10.0.0.1", false),
            ("fd00::/8", "[fd00::1]:6443", true),
            ("fd00::1", "[fd00::1]", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("http://x/,10.0.0.0/99,x", "x", true),
            ("x,*", "anything", true),
            ("", "localhost:6443", true),
            ("", "127.0.0.2", true),
            ("", "[::1]", true),
        ] {
            let variables = [("HTTPS_PROXY", "http://p:1"), ("no_proxy", no_proxy)];
            let chosen = proxy(&format!("https://{host}"), &variables).unwrap();
            assert_eq!(chosen.is_none(), is_direct, "{no_proxy:?} for {host}");
        }
    }

    #[test]
    fn the_variable_follows_the_scheme_and_needs_none_itself() {
        let both = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "s:1"),
            ("HTTP_PROXY", "socks5://p:2"),
        ];
        assert_eq!(proxy("https://a", &both), Ok(Some("http://s:1/".into())));
        assert_eq!(proxy("http://a", &both), Ok(Some("socks5://p:2/".into())));
        let broken = [("HTTPS_PROXY", "me:s3 cret@p")];
        assert_eq!(proxy("https://a", &broken), Err(Error("HTTPS_PROXY")));
    }
}
