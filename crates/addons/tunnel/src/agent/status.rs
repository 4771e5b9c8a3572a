//! The agent's part of a binding's status.

use kbind_api::conditions::{Reason, SERVICES_REACHABLE, Setter};
use kbind_api::core::{Binding, BindingStatus, BoundService};
use kbind_api::tunnel::Obstacle;
use kbind_client::Key;
use kbind_controller::Problem;
use kbind_text::shorten;

const LISTED: usize = 50;
const MAX_MESSAGE: usize = 1024;

/// How one Service stands.
pub struct Report {
    pub key: Key,
    pub ports: Vec<u16>,
    pub problem: Option<Problem>,
}

/// The provider's word, as one of the reasons that it may give.
pub fn problem_of(obstacle: &Obstacle) -> Problem {
    let mut reasons = [Reason::Pending, Reason::ServiceUnreachable].into_iter();
    let reason = reasons.find(|it| it.as_str() == obstacle.reason);
    Problem::new(reason.unwrap_or(Reason::ServiceRefused), &obstacle.message)
}

/// `reports` is an error if something stands in the way of all of the binding's Services.
pub fn of(binding: &Binding, reports: &Result<Vec<Report>, Problem>) -> BindingStatus {
    let mut status = binding.status.clone().unwrap_or_default();
    let all = reports.as_deref().unwrap_or_default();
    let failing = || all.iter().filter(|it| it.problem.is_some());
    let listed = failing().chain(all.iter().filter(|it| it.problem.is_none()));
    let listed = listed.take(LISTED).map(
        |Report {
             key,
             ports,
             problem,
         }| BoundService {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            ports: ports.clone(),
            reason: problem
                .as_ref()
                .map_or(Reason::AsExpected, |it| it.reason)
                .to_string(),
            message: problem
                .as_ref()
                .map(|it| shorten(&it.message, MAX_MESSAGE).into_owned()),
        },
    );
    status.services = listed.collect();
    let first = failing().find_map(|report| {
        let (problem, count) = (report.problem.as_ref()?, failing().count());
        let message = format!(
            "{count} of {} cannot be reached, such as {}: {problem}",
            all.len(),
            report.key
        );
        Some(Problem::new(problem.reason, message))
    });
    let otherwise = match all.len() {
        0 => "the tunnel is open, and no object names a Service yet".to_owned(),
        count => format!("{count} of {count} can be reached"),
    };
    let (generation, now) = (binding.metadata.generation, jiff::Timestamp::now());
    let mut setter = Setter::new(&mut status.conditions, generation, now);
    let problem = reports.as_ref().err().or(first.as_ref());
    Problem::report(problem, &mut setter, SERVICES_REACHABLE, &otherwise);
    status
}
