//! Why a command failed, and what to do about it.

use std::error::Error;

use kbind_client::Class;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    pub next: Vec<String>,
    /// The HTTP status, where a server answered.
    pub status: Option<u16>,
    /// What kind of failure it is, where it is that of a call to an API server.
    pub class: Option<Class>,
    /// What the program exits with. An empty cause is not shown.
    pub code: u8,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            next: Vec::new(),
            status: None,
            class: None,
            code: 1,
        }
    }

    /// Adds a next step.
    #[must_use]
    pub fn next(mut self, step: impl Into<String>) -> Self {
        self.next.push(step.into());
        self
    }

    #[must_use]
    pub fn status(mut self, status: u16) -> Self {
        self.status = Some(status);
        self
    }

    #[must_use]
    pub fn exit(mut self, code: u8) -> Self {
        self.code = code;
        self
    }

    /// Offers the name that `wrong` is probably a misspelling of.
    #[must_use]
    pub fn suggest<'a>(self, wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(wrong, names) {
            Some(name) => self.next(format!("Did you mean {name}?")),
            None => self,
        }
    }

    pub fn is(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    pub fn has_class(&self, class: Class) -> bool {
        self.class == Some(class)
    }

    /// Whether the server may only be away for a moment.
    pub fn is_transient(&self) -> bool {
        match self.status {
            Some(status) => matches!(status, 429 | 500..),
            None => self.has_class(Class::Unavailable),
        }
    }
}

/// Turns an answer with one of these statuses into `None`.
pub fn tolerate<T>(statuses: &[u16], outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if statuses.iter().any(|status| failure.is(*status)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let scored = names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wrong, name), name));
    let close = scored.filter(|(score, _)| *score > 0.8);
    close
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The innermost error, which is the one that says what happened on the network.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl From<kbind_render::Error> for Failure {
    fn from(error: kbind_render::Error) -> Self {
        Self::new(error.0)
    }
}

impl From<kbind_bundle::yaml::Error> for Failure {
    fn from(error: kbind_bundle::yaml::Error) -> Self {
        Self::new(error.to_string()).next("Try -o json.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let names = ["postgres", "certificates", "redis"];
        assert_eq!(nearest("postgress", names), Some("postgres"));
        assert_eq!(nearest("Cert", names), Some("certificates"));
        assert_eq!(nearest("kafka", names), None);
    }
}
