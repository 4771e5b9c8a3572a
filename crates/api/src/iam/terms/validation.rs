//! What is wrong with the terms of an Export or a Grant, whichever cluster they are in.

use kbind_jsonpath::Template;

use super::Terms;
use crate::catalog::Limits;
use crate::conditions::Reason;
use crate::core::{Direction, LogRule, RelatedResource, ServiceRule};

type Invalid = (Reason, String);

impl Terms {
    /// Each thing that is wrong, with its reason. `is_isolated` means `Tenant` isolation.
    pub fn validate(&self, is_isolated: bool) -> Vec<(Reason, String)> {
        let has_limits = self.limits.is_some_and(|set| set != Limits::default());
        let needs_isolation = has_limits
            || !self.endpoints.is_empty()
            || self.needs_tunnel()
            || self.retention.is_some();
        let unsupported = (!is_isolated && needs_isolation).then(|| {
            let message = "retention, limits, endpoints, services and logs need isolation: Tenant";
            (Reason::IsolationUnsupported, message.to_owned())
        });
        let rules = self.related_resources.iter();
        let rules = rules.map(|rule| self.check_rule(rule, is_isolated));
        let endpoints = self.endpoints.iter();
        let endpoints = endpoints.map(|e| self.template("endpoints", &e.api, &e.service).map(drop));
        let services = self.services.iter();
        let services = services.map(|it| self.check_service(it));
        let logs = self.logs.iter();
        let logs = logs.map(|it| self.check_logs(it));
        let others = rules.chain(endpoints).chain(services).chain(logs);
        let others = others.filter_map(Result::err);
        unsupported.into_iter().chain(others).collect()
    }

    fn check_rule(&self, rule: &RelatedResource, is_isolated: bool) -> Result<(), Invalid> {
        if !rule.group.is_empty() {
            return Err(invalid(format!(
                "relatedResources: {} are in the group \"\", not {:?}",
                rule.resource.plural(),
                rule.group
            )));
        }
        let Some(selector) = &rule.selector else {
            return Ok(());
        };
        let labels = selector.label_selector.clone();
        if let Some(Err(error)) = labels.map(kube::core::Selector::try_from) {
            return Err(invalid(format!("relatedResources: {error}")));
        }
        for reference in &selector.references {
            if !is_isolated {
                let message = "references need isolation: Tenant, because a Go konnector would read one as \"all of them\"";
                return Err((Reason::IsolationUnsupported, message.to_owned()));
            }
            let template = self.template("relatedResources", &reference.api, &reference.name)?;
            if rule.direction == Direction::FromConsumer && template.may_read("status") {
                return Err(invalid(format!(
                    "relatedResources: the FromConsumer reference {:?} may read status, which konnectors refuse",
                    reference.name
                )));
            }
        }
        Ok(())
    }

    fn check_service(&self, ServiceRule { api, name, .. }: &ServiceRule) -> Result<(), Invalid> {
        self.template("services", api, name)?;
        let fits =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c.is_whitespace();
        fixed_text(name).chars().all(fits).then_some(()).ok_or_else(|| {
        invalid(format!("services: {name:?} can give no name of a Service; write it as in {{.metadata.name}}-rw"))
    })
    }

    fn check_logs(&self, LogRule { api, selector }: &LogRule) -> Result<(), Invalid> {
        self.template("logs", api, selector)?;
        let text = fixed_text(selector);
        let fits =
            |c: char| c.is_ascii_alphanumeric() || "-_./=!,()".contains(c) || c.is_whitespace();
        let is_valid =
            text.chars().all(fits) && text.matches('(').count() == text.matches(')').count();
        is_valid.then_some(()).ok_or_else(|| {
        invalid(format!("logs: {selector:?} can give no label selector; write it as in app={{.metadata.name}}"))
    })
    }

    fn template(&self, field: &str, api: &str, text: &str) -> Result<Template, Invalid> {
        if !self.apis.iter().any(|listed| listed.name == api) {
            return Err(invalid(format!("{field}: {api:?} is not one of spec.apis")));
        }
        Template::parse(text).map_err(|error| invalid(format!("{field}: {error} {text:?}")))
    }
}

fn invalid(message: String) -> Invalid {
    (Reason::InvalidSpec, message)
}

/// What a template has outside its braces.
fn fixed_text(template: &str) -> String {
    let pieces = template.split('{');
    pieces
        .map(|piece| piece.rsplit('}').next().unwrap_or(piece))
        .collect()
}
