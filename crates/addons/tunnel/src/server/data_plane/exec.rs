//! From a caller's `exec` to the agent's, whose ids say who has asked and for what.

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use kbind_api::templates::data_plane::Exec;
use kbind_dev::exec::{self, Action, Call, DEFAULT_SECONDS, MAX_BODY_BYTES, MAX_SECONDS};
use kbind_dev::{bare, digest};
use serde_json::json;

use super::instance::Instance;
use super::{Address, Body, Who, body};
use crate::server::refusal::Refused;

pub async fn translate(
    instance: &Instance<'_>,
    who: &Who,
    address: &Address,
    limits: Exec,
    request: Request<Incoming>,
) -> Result<Request<Body>, Refused> {
    let bad = |message: String| Refused::new(StatusCode::BAD_REQUEST, message);
    let (head, given) = request.into_parts();
    let given = Limited::new(given, MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(|_| {
            Refused::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request is cut short, or larger than 2 MiB",
            )
        })?;
    let call: Call = serde_json::from_slice(&given.to_bytes())
        .map_err(|error| bad(format!("the body is not valid: {error}")))?;
    // It is the same with each new token, so a session outlives one.
    let caller_key = digest([match who {
        Who::Tenant(claims) => claims.user.as_str(),
        Who::User(user) => user.username.as_deref().unwrap_or_default(),
    }]);
    let mut request = exec::Request {
        action: call.action,
        session_id: call.session_id,
        request_id: call.request_id,
        argv: call.argv,
        ..exec::Request::default()
    };
    let starts = call.action == Some(Action::Start);
    if starts {
        let key = head
            .headers
            .get("idempotency-key")
            .and_then(|it| it.to_str().ok());
        let key = key.filter(|it| !it.is_empty());
        let key = key.ok_or_else(|| bad("start needs an Idempotency-Key header".to_owned()))?;
        let most = Some(limits.max_timeout_seconds)
            .filter(|it| *it > 0)
            .unwrap_or(MAX_SECONDS);
        let seconds = match call.timeout_seconds {
            0 => most.min(DEFAULT_SECONDS),
            seconds if seconds <= most => seconds,
            _ => {
                return Err(bad(format!(
                    "a command may take at most {most} seconds here"
                )));
            }
        };
        let what = json!([
            request.argv,
            call.workdir,
            seconds,
            call.source_revision,
            bare(&call.source_digest)
        ]);
        request = exec::Request {
            session_id: digest([&caller_key, &address.name, &address.term(), key])[..32].to_owned(),
            request_id: Some(request.request_id)
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| key.to_owned()),
            fingerprint: digest([what.to_string()]),
            work_dir: call.workdir,
            timeout_ms: seconds * 1000,
            max_output_bytes: limits.max_output_bytes,
            source_revision: call.source_revision,
            source_digest: call.source_digest,
            any_source: call.any_source,
            ..request
        };
    }
    request.caller_key = caller_key;
    request.check().map_err(bad)?;
    if let Some(refused) = instance.why_not_ready().filter(|_| starts) {
        return Err(refused);
    }
    let request = Request::post("/").body(body(json!(request).to_string()));
    request.map_err(|error| bad(error.to_string()))
}
