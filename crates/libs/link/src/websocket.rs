//! Both sides of the HTTP upgrade with which a link begins.

use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::client::ClientRequestBuilder;
use tokio_tungstenite::tungstenite::handshake::server::create_response;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::{WebSocketStream, client_async_with_config, tungstenite};

use crate::{Budget, Driver, Link};

/// The name of the subprotocol, which stands for the frames of this version.
pub const PROTOCOL: &str = "v1.tunnel.kbind.io";
/// Says why an upgrade is refused, since a WebSocket client does not wait for the body.
pub const REFUSAL: HeaderName = HeaderName::from_static("kbind-refusal");
/// How much to read from the network at once. Under TLS this takes a buffer of that size.
pub const READ_AHEAD: usize = 128 << 10;
pub(crate) const MAX_MESSAGE: usize = 512 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub(crate) type WebSocket = WebSocketStream<Box<dyn Transport>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error(
        "the answer is {0}, and not a tunnel server's; check that this path is routed to one, with WebSockets allowed"
    )]
    Misrouted(StatusCode),
    #[error("{0}")]
    Failed(String),
}

fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        // The library fills this much with zeros before each read, however little arrives.
        .read_buffer_size(16 << 10)
        .write_buffer_size(0)
        .max_message_size(Some(MAX_MESSAGE))
        .max_frame_size(Some(MAX_MESSAGE))
}

/// Asks for a link over `transport`, which leads to the `ws` or `wss` URL.
pub async fn connect(
    transport: Box<dyn Transport>,
    url: Uri,
    token: &str,
    budget: Budget,
) -> Result<(Link, Driver), Error> {
    let request = ClientRequestBuilder::new(url)
        .with_sub_protocol(PROTOCOL)
        .with_header(AUTHORIZATION.as_str(), format!("Bearer {token}"));
    match client_async_with_config(request, transport, Some(config())).await {
        Ok((socket, _)) => Ok(Driver::new(socket, budget)),
        Err(tungstenite::Error::Http(answer)) => Err(match answer.headers().get(REFUSAL) {
            Some(reason) => {
                let reason = String::from_utf8_lossy(reason.as_bytes());
                Error::Refused(answer.status(), reason.into_owned())
            }
            None => Error::Misrouted(answer.status()),
        }),
        Err(error) => Err(Error::Failed(error.to_string())),
    }
}

/// The answer that agrees to a request for a link, or why it is not such a request.
pub fn agree(request: &Request<()>) -> Result<Response<()>, String> {
    let mut answer = create_response(request).map_err(|error| error.to_string())?;
    let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter();
    let mut offers = offers.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    if !offers.any(|offer| offer.trim() == PROTOCOL) {
        return Err(format!("it does not offer the subprotocol {PROTOCOL}"));
    }
    let protocol = HeaderValue::from_static(PROTOCOL);
    answer
        .headers_mut()
        .insert(SEC_WEBSOCKET_PROTOCOL, protocol);
    Ok(answer)
}

/// The link over a connection on which the answer of [`agree`] has been sent.
pub async fn accept(transport: Box<dyn Transport>, budget: Budget) -> (Link, Driver) {
    Driver::new(upgraded(transport, Role::Server).await, budget)
}

pub(crate) async fn upgraded(transport: Box<dyn Transport>, role: Role) -> WebSocket {
    WebSocketStream::from_raw_socket(transport, role, Some(config())).await
}
