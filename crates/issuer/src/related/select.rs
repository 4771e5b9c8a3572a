//! Which Secrets and ConfigMaps each Grant gets. Nothing else decides that, and it has no client.
//!
//! A filter on labels or names is the provider's own choice, and releases what it matches. A
//! reference is filled in by the tenant, who can aim it at anything, so [`Selector::check`] has to
//! tie what it names to the object that names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_api::iam::released::{Access, ReleasedItem};
use kbind_client::owners::{MAX_LOOKUPS, Owner};

use super::lookup::{Answer, Answers, Question};
use super::record::Record;
use super::rows::{Candidate, Name, Namer};
use super::rule::Rule;

const TLS: &str = "kubernetes.io/tls";

pub struct Observed {
    pub rules: Arc<[Rule]>,
    /// Each Grant, with the names that its claims ask for.
    pub grants: BTreeMap<String, BTreeSet<Name>>,
    pub candidates: BTreeMap<Name, Arc<Candidate>>,
    pub namers: Vec<Arc<Namer>>,
    pub record: Record,
}

#[derive(Default)]
pub struct Selection {
    /// By Grant.
    pub items: BTreeMap<String, BTreeMap<Name, ReleasedItem>>,
    pub record: Record,
    /// All that it rests on. While one has no answer, the selection is not final.
    pub questions: BTreeSet<Question>,
    /// Those on which a refusal rests, and whose answer may change unseen.
    pub doubted: BTreeSet<Question>,
}

struct Selector<'a> {
    observed: &'a Observed,
    answers: &'a Answers,
    selection: Selection,
}

pub fn select(observed: &Observed, answers: &Answers) -> Selection {
    let mut selector = Selector {
        observed,
        answers,
        selection: Selection {
            record: observed.record.clone(),
            ..Selection::default()
        },
    };
    for (at, rule) in observed.rules.iter().enumerate() {
        match rule.direction {
            Direction::FromProvider => selector.release(at, rule),
            Direction::FromConsumer => selector.accept(at, rule),
        }
    }
    selector.selection
}

impl<'a> Selector<'a> {
    /// The objects that name something for this rule, each with that name.
    fn named(&self, at: usize) -> impl Iterator<Item = (&'a Namer, Name, bool)> + use<'a> {
        let kind = self.observed.rules[at].kind;
        self.observed.namers.iter().flat_map(move |namer| {
            let own = namer.names.iter().filter(move |(rule, ..)| *rule == at);
            own.map(move |(_, name, is_chosen)| (&**namer, (kind, name.clone()), *is_chosen))
        })
    }

    /// Of several verdicts on one name, the most generous stands.
    fn give(&mut self, rule: &Rule, name: &Name, verdict: Result<Access, String>) {
        let access = *verdict.as_ref().unwrap_or(&Access::Withheld);
        let found = self
            .observed
            .candidates
            .get(name)
            .filter(|_| verdict.is_ok());
        let items = self.selection.items.entry(rule.grant.clone()).or_default();
        if items
            .get(name)
            .is_none_or(|earlier| earlier.access < access)
        {
            let item = ReleasedItem {
                resource: name.0,
                name: name.1.clone(),
                access,
                version: found.map(|found| found.version.clone()),
                message: verdict.err(),
            };
            items.insert(name.clone(), item);
        }
    }

    fn release(&mut self, at: usize, rule: &Rule) {
        let candidates = &self.observed.candidates;
        for (name, found) in candidates {
            if found.filters.contains(&at) && !found.is_token {
                self.give(rule, name, Ok(Access::Read));
            }
        }
        for (namer, name, is_chosen) in self.named(at) {
            if let Some(found) = candidates.get(&name) {
                let verdict = self.check(rule, (&name, found), namer, is_chosen);
                self.give(rule, &name, verdict.map(|()| Access::Read));
            }
        }
    }

    /// Whether a reference of `namer` may release what it names. `is_chosen` says that the tenant
    /// chose the whole name.
    fn check(
        &mut self,
        rule: &Rule,
        (name, found): (&Name, &Candidate),
        namer: &Namer,
        is_chosen: bool,
    ) -> Result<(), String> {
        if found.is_token {
            return Err("it is the token of an account, and those are never synced".to_owned());
        }
        if !found.owners.is_empty() {
            self.trace(&found.owners, namer)?;
        }
        if !is_chosen {
            return Ok(());
        }
        let type_ = self.type_of(rule.kind, found)?;
        let Namer { group, kind, .. } = namer;
        let cause = format!(
            "{kind}.{group}/{} {}",
            namer.name,
            type_.unwrap_or_default()
        );
        if found.owners.is_empty() && !self.observed.record.has(name, &cause) {
            if found.created < namer.created {
                return Err(format!(
                    "it has no owner and is older than the {kind} {}, so it was not made for that; choose another name, or ask the provider to make the {kind} its owner",
                    namer.name
                ));
            }
            let is_listed = |type_: &str| type_ == TLS || rule.types.iter().any(|it| it == type_);
            if let Some(type_) = type_.filter(|type_| !is_listed(type_)) {
                return Err(format!(
                    "it has no owner, and its type {type_} is not among the types of this Grant's rule, {:?}; choose another name, or have the provider list that type and then bind again",
                    rule.types
                ));
            }
        }
        self.selection.record.add(name, &cause);
        Ok(())
    }

    fn ask(&mut self, question: &Question) -> Option<&'a Answer> {
        self.selection.questions.insert(question.clone());
        self.answers.get(question)
    }

    /// A ConfigMap has none.
    fn type_of(&mut self, kind: RelatedKind, found: &Candidate) -> Result<Option<&'a str>, String> {
        if kind == RelatedKind::ConfigMaps {
            return Ok(None);
        }
        let (name, uid) = (found.name.clone(), found.uid.clone());
        let question = Question::Type { name, uid };
        match self.ask(&question) {
            Some(Answer::Type(type_)) => Ok(Some(type_)),
            Some(Answer::Unknown(why)) => {
                self.selection.doubted.insert(question);
                Err(why.clone())
            }
            _ => Err(String::new()),
        }
    }

    /// Whether these owners, or theirs in turn, lead to `namer`.
    fn trace(&mut self, owners: &'_ [Owner], namer: &Namer) -> Result<(), String> {
        let (mut chain, mut asked, mut obstacle) = (owners.to_vec(), Vec::new(), None);
        while !chain
            .iter()
            .any(|owner| owner.is(&namer.group, &namer.kind, &namer.name))
        {
            let Some(next) = chain.get(asked.len()).filter(|_| asked.len() < MAX_LOOKUPS) else {
                self.selection.doubted.extend(asked);
                return Err(obstacle.unwrap_or_else(|| {
                    format!(
                        "it belongs to the {} {}, and not to the {} {}; choose another name",
                        chain[0].kind, chain[0].name, namer.kind, namer.name
                    )
                }));
            };
            let question = Question::Owners(next.clone());
            match self.ask(&question) {
                Some(Answer::Owners(owners)) => chain.extend_from_slice(owners),
                Some(Answer::Unknown(why)) => obstacle = Some(why.clone()),
                _ => {}
            }
            asked.push(question);
        }
        Ok(())
    }

    /// Gives the free names that were asked for, and what the konnector has sent under such names.
    fn accept(&mut self, at: usize, rule: &Rule) {
        let observed = self.observed;
        let named: BTreeSet<_> = self.named(at).map(|(_, name, _)| name).collect();
        let mut asked = observed
            .grants
            .get(&rule.grant)
            .cloned()
            .unwrap_or_default();
        asked.retain(|name| name.0 == rule.kind && (named.contains(name) || rule.admits(&name.1)));
        for name in &asked {
            let taken =
                "the provider has one of that name, which kbind did not create; use another name";
            let is_free = !observed.candidates.contains_key(name);
            self.give(
                rule,
                name,
                is_free.then_some(Access::Create).ok_or(taken.to_owned()),
            );
        }
        // One that was sent stays open when nothing selects it any more, so that it can be deleted.
        let cause = format!("sent by {}", rule.grant);
        let marked = observed.candidates.iter();
        for (name, found) in marked.filter(|(name, it)| name.0 == rule.kind && it.is_marked) {
            let is_selected =
                found.filters.contains(&at) || named.contains(name) || asked.contains(name);
            if !found.is_token
                && (observed.record.has(name, &cause) || (found.was_sent && is_selected))
            {
                self.selection.record.add(name, &cause);
                self.give(rule, name, Ok(Access::Write));
            }
        }
    }
}
