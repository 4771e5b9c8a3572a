//! Reads the JSON body of a request, and tells the caller what is wrong with it.

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// A JSON body, whatever its `Content-Type` says. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let cause = cause.to_string();
            Error::bad_request(format!(
                "the body is not the JSON that this route takes: {}",
                &cause[..cause.floor_char_boundary(200)]
            ))
        };
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|error| invalid(&error))?;
        let text = kbind_text::yaml::text(&bytes).map_err(|error| invalid(&error))?;
        let text = if text.trim().is_empty() { "{}" } else { &text };
        // serde would take a list as the fields in their order.
        if !text.trim_start().starts_with('{') {
            return Err(invalid(&"expected an object"));
        }
        serde_json::from_str(text)
            .map(Self)
            .map_err(|error| invalid(&error))
    }
}
