//! The agent's ports. Each stands for one port of one Service, and takes only the pods that may use it.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kbind_client::Key;
use kbind_link::Socket;
use kbind_service::flags::Address;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::pods::Pods;
use super::provider::Provider;
use crate::accept;
use crate::metrics::{self, Cause, Counted};
use crate::sources::Trigger;

/// A new pod can get the address of one that is gone before the watch shows either. So the source of
/// a connection is looked up once more after this time.
const SECOND_LOOK: Duration = Duration::from_secs(10);

/// Where the connections to one port go.
pub struct Route {
    pub service: Key,
    pub provider: Arc<Provider>,
    /// What the tunnel server is asked for.
    pub request: String,
    /// The namespaces besides the Service's own whose pods may connect.
    pub clients: Vec<String>,
    /// Has its binding report anew.
    pub trigger: Trigger,
}

impl Route {
    fn admits(&self, namespace: &str) -> bool {
        *self.service.namespace == *namespace || self.clients.iter().any(|it| it == namespace)
    }
}

/// Which sources a port has had.
#[derive(Default)]
struct Seen {
    pod: AtomicBool,
    stranger: AtomicBool,
}

/// Dropping it closes the port, and resets the connections that came through it.
pub struct Listener {
    route: watch::Sender<Arc<Route>>,
    seen: Arc<Seen>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Listener {
    pub async fn open(
        host: Option<IpAddr>,
        port: u16,
        route: Route,
        pods: &Arc<Pods>,
    ) -> io::Result<Self> {
        let listener = Address::new(host, port).listen().await?;
        let listener = listener.ok_or(io::ErrorKind::InvalidInput)?;
        let (route, routes) = watch::channel(Arc::new(route));
        let seen = Arc::<Seen>::default();
        let task = tokio::spawn(serve(listener, routes, pods.clone(), seen.clone()));
        Ok(Self {
            route,
            seen,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Whether these have had connections, and none from a pod, as in a network that hides their addresses.
    pub fn see_no_pod(all: &[&Self]) -> bool {
        all.iter().any(|it| it.seen.stranger.load(Relaxed))
            && !all.iter().any(|it| it.seen.pod.load(Relaxed))
    }

    /// Open connections go on, unless the new route would refuse them or lead elsewhere.
    pub fn reroute(&self, new: Route) {
        self.route.send_if_modified(|old| {
            let differs = (&old.request, &old.clients) != (&new.request, &new.clients);
            *old = Arc::new(new);
            differs
        });
    }
}

async fn serve(
    listener: TcpListener,
    routes: watch::Receiver<Arc<Route>>,
    pods: Arc<Pods>,
    seen: Arc<Seen>,
) -> Infallible {
    loop {
        let (socket, source) = accept::next(&listener).await;
        tokio::spawn(carry(
            socket,
            source,
            routes.clone(),
            pods.clone(),
            seen.clone(),
        ));
    }
}

async fn carry(
    socket: TcpStream,
    source: IpAddr,
    mut routes: watch::Receiver<Arc<Route>>,
    pods: Arc<Pods>,
    seen: Arc<Seen>,
) {
    let route = routes.borrow().clone();
    let admit = async {
        let refused = |why: &str| (Cause::Refused, why.to_owned());
        let namespace = pods.namespace_of(source).await;
        let kind = if namespace.is_ok() {
            &seen.pod
        } else {
            &seen.stranger
        };
        if !kind.swap(true, Relaxed) {
            (route.trigger)();
        }
        let namespace = namespace.map_err(refused)?;
        if !route.admits(&namespace) {
            let why =
                format!("its pod is in {namespace}, which the binding's clientNamespaces lacks");
            return Err(refused(&why));
        }
        let slot = route.provider.slot().await;
        Ok((
            namespace,
            slot.map_err(|problem| (Cause::Link, problem.message))?,
        ))
    };
    // Unboxed, this would add to the size of every idle connection.
    let (namespace, slot) = match Box::pin(admit).await {
        Ok(admitted) => admitted,
        Err((cause, why)) => {
            metrics::failed(cause, &format!("from {source} to {}: {why}", route.service));
            return socket.abort();
        }
    };
    let _counted = Counted::connection();
    let stream = slot.link().open(route.request.clone(), socket);
    let is_barred = |now: &Arc<Route>| now.request != route.request || !now.admits(&namespace);
    let holds = async {
        tokio::time::sleep(SECOND_LOOK).await;
        !pods.is_elsewhere(source, &namespace)
    };
    tokio::select! {
        false = holds => metrics::failed(Cause::Refused, &format!("{source} has passed to a pod of another namespace")),
        outcome = stream => metrics::ended(outcome),
        _ = routes.wait_for(is_barred) => {}
    }
}
