//! JSON Schemas, whose references lead only to the files of their own bundle.

use std::error::Error;

use boon::{Compiler, ErrorKind, InstanceToken, SchemaIndex, Schemas, UrlLoader, ValidationError};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::bundle::Bundle;

const ROOT: &str = "bundle:///";

pub struct JsonSchema(Schemas, SchemaIndex);

struct Loader(Bundle);

impl UrlLoader for Loader {
    fn load(&self, url: &str) -> Result<Value, Box<dyn Error>> {
        let path = url
            .strip_prefix(ROOT)
            .ok_or("a $ref may lead only to a file of the bundle")?;
        let path = percent_decode_str(path).decode_utf8()?;
        Ok(self.0.document(&path)?)
    }
}

impl JsonSchema {
    /// The schema `document`, which stands at `path` in `bundle`.
    pub fn compile(bundle: &Bundle, path: &str, document: Value) -> Result<Self, String> {
        let mut url = Url::parse(ROOT).map_err(|error| error.to_string())?;
        url.set_path(&path.replace('%', "%25"));
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.use_loader(Box::new(Loader(bundle.clone())));
        let explain = |error| {
            let text = format!("{error:#}").replace(ROOT, "");
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        compiler
            .add_resource(url.as_str(), document)
            .map_err(explain)?;
        let index = compiler
            .compile(url.as_str(), &mut schemas)
            .map_err(explain)?;
        Ok(Self(schemas, index))
    }

    /// Calls `report` for each rule that `value` breaks.
    pub fn check(&self, value: &Value, mut report: impl FnMut(&ValidationError)) {
        if let Err(error) = self.0.validate(value, self.1) {
            visit(&error, &mut report);
        }
    }
}

fn visit(error: &ValidationError, report: &mut impl FnMut(&ValidationError)) {
    // The causes of a choice are those of every branch, and no branch had to hold.
    let is_choice = matches!(
        error.kind,
        ErrorKind::AnyOf
            | ErrorKind::OneOf(_)
            | ErrorKind::Contains
            | ErrorKind::MinContains { .. }
    );
    if is_choice || error.causes.is_empty() {
        report(error);
    } else {
        error.causes.iter().for_each(|cause| visit(cause, report));
    }
}

/// Where the error is, as a path that goes on from `base`.
pub fn path(base: &str, error: &ValidationError) -> String {
    let tokens = error.instance_location.tokens.iter();
    tokens.fold(base.to_owned(), |path, token| match token {
        InstanceToken::Prop(name) => join(&path, name),
        InstanceToken::Item(index) => format!("{path}[{index}]"),
    })
}

pub fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

/// What is wrong. It never quotes a string of the value, which may be a credential.
pub fn message(error: &ValidationError) -> String {
    match &error.kind {
        ErrorKind::Pattern { want, .. } => format!("it does not match the pattern {want}"),
        ErrorKind::Format { want, .. } => format!("it does not have the format {want}"),
        ErrorKind::Type { got, want } => {
            let wanted: Vec<_> = want.iter().map(|it| it.to_string()).collect();
            format!(
                "it must be of type {}, and is of type {got}",
                wanted.join(" or ")
            )
        }
        ErrorKind::Required { want } => format!("it lacks {}", want.join(", ")),
        ErrorKind::AdditionalProperties { got } => format!("it may not have {}", got.join(", ")),
        ErrorKind::AnyOf | ErrorKind::OneOf(None) => "it fits none of the schema's choices".into(),
        ErrorKind::OneOf(_) => "it fits more than one of the schema's choices".into(),
        ErrorKind::Not | ErrorKind::FalseSchema => "the schema forbids it".into(),
        other => other.to_string(),
    }
}
