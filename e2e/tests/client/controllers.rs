//! When a `Controller` reconciles an object, and what it writes.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kbind_client::backoff::Backoff;
use kbind_controller::{Cache, Controller, Requeue, Retry, Writer};
use kbind_e2e::{Result, ensure, eventually, holds};
use tokio::sync::Semaphore;

use crate::gadgets::{Gadget, GadgetStatus, Gadgets};

/// How long a test looks for something that must not happen.
const QUIET: Duration = Duration::from_millis(400);

fn cache(gadgets: &Gadgets) -> Cache<Gadget> {
    Cache::builder(gadgets.api.client(), gadgets.api.query(&gadgets.namespace)).start()
}

async fn beside(
    controller: impl Future<Output = Infallible>,
    test: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        never = Box::pin(controller) => match never {},
        outcome = Box::pin(test) => outcome,
    }
}

/// Waits until `count` gives `wanted`, and requires that it stays there.
async fn settles_at(wanted: usize, count: impl Fn() -> usize) -> Result<()> {
    let check = async || {
        ensure!(count() == wanted, "it is {}", count());
        Ok(())
    };
    eventually(&format!("a count of {wanted}"), &check).await?;
    holds(QUIET, &format!("the count stays {wanted}"), &check).await
}

#[tokio::test]
async fn a_failing_object_waits_longer_each_time_until_it_succeeds() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    gadgets.put("a", 1).await?;
    let backoff = Backoff::new(Duration::from_millis(40), Duration::from_mins(1));
    let controller = Controller::new(&gadgets.api).with_backoff(backoff);
    let (cache, starts) = (cache(&gadgets), RefCell::new(Vec::new()));
    let reconcile = |_| async {
        starts.borrow_mut().push(Instant::now());
        let not_before = match starts.borrow().len() {
            1 => Some(Duration::from_millis(300)),
            2..=4 => None,
            _ => return Ok(Requeue::OnChange),
        };
        Err(Retry {
            cause: None,
            not_before,
        })
    };
    let test = settles_at(5, || starts.borrow().len());
    beside(controller.run(&cache, reconcile), test).await?;

    // The first pause is the one that was asked for. Jitter takes up to a quarter off the others.
    for (pair, least) in starts.borrow().windows(2).zip([300, 60, 120, 240]) {
        let pause = pair[1] - pair[0];
        assert!(
            pause >= Duration::from_millis(least),
            "{pause:?} < {least} ms"
        );
    }
    Ok(())
}

#[tokio::test]
async fn enqueue_reconciles_that_object_alone_and_ignores_one_that_is_absent() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    tokio::try_join!(gadgets.put("a", 1), gadgets.put("b", 2))?;
    let (controller, cache) = (Controller::new(&gadgets.api), cache(&gadgets));
    let sizes = &RefCell::new(Vec::new());
    let reconcile = |gadget: Arc<Gadget>| async move {
        sizes.borrow_mut().push(gadget.spec.size);
        Ok(Requeue::OnChange)
    };
    let test = async {
        settles_at(2, || sizes.borrow().len()).await?;
        controller.enqueue(gadgets.key("absent"));
        controller.enqueue(gadgets.key("b"));
        settles_at(3, || sizes.borrow().len()).await
    };
    beside(controller.run(&cache, reconcile), test).await?;
    assert_eq!(sizes.borrow()[2], 2);
    Ok(())
}

#[tokio::test]
async fn no_more_objects_are_reconciled_at_once_than_the_bound() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    for name in ["a", "b", "c", "d", "e"] {
        gadgets.put(name, 1).await?;
    }
    let controller = Controller::new(&gadgets.api).with_concurrency(2);
    let (cache, started, may_end) = (cache(&gadgets), Cell::new(0), Semaphore::new(0));
    let reconcile = |_| async {
        started.set(started.get() + 1);
        may_end.acquire().await.unwrap().forget();
        Ok(Requeue::OnChange)
    };
    let test = async {
        settles_at(2, || started.get()).await?;
        may_end.add_permits(1);
        settles_at(3, || started.get()).await
    };
    beside(controller.run(&cache, reconcile), test).await
}

#[tokio::test]
async fn status_is_written_once_for_a_change_even_if_the_reconcile_fails() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    gadgets.put("a", 1).await?;
    let controller = Controller::new(&gadgets.api);
    let writer = Writer::new(gadgets.api.clone(), cache(&gadgets));
    let reconcile = |gadget: Arc<Gadget>, _| async move {
        let size = gadget.spec.size;
        let outcome = if size == 1 {
            Ok(Requeue::OnChange)
        } else {
            Err(Retry::default())
        };
        (GadgetStatus { size }, outcome)
    };
    let count_writes = || {
        let exchanges = gadgets.relay.exchanges().into_iter();
        exchanges
            .filter(|exchange| exchange.request.is_write())
            .count()
    };
    let test = async {
        let object = gadgets
            .relay
            .cluster()
            .object(&gadgets.api.name(), &gadgets.namespace, "a");
        for (size, total) in [(1, 1), (2, 2)] {
            gadgets.put("a", size).await?;
            object
                .eventually("its status", |gadget| gadget["status"]["size"] == size)
                .await?;
            controller.enqueue(gadgets.key("a"));
            settles_at(total, count_writes).await?;
        }
        Ok(())
    };
    beside(controller.run_with_status(&writer, reconcile), test).await
}
