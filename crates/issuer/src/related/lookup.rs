//! The live reads that a selection asks for: a Secret's type, and the owners of an owner.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kbind_client::owners::Owner;
use kbind_client::{Failure, Key, Object};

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
    let is_granted = |api: &str| granted_apis(namespace).any(|name| name == api);
    let owners = owner.owners(&context.client, namespace.name(), is_granted);
    Ok(owners.await?.map_or_else(Answer::Unknown, Answer::Owners))
}
