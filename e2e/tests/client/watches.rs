//! A watch misses nothing across a break, and lists again only when it must.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kbind_client::Item;
use kbind_client::watch::{self, Event};
use kbind_e2e::relay::{Action, Request};
use kbind_e2e::{Context, Result, TIMEOUT};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::gadgets::{Gadget, Gadgets};

/// The events of a watch, each as a few words.
struct Events {
    lines: mpsc::UnboundedReceiver<String>,
    _watch: AbortOnDropHandle<Infallible>,
}

impl Events {
    fn of(gadgets: &Gadgets) -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        let sink = move |event: Event<Gadget>| {
            let _ = sender.send(match event {
                Event::Applied(gadget) => format!("{}={}", gadget.key().name, gadget.spec.size),
                Event::Deleted(gadget) => format!("{} deleted", gadget.key().name),
                Event::Listed(_) => "Listed".to_owned(),
                Event::Failed(_) => "Failed".to_owned(),
                other => format!("{other:?}"),
            });
        };
        let (client, query) = (gadgets.api.client(), gadgets.api.query(&gadgets.namespace));
        let watch = tokio::spawn(watch::run(client.clone(), query, sink));
        Self {
            lines,
            _watch: AbortOnDropHandle::new(watch),
        }
    }

    async fn next_are(&mut self, expected: &[&str]) -> Result<()> {
        for wanted in expected {
            let line = tokio::time::timeout(TIMEOUT, self.lines.recv()).await?;
            assert_eq!(line.context("no watch")?, *wanted, "among {expected:?}");
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_watch_that_is_cut_resumes_where_it_was_without_a_list() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    gadgets.put("a", 1).await?;
    let mut events = Events::of(&gadgets);
    events
        .next_are(&["Listing", "a=1", "Listed", "Watching"])
        .await?;
    let doomed = gadgets.put("b", 1).await?;
    events.next_are(&["b=1"]).await?;

    gadgets.relay.swallow();
    gadgets.put("a", 2).await?;
    gadgets.delete(&doomed).await?;
    gadgets.relay.cut();
    events
        .next_are(&["Failed", "Watching", "a=2", "b deleted"])
        .await
}

#[tokio::test]
async fn a_watch_that_is_too_old_lists_again_and_reports_no_failure() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    let doomed = gadgets.put("a", 1).await?;
    let mut events = Events::of(&gadgets);
    events
        .next_are(&["Listing", "a=1", "Listed", "Watching"])
        .await?;

    gadgets.relay.deafen(|_| true);
    gadgets.delete(&doomed).await?;
    gadgets.put("b", 1).await?;
    gadgets.relay.expire_watches(None);
    events
        .next_are(&["Listing", "b=1", "Listed", "Watching"])
        .await
}

#[tokio::test]
async fn a_list_and_a_watch_each_wait_as_long_as_a_busy_server_asks() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    gadgets.put("a", 1).await?;
    let was_refused = [AtomicBool::new(false), AtomicBool::new(false)];
    gadgets.relay.rule(move |request: &Request| {
        if was_refused[usize::from(request.is_watch())].swap(true, Relaxed) {
            Action::Pass
        } else {
            Action::Throttle(1)
        }
    });
    let mut events = Events::of(&gadgets);
    events
        .next_are(&["Listing", "Failed", "Listing", "a=1", "Listed"])
        .await?;
    events.next_are(&["Failed", "Watching"]).await?;

    let exchanges = gadgets.relay.exchanges();
    let refused = exchanges.windows(2).filter(|pair| pair[0].answer.is_none());
    let pauses: Vec<_> = refused
        .map(|pair| pair[1].arrived - pair[0].arrived)
        .collect();
    assert_eq!(pauses.len(), 2);
    assert!(
        pauses.iter().all(|pause| *pause >= Duration::from_secs(1)),
        "{pauses:?}"
    );
    Ok(())
}
