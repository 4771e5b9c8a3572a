//! The name of an image.

use std::{fmt, str::FromStr};

use crate::Error;

const DOCKER_HUB: &str = "index.docker.io";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// A host, which may have a port.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

pub(crate) fn canonical(registry: &str) -> &str {
    match registry {
        "docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        other => other,
    }
}

pub(crate) fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:");
    hex.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Reference {
    /// It without a tag or a digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The image of this digest in the same repository.
    #[must_use]
    pub fn at(&self, digest: &str) -> Self {
        Self {
            tag: None,
            digest: Some(digest.to_owned()),
            ..self.clone()
        }
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let split = |text: &'_ str, mark| match text.rsplit_once(mark) {
            Some((name, end)) if !end.contains('/') => (name.to_owned(), Some(end.to_owned())),
            _ => (text.to_owned(), None),
        };
        let (rest, digest) = split(text.trim(), '@');
        let (name, tag) = split(&rest, ':');
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => {
                (canonical(host), path)
            }
            _ => (DOCKER_HUB, name.as_str()),
        };
        let is_word = |word: &str, marks: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '['))
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let is_valid = is_word(registry, ".-:[]")
            && path.split('/').all(|part| is_word(part, "._-"))
            && !path.contains(char::is_uppercase)
            && tag.as_deref().is_none_or(|tag| is_word(tag, "._-"))
            && digest.as_deref().is_none_or(is_digest);
        if !is_valid {
            // What stands before an @ in the middle may be a password.
            let shown = name.rsplit('@').next().unwrap_or_default();
            return Err(Error(format!(
                "{shown:?} is not a lower-case name such as registry.example.com/team/app:1.0, or its tag or sha256 digest is malformed"
            )));
        }
        let library = if registry == DOCKER_HUB && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        Ok(Self {
            registry: registry.to_owned(),
            repository: format!("{library}{path}"),
            tag,
            digest,
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.digest, &self.tag) {
            (Some(digest), _) => write!(f, "{}@{digest}", self.name()),
            (None, tag) => write!(f, "{}:{}", self.name(), tag.as_deref().unwrap_or("latest")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_mean_docker_hub_and_a_port_is_no_tag() {
        let digest = crate::digest("");
        for (text, whole) in [
            ("redis", "index.docker.io/library/redis:latest".to_owned()),
            ("docker.io/team/app:1", "index.docker.io/team/app:1".into()),
            ("localhost:5000/app", "localhost:5000/app:latest".into()),
            (
                &format!("r.example.com/app:1@{digest}"),
                format!("r.example.com/app@{digest}"),
            ),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), whole);
        }
        for bad in [
            "",
            "a b",
            "r.example.com/../x",
            "app@sha256:1",
            "me:hunter2@r.example.com/app",
            "app:a?b",
            "r.example.com/App",
        ] {
            assert!(!bad.parse::<Reference>().unwrap_err().0.contains("hunter2"));
        }
    }
}
