//! Why a call to an API server failed, in the terms that decide what to do next.

use std::fmt;
use std::time::Duration;

use kbind_api::gateway::ErrorBody;
use kbind_text::shorten;
use kube::core::Status;

/// The longest part of a remote message that is kept.
const MAX_MESSAGE: usize = 1024;
/// The least that is kept of each cause in it.
const MIN_CAUSE: usize = 120;
const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

/// The kinds of failure that call for different reactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The object changed, appeared or went since it was read, so the plan was out of date.
    Conflict,
    /// There is nothing at that path. Only [`Failure::is_absent`] says that an object is gone.
    NotFound,
    /// The credentials were not accepted.
    Unauthorized,
    /// The account lacks the right.
    Denied,
    /// The object breaks its schema or a validation rule, so the same request will fail again.
    Invalid,
    /// The API server turned the request down for another reason, such as a quota or a webhook.
    Refused,
    /// The API server is busy, broken or out of reach.
    Unavailable,
}

/// A failed call. Its `Display` is one line for a person, with no request or response body in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The HTTP status; `None` when no answer came.
    code: Option<u16>,
    /// Only an API server's own `Status` says anything about an object: a proxy's 404 does not.
    status: Option<Box<Status>>,
    retry_after: Option<Duration>,
    message: String,
}

impl Failure {
    /// A call that got no usable answer.
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self {
            code: None,
            status: None,
            retry_after: None,
            message: message.into(),
        }
    }

    pub fn timed_out() -> Self {
        Self::unanswered("no answer in time")
    }

    /// An answer with an error code, from an API server, a gateway or something on the way.
    pub fn answered(code: u16, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body)
            .ok()
            .filter(Status::is_failure);
        let mut failure = match status {
            Some(status) => Self::from(status.with_code(code)),
            None => match serde_json::from_slice(body) {
                Ok(ErrorBody { error }) => Self {
                    code: Some(code),
                    ..Self::unanswered(one_line(&shorten(&error, MAX_MESSAGE)))
                },
                Err(_) => Self::plain(code, &String::from_utf8_lossy(body)),
            },
        };
        failure.retry_after = retry_after.or(failure.retry_after);
        failure
    }

    fn plain(code: u16, text: &str) -> Self {
        let text = text.trim();
        let text = &text[..text.floor_char_boundary(120)];
        Self {
            code: Some(code),
            ..Self::unanswered(one_line(&format!("HTTP {code} {text}")))
        }
    }

    pub fn class(&self) -> Class {
        match self.code {
            Some(401) => Class::Unauthorized,
            Some(404) => Class::NotFound,
            // Any other answer that is not the API server's own comes from something on the way.
            _ if self.status.is_none() => Class::Unavailable,
            // A quota or an admission policy also answers 403.
            Some(403)
                if self.message.contains("User \"") && self.message.contains("\" cannot ") =>
            {
                Class::Denied
            }
            Some(409) => Class::Conflict,
            Some(422) => Class::Invalid,
            Some(400..=428) => Class::Refused,
            _ => Class::Unavailable,
        }
    }

    /// Whether the same request may succeed later, with no edit by anyone whom we watch.
    pub fn is_retryable(&self) -> bool {
        self.class() != Class::Invalid
    }

    pub fn code(&self) -> Option<u16> {
        self.code
    }

    /// The API server's own answer, if it gave one.
    pub fn status(&self) -> Option<&Status> {
        self.status.as_deref()
    }

    /// How long the server asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.map(|wait| wait.min(MAX_RETRY_AFTER))
    }

    /// Whether the API server says that this very object does not exist.
    pub fn is_absent(&self, resource: &str, name: &str) -> bool {
        self.missing()
            .is_some_and(|missing| missing == (resource, name))
    }

    /// Whether a create failed because its namespace does not exist.
    pub fn is_missing_namespace(&self) -> bool {
        self.missing().is_some_and(|(kind, _)| kind == "namespaces")
    }

    fn missing(&self) -> Option<(&str, &str)> {
        let status = self.status().filter(|status| status.code == 404)?;
        status
            .details
            .as_ref()
            .map(|d| (d.kind.as_str(), d.name.as_str()))
    }

    /// Whether a create failed because its namespace is being deleted.
    pub fn is_terminating_namespace(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|d| d.causes.iter().any(|c| c.reason == "NamespaceTerminating"))
    }

    /// Whether the object changed, appeared or went since it was read.
    pub fn is_conflict(&self) -> bool {
        self.class() == Class::Conflict
    }

    /// Whether the API server has judged the object and turned it down.
    pub fn is_rejection(&self) -> bool {
        // An apply with an unknown or mistyped field is answered with 500.
        matches!(self.code, Some(400 | 403 | 413 | 422))
            || self
                .message
                .starts_with("failed to create typed patch object")
    }

    /// Whether it says nothing about the request: no answer came, the API server was busy, or
    /// another writer came first.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self.code, None | Some(409 | 429))
    }

    /// Whether these credentials cannot reach the path, because it is forbidden or not served.
    pub fn is_inaccessible(&self) -> bool {
        matches!(self.code, Some(403 | 404))
    }

    /// Whether the authorizer refused the call.
    pub fn is_denied(&self) -> bool {
        self.class() == Class::Denied
    }

    /// Whether a write may still take effect although it was not confirmed.
    pub fn outcome_unknown(&self) -> bool {
        self.code.is_none_or(|code| code >= 500)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let wait = status
            .details
            .as_ref()
            .map_or(0, |details| details.retry_after_seconds);
        Self {
            code: Some(status.code),
            retry_after: (wait > 0).then(|| Duration::from_secs(wait.into())),
            message: message_of(&status),
            status: Some(Box::new(status)),
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            // kube makes up a `Status` with this reason for an answer that had none.
            kube::Error::Api(status) if status.reason == "Failed to parse error data" => {
                Self::plain(status.code, &status.message)
            }
            kube::Error::Api(status) => Self::from(*status),
            kube::Error::SerdeError(error) => Self::from(error),
            kube::Error::Service(error) => Self::unanswered(causes(error.as_ref())),
            other => Self::unanswered(causes(&other)),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        // serde's own message quotes the value, which may be a Secret's.
        Self::unanswered(format!(
            "the answer is not the expected JSON (column {})",
            error.column()
        ))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// An error and those of its causes that add something, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let cause = cause.to_string();
        // hyper's outermost error only names a phase.
        if !text.contains(&cause) && !cause.starts_with("client error (") {
            text = if text.is_empty() {
                cause
            } else {
                format!("{text}: {cause}")
            };
        }
    }
    one_line(if text.is_empty() {
        "the connection failed"
    } else {
        &text
    })
}

fn one_line(text: &str) -> String {
    shorten(text.trim(), MAX_MESSAGE).replace(char::is_control, " ")
}

/// The message of `status`. A refusal quotes each bad value before it says what is wrong with it,
/// so each of its causes is shortened by itself.
fn message_of(status: &Status) -> String {
    let mut message = status.message.clone();
    let causes = status.details.as_ref().map_or(&[][..], |d| &d.causes);
    if message.len() > MAX_MESSAGE {
        let share = (MAX_MESSAGE / 2 / causes.len().max(1)).max(MIN_CAUSE);
        for cause in causes.iter().filter(|cause| cause.message.len() > share) {
            message = message.replacen(&cause.message, &shorten(&cause.message, share), 1);
        }
    }
    one_line(&message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_that_names_the_object_says_that_it_is_absent() {
        let answer = |body: &str| Failure::answered(404, None, body.as_bytes());
        let named = r#"{"status":"Failure","details":{"kind":"widgets","name":"a"}}"#;
        assert!(answer(named).is_absent("widgets", "a"));
        assert!(!answer(named).is_absent("widgets", "b"));
        for body in [
            "404 page not found",
            "{}",
            r#"{"status":"Failure","details":{}}"#,
        ] {
            assert!(!answer(body).is_absent("widgets", "a"), "{body}");
        }
    }

    #[test]
    fn each_cause_of_a_long_refusal_survives() {
        let value = "x".repeat(3000);
        let causes = ["field is immutable", "must be a label", "may not be set"]
            .map(|why| format!("Invalid value: {value}: {why}"));
        let body = serde_json::json!({
            "status": "Failure",
            "message": format!("Job \"a\" is invalid: [{}]", causes.join(", ")),
            "details": {"causes": causes.map(|message| serde_json::json!({"message": message}))},
        });
        let message = Failure::answered(422, None, body.to_string().as_bytes()).to_string();
        assert!(message.len() <= MAX_MESSAGE);
        for part in [
            "Job",
            "field is immutable",
            "must be a label",
            "may not be set",
        ] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn an_answer_from_a_proxy_says_nothing_about_the_request() {
        for (code, class) in [
            (400, Class::Refused),
            (403, Class::Refused),
            (409, Class::Conflict),
            (422, Class::Invalid),
            (429, Class::Unavailable),
            (500, Class::Unavailable),
        ] {
            let answer = |body: &str| Failure::answered(code, None, body.as_bytes()).class();
            assert_eq!(answer(r#"{"status":"Failure"}"#), class, "{code}");
            assert_eq!(answer("<html>"), Class::Unavailable, "{code}");
        }
    }

    #[test]
    fn a_quota_is_not_a_lack_of_rights() {
        let answer =
            |message: &str| Failure::from(Status::failure(message, "Forbidden").with_code(403));
        assert!(
            answer(r#"widgets is forbidden: User "a" cannot list resource "widgets""#).is_denied()
        );
        assert!(!answer(r#"widgets "a" is forbidden: exceeded quota: kbind"#).is_denied());
    }
}
