//! Reads the marks on a Secret or ConfigMap: whose copy it is, and whether it is a token.

use std::rc::Rc;

use kbind_api::carried::{ACCOUNT_NAME, OPENSHIFT_ACCOUNT};
use kbind_api::names::annotation::{RELATED_BINDING, RELATED_OWNER};
use kbind_client::Object;

use super::binding_rules::BindingRules;
use super::key::RelatedKey;

/// Secrets of these types would let the other cluster log in to this one, or have it mint a token.
const TOKEN_TYPES: [&str; 2] = [
    r#""kubernetes.io/service-account-token""#,
    r#""bootstrap.kubernetes.io/token""#,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Us,
    Nobody,
    /// Go kbind, for a binding that is not in this owner scope.
    GoKbind,
    /// Another consumer of this provider.
    OtherConsumer,
    /// One of these bindings, before the provider was rebuilt or replaced.
    PreviousProvider,
    /// A binding to another provider.
    OtherProvider,
}

impl RelatedKey {
    /// The value of the owner mark. It has the key, so that a duplicate which someone makes of a
    /// copy, marks and all, is theirs.
    pub fn mark(&self) -> String {
        format!("{}#{}", self.owner_scope, self.key)
    }

    /// Whether the object is a copy that the bindings of this owner scope have made.
    pub fn owns(&self, object: &Object, bindings: &[Rc<BindingRules>]) -> bool {
        self.owner(object, |uid| {
            bindings.iter().any(|binding| binding.uid == uid)
        }) == Owner::Us
    }

    /// `is_ours` says whether a UID is that of a binding in the owner scope.
    pub fn owner(&self, object: &Object, is_ours: impl Fn(&str) -> bool) -> Owner {
        let provider = |owner_scope: &str| owner_scope.split('/').next().map(str::to_owned);
        match (
            object
                .annotations
                .get(RELATED_OWNER)
                .and_then(|mark| mark.rsplit_once('#')),
            object.annotations.get(RELATED_BINDING),
        ) {
            (Some((owner_scope, key)), _) if *owner_scope == *self.owner_scope => {
                if key == self.key.to_string() {
                    Owner::Us
                } else {
                    Owner::Nobody
                }
            }
            (Some((owner_scope, _)), _) if provider(owner_scope) == provider(&self.owner_scope) => {
                Owner::OtherConsumer
            }
            (Some(_), _) => Owner::OtherProvider,
            (None, Some(uid)) if is_ours(uid) => Owner::Us,
            (None, Some(_)) => Owner::GoKbind,
            (None, None) => Owner::Nobody,
        }
    }
}

pub fn is_token(object: &Object) -> bool {
    let has = |key| object.annotations.get(key).is_some();
    object.field("type").is_some_and(|type_| {
        TOKEN_TYPES.contains(&type_)
            || has(OPENSHIFT_ACCOUNT)
            || (type_ == r#""kubernetes.io/dockercfg""# && has(ACCOUNT_NAME))
    })
}
