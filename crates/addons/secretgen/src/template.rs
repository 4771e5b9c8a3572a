//! SecretTemplate: reads the [`inputs`] in order, expands each [`expression`] over them, and keeps
//! the result as the Secret. While anything fails, the Secret stays as it was.

mod expression;
mod inputs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use kbind_api::secretgen::{Marks, Recipe, SecretTemplateSpec, Strings};
use kbind_client::Object;
use kube::ResourceExt;
use serde_json::Value;

use self::expression::Expander;
use crate::error::Error;
use crate::owner::Owner;
use crate::reconcile::Reconcile;
use crate::secret::{Content, Data, OPAQUE};

pub async fn build(reconcile: &mut Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let spec: SecretTemplateSpec = object.spec()?;
    let inputs = inputs::read(reconcile, &spec).await?;
    let content = render(&spec.template.unwrap_or_default(), &inputs)?;
    let existing = reconcile.own_secret(object).await?;
    reconcile.secret_version = reconcile
        .write(object, existing, content)
        .await?
        .resource_version();
    Ok(())
}

fn render(recipe: &Recipe, inputs: &Value) -> Result<Content, Error> {
    let mut expander = Expander::over(inputs);
    let type_ = expander.expand("spec.template.type", &recipe.shape.type_)?;
    let mut expand = |field: &str, texts: &Strings| {
        let results = texts.iter().map(|(key, text)| {
            Ok((
                key.clone(),
                expander.expand(&format!("spec.template.{field}.{key}"), text)?,
            ))
        });
        results.collect::<Result<Strings, Error>>()
    };
    let mut data = Data::new();
    for (key, mut text) in expand("data", &recipe.data)? {
        // Kubernetes too reads base64 that is broken into lines.
        text.retain(|c| c != '\n' && c != '\r');
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| {
            Error::Invalid(format!("spec.template.data.{key} is not base64 once expanded: plain text belongs in stringData"))
        })?;
        data.insert(key, ByteString(bytes));
    }
    for (key, text) in expand("stringData", &recipe.shape.string_data)? {
        data.insert(key, ByteString(text.into_bytes()));
    }
    let marks = recipe.shape.metadata.clone().unwrap_or_default();
    Ok(Content {
        type_: if type_.is_empty() {
            OPAQUE.to_owned()
        } else {
            type_
        },
        data,
        marks: Marks {
            labels: expand("metadata.labels", &marks.labels)?,
            annotations: expand("metadata.annotations", &marks.annotations)?,
        },
        generated_keys: None,
    })
}
