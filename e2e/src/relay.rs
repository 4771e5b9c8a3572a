//! A loopback relay before an API server, which a test can make misbehave.
//!
//! A connection is accepted by [`line`], with a certificate from the cluster's own authority. Each
//! request is recorded and meets the test's rule in [`exchange`]. What the API server answers to
//! lists and watches passes through [`feed`].

mod exchange;
mod feed;
mod line;
mod request;

use std::sync::{Arc, Mutex};

use anyhow::Result;
pub use exchange::{Action, Exchange};
pub use request::Request;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, machine::lock};

type Rule = Arc<dyn Fn(&Request) -> Action + Send + Sync>;

/// Dropping it closes its connections.
pub struct Relay {
    cluster: Cluster,
    url: String,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

struct Shared {
    /// The API server's URL.
    server: String,
    rule: Mutex<Option<Rule>>,
    record: Mutex<Vec<Exchange>>,
    line: line::Line,
    feeds: watch::Sender<feed::Feeds>,
    outdated: feed::Outdated,
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let shared = Arc::new(Shared {
            server: cluster.server().into(),
            rule: Mutex::default(),
            record: Mutex::default(),
            line: line::Line::new(cluster)?,
            feeds: watch::Sender::default(),
            outdated: Mutex::default(),
        });
        Ok(Self {
            cluster: cluster.clone(),
            url,
            _listener: AbortOnDropHandle::new(tokio::spawn(line::listen(listener, shared.clone()))),
            shared,
        })
    }

    /// The cluster behind it, as its admin and not through the relay.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A kubeconfig that leads through the relay.
    pub fn kubeconfig_for(&self, token: &str, namespace: &str) -> String {
        self.cluster
            .kubeconfig_for(token, namespace)
            .replace(self.cluster.server(), &self.url)
    }

    /// Every request so far, in order of arrival.
    pub fn exchanges(&self) -> Vec<Exchange> {
        lock(&self.shared.record).clone()
    }

    /// Decides what becomes of each request from now on.
    pub fn rule(&self, rule: impl Fn(&Request) -> Action + Send + Sync + 'static) {
        *lock(&self.shared.rule) = Some(Arc::new(rule));
    }

    /// Lets every request pass again.
    pub fn lift_rule(&self) {
        lock(&self.shared.rule).take();
    }

    /// Leaves the objects whose JSON matches out of lists and watches, so that many services can
    /// share a cluster and each believe that it is alone.
    pub fn hide(&self, hidden: impl Fn(&str) -> bool + Send + Sync + 'static) {
        let feeds = &self.shared.feeds;
        feeds.send_modify(|feeds| feeds.hidden = Some(Arc::new(hidden)));
    }

    /// Drops the events of these watches, until [`hear`](Self::hear).
    pub fn deafen(&self, deaf: impl Fn(&Request) -> bool + Send + Sync + 'static) {
        let feeds = &self.shared.feeds;
        feeds.send_modify(|feeds| feeds.deaf = Some(Arc::new(deaf)));
    }

    /// Lets events pass again. A watch that has missed one ends with 410, as a real one would.
    pub fn hear(&self) {
        self.shared.feeds.send_modify(|feeds| feeds.deaf = None);
    }

    /// Ends every watch with 410. The list that follows each shows the cluster as it was at
    /// `revision`, if one is given.
    pub fn expire_watches(&self, revision: Option<&str>) {
        self.shared.feeds.send_modify(|feeds| {
            feeds.era += 1;
            feeds.revision = revision.map(Into::into);
        });
    }

    /// Closes every connection, and each new one until [`reopen`](Self::reopen).
    pub fn refuse(&self) {
        self.shared.line.fates().closed.cancel();
    }

    /// Reads and discards all that every connection sends, and closes none.
    pub fn swallow(&self) {
        self.shared.line.fates().silent.cancel();
    }

    /// Serves new connections again. Those that were swallowed stay so.
    pub fn reopen(&self) {
        self.shared.line.reopen();
    }

    /// Closes every connection once.
    pub fn cut(&self) {
        self.refuse();
        self.reopen();
    }

    /// How many connections the client holds open.
    pub fn connections(&self) -> usize {
        self.shared.line.connections()
    }
}
