//! Why a request is not served, as its sender is told.

use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use kbind_link::websocket::REFUSAL;

use super::access::Refusal;
use crate::metrics::{self, Cause};

pub struct Refused {
    status: StatusCode,
    message: String,
    header: Option<(HeaderName, String)>,
}

impl Refused {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            header: None,
        }
    }

    pub fn with(self, name: HeaderName, value: String) -> Self {
        Self {
            header: Some((name, value)),
            ..self
        }
    }

    /// Says that the cause is likely to pass.
    pub fn for_now(self) -> Self {
        self.with(RETRY_AFTER, "1".to_owned())
    }

    pub fn over_limit(message: String) -> Self {
        metrics::failed(Cause::Limit, &message);
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub fn into_response(self) -> Response<String> {
        let mut answer = Response::new(format!("{}\n", self.message));
        *answer.status_mut() = self.status;
        let plain = [
            (CONNECTION, "close"),
            (CONTENT_TYPE, "text/plain; charset=utf-8"),
        ];
        let headers = plain
            .map(|(name, value)| (name, value.to_owned()))
            .into_iter();
        for (name, value) in headers.chain([(REFUSAL, self.message)]).chain(self.header) {
            if let Ok(value) = HeaderValue::try_from(value) {
                answer.headers_mut().insert(name, value);
            }
        }
        answer
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        let refused = match refusal {
            Refusal::Rejected => Self::new(
                StatusCode::UNAUTHORIZED,
                "the token is not one for the tunnel, has expired, or its Grant has been revoked",
            ),
            Refusal::Unavailable(failure) => {
                tracing::warn!("cannot review a token: {failure}");
                let message = "the provider cannot check the token just now";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, message).for_now()
            }
        };
        metrics::failed(Cause::Token, &refused.message);
        refused
    }
}
