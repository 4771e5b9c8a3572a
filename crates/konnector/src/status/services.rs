//! The part of a binding's status that the tunnel agent writes, for when no agent does.

use kbind_api::conditions::{self, Reason, SERVICES_REACHABLE, Setter};
use kbind_api::core::{Binding, BindingStatus};

pub fn report(binding: &Binding, status: &mut BindingStatus) {
    if binding.spec.services.is_empty() {
        status.services.clear();
        status
            .conditions
            .retain(|it| it.type_ != SERVICES_REACHABLE);
    } else if conditions::find(&status.conditions, SERVICES_REACHABLE).is_none() {
        without_agent(status);
    }
}

pub fn without_agent(status: &mut BindingStatus) {
    status.services.clear();
    let (generation, now) = (status.observed_generation, jiff::Timestamp::now());
    let message = "no tunnel agent reports on it; set tunnel.enabled in the konnector's chart, or check the agent's pods";
    Setter::new(&mut status.conditions, generation, now).set(
        SERVICES_REACHABLE,
        false,
        Reason::TunnelUnavailable,
        message,
    );
}
