//! What a failed request answers: a status, and a sentence with the cause and the next step.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use kbind_api::gateway::ErrorBody;
use kbind_client::{Class, Failure};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message is shown to the caller and logged, so it never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
}

macro_rules! constructors {
    ($($name:ident => $status:ident,)+) => {
        $(pub fn $name(message: impl Into<String>) -> Self {
            Self::new(StatusCode::$status, message)
        })+
    };
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    constructors! {
        bad_request => BAD_REQUEST,
        unauthorized => UNAUTHORIZED,
        forbidden => FORBIDDEN,
        not_found => NOT_FOUND,
        conflict => CONFLICT,
        gone => GONE,
        internal => INTERNAL_SERVER_ERROR,
        bad_gateway => BAD_GATEWAY,
        unavailable => SERVICE_UNAVAILABLE,
        timeout => GATEWAY_TIMEOUT,
    }

    /// A failed call to the provider's API server. `step` completes "cannot …".
    pub fn cluster(step: &str, failure: &Failure) -> Self {
        if failure.class() != Class::Unavailable {
            return Self::bad_gateway(format!(
                "cannot {step}: the provider's API server refused the gateway ({failure}); tell the provider's admin"
            ));
        }
        tracing::warn!(step, error = %failure, "the API server is unavailable");
        Self::unavailable(format!(
            "cannot {step}: the provider's API server is unavailable; try again shortly"
        ))
    }
}

/// A caller's text, quoted and cut short enough for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(120)])
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let body = Json(ErrorBody {
            error: self.message.clone(),
        });
        let mut response = (self.status, body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // For the layers that log it, and that show it to a browser as a page.
        response.extensions_mut().insert(self);
        response
    }
}
