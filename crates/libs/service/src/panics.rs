//! A panic ends the process. With one task dead the rest would look healthy and do nothing, and a
//! restart loses nothing, since a service keeps no state of its own.
//!
//! The exception is the answer to one HTTP request, or any caller could stop the service.

tokio::task_local! {
    static CONTAINED: ();
}

pub(crate) fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !is_contained() {
            std::process::exit(101);
        }
    }));
}

/// Runs `work` so that a panic in it ends only the task that awaits it.
pub async fn contain<T>(work: impl Future<Output = T>) -> T {
    CONTAINED.scope((), work).await
}

/// Whether a panic here would leave the process running.
pub fn is_contained() -> bool {
    CONTAINED.try_with(|()| ()).is_ok()
}
