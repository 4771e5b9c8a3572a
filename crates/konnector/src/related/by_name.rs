//! Where the provider opens Secrets and ConfigMaps by name, and lists them in the claim's status.
//!
//! A name that the list lacks cannot be read. It counts as absent only if the list is complete and
//! the Grant's rules would have selected it. Otherwise nothing is known, and so nothing is deleted.

use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::iam::released::{Access, Released};
use kbind_client::Object;
use kbind_controller::Problem;

use super::binding_rules::BindingRules;
use super::key::Side;
use super::ownership::is_token;
use super::reconcile::{Interruption, Reconcile};
use super::rule::Rule;
use super::state::BindingProblem;

/// How often a listed name is read anyway, since its version stands still while the issuer is down.
pub const POLL: Duration = Duration::from_secs(50);

/// Why the list does not say what the namespace has.
pub fn incomplete(released: &Released) -> Option<Problem> {
    (!released.complete).then(|| match &released.message {
        Some(message) => Problem::new(Reason::RelatedWithheld, message),
        None => Problem::transient("waiting for the provider's issuer to list what it opens"),
    })
}

impl BindingRules {
    /// The rules that ask for more than the Grant's do, each with the problem that this is.
    pub fn ungranted<'a>(
        &'a self,
        released: &'a Released,
    ) -> impl Iterator<Item = (&'a Rule, Problem)> {
        let rules = self.rules.iter().enumerate();
        let extra =
            rules.filter(|(_, rule)| !self.drained && !rule.entry.is_within(&released.rules));
        extra.map(|(index, rule)| {
            let message = format!(
                "spec.relatedResources[{index}] is not among the Grant's rules, so the provider opens nothing for it; remove it, or ask the provider to add it to the Export and bind again"
            );
            (rule, Problem::new(Reason::Forbidden, message))
        })
    }
}

impl Reconcile<'_> {
    /// What the list allows under this name, if it has the name.
    pub fn access(&self, released: &Released) -> Option<Access> {
        Some(released.find(self.key.kind, &self.key.key.name)?.access)
    }

    /// Asks for the name if there is something to send, and says whether the provider's side is known.
    pub async fn consult(
        &mut self,
        reader: &BindingRules,
        released: &Released,
    ) -> Result<bool, Interruption> {
        let (key, access) = (self.key, self.access(released));
        let sends = self.has_source_here();
        if let Some(claims) = reader.provider.as_ref().and_then(|it| it.claims.as_ref()) {
            let asks = sends && access.is_none_or(|access| access < Access::Read);
            let asked = claims.request((key.kind, &key.key), asks).await;
            asked.map_err(|it| {
                Interruption::failed(reader, Side::Provider, "ask for its name", &it)
            })?;
        }
        let problem = match released.find(key.kind, &key.key.name) {
            Some(item) if item.access == Access::Withheld => {
                let message = item.message.as_deref().unwrap_or_default();
                let message = format!("it is closed to this tenant: {message}");
                BindingProblem::new(&reader.uid, Problem::new(Reason::RelatedWithheld, message))
            }
            Some(_) => return Ok(true),
            None => match (incomplete(released), self.ungranted(released)) {
                (Some(problem), _) => return Err(Interruption::of(reader, problem)),
                (None, Some(problem)) => problem,
                (None, None) if sends => {
                    let message = "the provider's issuer has not opened its name yet";
                    return Err(Interruption::of(
                        reader,
                        Problem::new(Reason::Pending, message),
                    ));
                }
                (None, None) => return Ok(true),
            },
        };
        // The Grant may select more than any binding here does.
        let mut bindings = self.bindings.iter();
        if sends
            || bindings.any(|it| !self.related.namers(key, it).is_empty())
            || self.has_copy_here()
        {
            (self.selected, self.problem) = (true, Some(problem));
        }
        Ok(false)
    }

    fn has_copy_here(&self) -> bool {
        let here = self.object(Side::Consumer);
        here.is_some_and(|here| self.key.owns(here, self.bindings))
    }

    /// Whether a rule selects an original in this cluster.
    fn has_source_here(&self) -> bool {
        self.bindings
            .iter()
            .any(|binding| self.sends_through(binding))
    }

    pub fn sends_through(&self, binding: &BindingRules) -> bool {
        let source = self.object(Side::Consumer);
        let source = source.filter(|it| !self.has_copy_here() && !is_token(it));
        binding.selects(
            self.key,
            Direction::FromConsumer,
            source,
            &self.related.syncers,
        ) == Some(true)
    }

    /// The problem of a rule that may select this name, and that the Grant lacks.
    fn ungranted(&self, released: &Released) -> Option<BindingProblem> {
        let (key, syncers) = (self.key, &self.related.syncers);
        let bare = Object {
            key: key.key.clone(),
            ..Object::default()
        };
        // A copy has the labels of its source.
        let likeness = self.object(Side::Consumer).unwrap_or(&bare);
        self.bindings.iter().find_map(|binding| {
            // Each Connection has a Grant, and so a list, of its own.
            let own = binding
                .provider
                .as_ref()
                .and_then(|it| it.listing(key.namespace()));
            let released = own.as_ref().map_or(released, |own| &own.released);
            let (_, problem) = binding.ungranted(released).find(|(rule, _)| {
                rule.kind == key.kind
                    && binding.rule_selects(rule, key, likeness, syncers) != Some(false)
            })?;
            Some(BindingProblem::new(&binding.uid, problem))
        })
    }
}
