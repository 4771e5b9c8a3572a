//! Credentials for registries and web servers.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use crate::reference::canonical;
use crate::{Error, Reference, Result};

/// It has no `Debug`, so it cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Login {
    #[default]
    Anonymous,
    Basic(String, String),
    Token(String),
}

impl Login {
    /// The value of an `Authorization` header.
    pub fn header(&self) -> Option<String> {
        match self {
            Self::Anonymous => None,
            Self::Basic(user, password) => Some(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            )),
            Self::Token(token) => Some(format!("Bearer {token}")),
        }
    }

    /// Tells logins apart, so that what one has downloaded is never given to another.
    pub fn fingerprint(&self) -> String {
        crate::digest(self.header().unwrap_or_default())
    }
}

/// Logins by registry, or by a registry and the beginning of a path in it.
#[derive(Clone, Default)]
pub struct Logins(BTreeMap<String, Login>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerConfig {
    auths: BTreeMap<String, DockerAuth>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerAuth {
    username: String,
    password: String,
    auth: String,
    registrytoken: String,
}

impl Logins {
    pub fn add(&mut self, place: &str, login: Login) {
        let place = place.split_once("://").map_or(place, |(_, rest)| rest);
        let (host, path) = place.split_once('/').unwrap_or((place, ""));
        let path = Some(path.trim_matches('/')).filter(|path| !matches!(*path, "" | "v1" | "v2"));
        let path = path.map(|path| format!("{path}/")).unwrap_or_default();
        self.0.insert(format!("{}/{path}", canonical(host)), login);
    }

    /// Adds those of a `.dockerconfigjson`.
    pub fn add_docker_config(&mut self, json: &str) -> Result<()> {
        let invalid = || Error("its .dockerconfigjson is not a Docker configuration".into());
        let config: DockerConfig = serde_json::from_str(json).map_err(|_| invalid())?;
        for (place, entry) in config.auths {
            let pair = BASE64_STANDARD
                .decode(entry.auth.trim())
                .map_err(|_| invalid())?;
            let login = match String::from_utf8_lossy(&pair).split_once(':') {
                _ if !entry.registrytoken.is_empty() => Login::Token(entry.registrytoken),
                Some((user, password)) => Login::Basic(user.into(), password.into()),
                None if entry.username.is_empty() => continue,
                None => Login::Basic(entry.username, entry.password),
            };
            self.add(&place, login);
        }
        Ok(())
    }

    /// The one whose place says the most about `image`.
    pub fn of(&self, image: &Reference) -> Login {
        let name = format!("{}/", image.name());
        let fitting = self.0.iter().rfind(|(place, _)| name.starts_with(*place));
        fitting.map(|(_, login)| login.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_path() {
        let mut logins = Logins::default();
        let config = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOnA="},
            "r.example.com": {"username": "all", "password": "p"},
            "r.example.com/team": {"username": "team", "password": "p"}}}"#;
        logins.add_docker_config(config).unwrap();
        for (image, expected) in [
            ("redis", "hub"),
            ("r.example.com/x", "all"),
            ("r.example.com/team/x", "team"),
            ("r.example.com/teams/x", "all"),
            ("r.example.com:5000/x", ""),
            ("r.example.com.example.org/x", ""),
        ] {
            let user = match logins.of(&image.parse().unwrap()) {
                Login::Basic(user, _) => user,
                _ => String::new(),
            };
            assert_eq!(user, expected, "{image}");
        }
    }
}
