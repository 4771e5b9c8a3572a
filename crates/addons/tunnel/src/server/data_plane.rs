//! The verbs of instances.
//!
//! A call has an [`address`]. Its [`instance`] is read afresh, with the caller's right to that verb,
//! and the instance's Template says what the verb means. Most are passed on by the [`proxy`], and
//! [`exec`] is translated first.

mod address;
mod exec;
mod instance;
mod proxy;
mod templates;

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{ALLOW, CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::authentication::v1::UserInfo;
use kbind_api::templates::data_plane::{DataPlane, EXEC, Endpoint, Exec, SYNC};
use kbind_link::Pipe;
use tokio::io::AsyncWriteExt;

pub use self::address::Address;
use self::instance::Instance;
pub use self::proxy::Exchange;
pub use self::templates::Templates;
use super::refusal::Refused;
use super::session::Shared;
use crate::claims::Claims;

pub type Body = BoxBody<Bytes, hyper::Error>;

pub enum Who {
    Tenant(Claims),
    /// One of the provider's own.
    User(UserInfo),
}

enum Verb<'a> {
    Status,
    Proxy(&'a Endpoint),
    /// With the endpoint whose Service runs it.
    Exec(Exec, &'a Endpoint),
}

fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never| match never {})
        .boxed()
}

pub fn whole(answer: Response<String>) -> Response<Body> {
    answer.map(body)
}

/// Serves the one call of a link's stream.
pub async fn serve_stream(server: &Shared, claims: &Claims, mut pipe: Pipe) {
    let (who, exchange) = (Who::Tenant(claims.clone()), Exchange::default());
    let answer = service_fn(|request: Request<Incoming>| async {
        let answer = async {
            call(
                server,
                &who,
                &Address::parse(request.uri())?,
                request,
                &exchange,
            )
            .await
        };
        Ok::<_, Infallible>(answer.await.unwrap_or_else(|it| whole(it.into_response())))
    });
    // An upgrade takes its socket with it, and a pipe that is dropped would be reset.
    let (near, far) = tokio::io::duplex(64 << 10);
    let serve = async {
        let connection = http1::Builder::new().serve_connection(TokioIo::new(far), answer);
        // A failure is the client's: it has left, or speaks no HTTP.
        if connection.with_upgrades().await.is_ok() {
            exchange.finish().await;
        }
    };
    let ((mut from_client, mut to_client), (mut answers, mut requests)) =
        (tokio::io::split(&mut pipe), tokio::io::split(near));
    let upwards = async {
        // What is left of a request that has been answered is read too, so that its sender gets to the answer.
        if tokio::io::copy(&mut from_client, &mut requests)
            .await
            .is_err()
        {
            let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
        }
        let _ = requests.shutdown().await;
        std::future::pending::<()>().await;
    };
    let downwards = async {
        tokio::join!(serve, async move {
            tokio::io::copy(&mut answers, &mut to_client).await
        })
    };
    tokio::select! {
        () = upwards => {}
        _ = downwards => {}
    }
    pipe.finish().await;
}

pub async fn call(
    server: &Shared,
    who: &Who,
    address: &Address,
    request: Request<Incoming>,
    exchange: &Exchange,
) -> Result<Response<Body>, Refused> {
    let instance = Instance::find(server, who, address, &request).await?;
    let verb = verb(&instance.template.plane, address, request.method())?;
    instance.check_term(address)?;
    if let Verb::Proxy(endpoint) | Verb::Exec(_, endpoint) = verb {
        instance.check_mode(endpoint)?;
    }
    let mut answer = match verb {
        Verb::Status => {
            instance.record_activity().await?;
            let mut answer = Response::new(body(instance.status().to_string()));
            answer
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            answer
        }
        Verb::Proxy(endpoint) => {
            let path = address.upstream(&endpoint.upstream_path);
            let upstream = instance.upstream(endpoint, &endpoint.port).await?;
            exchange
                .forward(&upstream, endpoint, &path, request.map(BodyExt::boxed))
                .await?
        }
        Verb::Exec(limits, endpoint) => {
            let request = exec::translate(&instance, who, address, limits, request).await?;
            let upstream = instance.upstream(endpoint, EXEC).await?;
            exchange
                .forward(&upstream, &Endpoint::default(), "/exec", request)
                .await?
        }
    };
    // Each call is admitted with its connection.
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        answer
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(answer)
}

fn verb<'a>(plane: &'a DataPlane, address: &Address, method: &Method) -> Result<Verb<'a>, Refused> {
    let component = address
        .component
        .as_ref()
        .map(|name| plane.components.get(name));
    let endpoints = component.map_or(Some(&plane.endpoints), |it| Some(&it?.endpoints));
    let endpoint = |verb| endpoints?.get(verb);
    let exec = component
        .flatten()
        .and_then(|it| it.exec)
        .filter(|_| address.verb == EXEC);
    let only = |method: &str| vec![method.to_owned()];
    let (verb, methods) = match (endpoint(&*address.verb), exec.zip(endpoint(SYNC))) {
        (_, Some((limits, endpoint))) => (Verb::Exec(limits, endpoint), only("POST")),
        (Some(endpoint), _) if endpoint.from_status => (Verb::Status, only("GET")),
        (Some(endpoint), _) if endpoint.methods.is_empty() => (Verb::Proxy(endpoint), only("GET")),
        (Some(endpoint), _) => (Verb::Proxy(endpoint), endpoint.methods.clone()),
        (None, None) => {
            let (asked, verbs) = (address.term(), plane.verbs().join(", "));
            let message = format!("the service has no verb {asked}; it has {verbs}");
            return Err(Refused::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
    };
    if !methods
        .iter()
        .any(|it| it.eq_ignore_ascii_case(method.as_str()))
    {
        let allowed = methods.join(", ").to_uppercase();
        let message = format!(
            "the verb {} takes {allowed}, and not {method:.20}",
            address.term()
        );
        return Err(Refused::new(StatusCode::METHOD_NOT_ALLOWED, message).with(ALLOW, allowed));
    }
    Ok(verb)
}
