//! The live reads that a selection asks for: a Secret's type, and the owners of an owner.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kbind_client::{Failure, Key, Object, discovery};

use super::rows::Owner;
use crate::caches;
use crate::context::Context;
use crate::execute::IN_FLIGHT;
use crate::identity::granted_apis;
use crate::kind::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Type { name: String, uid: String },
    Owners(Owner),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Type(String),
    Owners(Vec<Owner>),
    /// Why there is none for now.
    Unknown(String),
}

pub type Answers = BTreeMap<Question, Answer>;

/// Answers the questions that have no answer yet, and says whether there were any.
pub async fn answer(
    context: &Context,
    namespace: &Object,
    questions: &BTreeSet<Question>,
    answers: &mut Answers,
) -> bool {
    let open = questions.iter().filter(|it| !answers.contains_key(it));
    let open: Vec<_> = open.cloned().collect();
    let reads = stream::iter(open).map(|question| async move {
        let answer = match &question {
            Question::Type { name, uid } => type_of(context, namespace, name, uid).await,
            Question::Owners(owner) => owners_of(context, namespace, owner).await,
        };
        let unknown = |failure| Answer::Unknown(format!("the issuer cannot check it: {failure}"));
        (question, answer.unwrap_or_else(unknown))
    });
    let new: Vec<_> = reads.buffer_unordered(IN_FLIGHT).collect().await;
    let has_news = !new.is_empty();
    answers.extend(new);
    has_news
}

async fn type_of(
    context: &Context,
    namespace: &Object,
    name: &str,
    uid: &str,
) -> Result<Answer, Failure> {
    let secrets = &context.caches.writer(Kind::Secret).api;
    let secret: Option<Object> = secrets.get(&Key::new(namespace.name(), name)).await?;
    let type_ = secret
        .filter(|it| *it.uid == *uid)
        .and_then(|it| it.parse_field("type"));
    Ok(type_.map_or_else(
        || Answer::Unknown("it has just been replaced".into()),
        Answer::Type,
    ))
}

async fn owners_of(
    context: &Context,
    namespace: &Object,
    owner: &Owner,
) -> Result<Answer, Failure> {
    let (client, kind) = (&context.client, &owner.kind);
    let Some((resource, _)) = discovery::find_kind(client, &owner.api_version, kind).await? else {
        return Ok(Answer::Owners(Vec::new()));
    };
    let api = caches::api(client, &resource);
    // A tenant can give any owner to what it can write.
    if ["secrets", "configmaps"].contains(&&*api.name()) {
        return Ok(Answer::Unknown(format!(
            "its owner is a {kind}, whose own owners a tenant may be able to change; ask the provider to make your object its owner"
        )));
    }
    if granted_apis(namespace).any(|name| name == api.name()) {
        return Ok(Answer::Owners(Vec::new()));
    }
    match api
        .get_metadata(&Key::new(namespace.name(), &owner.name))
        .await
    {
        Err(failure) if failure.is_denied() => Ok(Answer::Unknown(format!(
            "its owner is a {kind}, which the issuer may not read; ask the provider to add {} to its chart's extraOwnerKinds",
            api.name()
        ))),
        found => Ok(Answer::Owners(
            found?.iter().flat_map(Owner::all_of).collect(),
        )),
    }
}
