//! Where a login may send the browser afterwards.

use url::Url;

use crate::error::{Error, Result, quoted};

const MAX_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub enum Target {
    /// A path on this gateway.
    Local(String),
    /// A program on the user's machine, which is given the token.
    Loopback(Url),
}

impl Target {
    pub fn parse(redirect: &str) -> Result<Self> {
        let redirect = if redirect.is_empty() { "/" } else { redirect };
        // Browsers read a backslash as a slash, and skip tabs and newlines.
        let plain = redirect.len() <= MAX_BYTES
            && redirect
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        if plain && redirect.starts_with('/') && !redirect.starts_with("//") {
            return Ok(Self::Local(redirect.to_owned()));
        }
        match Url::parse(redirect) {
            Ok(url)
                if plain
                    && is_loopback(&url)
                    && url.username().is_empty()
                    && url.password().is_none() =>
            {
                Ok(Self::Loopback(url))
            }
            _ => Err(Error::bad_request(format!(
                "redirect {} is neither a path on this gateway nor a loopback URL",
                quoted(redirect)
            ))),
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https") && kbind_client::proxy::is_loopback(url.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_local_paths_and_loopback_urls_pass() {
        for good in [
            "",
            "/",
            "/services/pg?x=//y",
            "http://127.0.0.1:8/cb?s=1",
            "http://[::1]:8/",
            "http://localhost:8",
        ] {
            assert!(Target::parse(good).is_ok(), "{good}");
        }
        for bad in [
            "//example.com",
            "/\\example.com",
            "/\t/example.com",
            "https://example.com",
            "http://localhost.example.com",
            "http://127.0.0.1@example.com",
            "http://user@127.0.0.1",
            "javascript://localhost/%0aalert(1)",
            "services",
        ] {
            assert!(Target::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_local_target_never_leaves_the_gateway(redirect in r"/[/\\\t\n .a@:%?#]{0,6}") {
            if let Ok(Target::Local(path)) = Target::parse(&redirect) {
                let gateway = Url::parse("https://gateway.test").unwrap();
                prop_assert_eq!(gateway.join(&path).unwrap().origin(), gateway.origin());
            }
        }
    }
}
