//! A way to the provider's API server through its tunnel. TLS runs inside it from end to end.
//!
//! A kubeconfig says so with a `proxy-url` of the form `wss://kbind:TOKEN@HOST/tunnel?ca=BASE64`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::FutureExt;
use http::Uri;
use hyper_util::rt::TokioIo;
use kbind_api::tunnel::{PATH, Request};
use kbind_link::{Budget, Event, Pipe};
use tower::{BoxError, service_fn};

use super::endpoint::Endpoint;
use crate::path::{ConnectError, Connector, connector, login};
use crate::rest::escape;

/// The `proxy-url` for the tunnel at the http or https URL `origin`.
pub fn proxy_url(origin: &str, token: &str, ca: Option<&str>) -> String {
    let login = format!("://kbind:{}@", escape(token));
    let url = origin.trim_end_matches('/').replacen("http", "ws", 1);
    let ca = ca.map(|pem| format!("?ca={}", BASE64_URL_SAFE_NO_PAD.encode(pem)));
    url.replacen("://", &login, 1) + PATH + &ca.unwrap_or_default()
}

pub(crate) fn is_proxy(url: &Uri) -> bool {
    matches!(url.scheme_str(), Some("ws" | "wss"))
}

/// A proxy's URL without the tunnel's token, and that token if it has one.
pub(crate) fn split(url: &Uri) -> (String, Option<String>) {
    let text = url.to_string();
    match text.split_once('@').filter(|_| is_proxy(url)) {
        Some((_, rest)) => (
            format!("{}://{rest}", url.scheme_str().unwrap_or_default()),
            login(url).map(|(_, token)| token),
        ),
        None => (text, None),
    }
}

/// Each connection gets a link of its own. `renewed` gives a token that replaces the URL's.
pub(crate) fn path(
    url: &Uri,
    renewed: impl Fn() -> Option<String> + Clone + Send + Sync + 'static,
) -> Result<Connector, ConnectError> {
    let (place, first_token) = split(url);
    let (origin, _) = place.rsplit_once(PATH).unwrap_or((&place, ""));
    let ca = url.query().and_then(|query| query.strip_prefix("ca="));
    let ca = ca
        .map(|text| BASE64_URL_SAFE_NO_PAD.decode(text))
        .transpose();
    let ca = ca.map_err(|_| ConnectError::Tunnel("its CA is not in base64".to_owned()))?;
    let endpoint = Endpoint::new(&origin.replacen("ws", "http", 1), ca.as_deref())?;
    let token = move || renewed().or(first_token.clone()).unwrap_or_default();
    Ok(connector(service_fn(move |_: Uri| {
        open(endpoint.clone(), token.clone()).boxed()
    })))
}

async fn open(
    endpoint: Endpoint,
    token: impl Fn() -> String + Send + Sync + 'static,
) -> Result<TokioIo<Pipe>, BoxError> {
    let mut sent = token();
    let (link, driver) = endpoint.dial(&sent, Budget::default()).await?;
    let pipe = Pipe::new(|socket| link.open(Request::ApiServer.to_json(), socket));
    tokio::spawn(async move {
        let mut listener = |event: Event<'_>| match event {
            // Watches never end, so waiting for them would only put off the same cut.
            Event::Drain => link.close("the tunnel server is stopping"),
            Event::Tick { streams: 0 } => link.close("its connection has ended"),
            Event::Tick { .. } => {
                let current = token();
                if current != sent {
                    link.send_token(&current);
                    sent = current;
                }
            }
            _ => {}
        };
        driver.run(&mut listener).await
    });
    Ok(TokioIo::new(pipe))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_url_gives_back_its_token_and_is_the_same_without_it() {
        let parts = |token| {
            let url = proxy_url("https://a.example:8443/", token, Some("pem"));
            split(&url.parse().unwrap())
        };
        let place = "wss://a.example:8443/tunnel?ca=cGVt".to_owned();
        assert_eq!(parts("a.b"), (place.clone(), Some("a.b".into())));
        assert_eq!(parts("@/ ?"), (place, Some("@/ ?".into())));
        let other = "http://me:secret@proxy:1/";
        assert_eq!(split(&other.parse().unwrap()), (other.into(), None));
    }
}
