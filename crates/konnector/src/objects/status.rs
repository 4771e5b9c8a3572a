//! The status that a consumer object should show: the provider's, with generations translated,
//! and with one condition of ours while the object cannot be synced.

use kbind_api::conditions::{OBJECT_SYNCED, READY, Reason};
use kbind_controller::Problem;
use serde_json::{Value, json};

use crate::crd::Room;

const OBSERVED: &str = "observedGeneration";

/// Turns the generations in a copy's status into the consumer object's.
pub struct Generations {
    pub source: i64,
    /// The copy's generation, if the copy has the source's content.
    pub copy: Option<i64>,
}

impl Generations {
    /// `shown` is the same place in the status that the consumer object has now.
    pub fn translate(&self, status: &mut Value, shown: &Value) {
        self.replace(status, shown);
        self.descend(status, shown);
    }

    fn descend(&self, value: &mut Value, shown: &Value) {
        match value {
            // A whole object that the status quotes has generations of its own.
            Value::Object(fields)
                if fields.contains_key("apiVersion") && fields.contains_key("metadata") => {}
            Value::Object(fields) => {
                for (name, field) in fields {
                    match field.as_array_mut().filter(|_| name == "conditions") {
                        Some(conditions) => {
                            for condition in conditions {
                                let before = of_type(&shown[name], &condition["type"]);
                                self.replace(condition, before.unwrap_or(&Value::Null));
                            }
                        }
                        None => self.descend(field, &shown[name]),
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.descend(item, &shown[index]);
                }
            }
            _ => {}
        }
    }

    fn replace(&self, holder: &mut Value, shown: &Value) {
        // Argo Rollouts, for one, keeps it as a string.
        let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let Some(field) = holder.get_mut(OBSERVED) else {
            return;
        };
        let Some(observed) = number(field).filter(|observed| *observed > 0) else {
            return;
        };
        let translated = if self.copy == Some(observed) {
            self.source
        } else {
            // Any lower number will do, and the one that is there costs no write.
            number(&shown[OBSERVED])
                .filter(|shown| *shown < self.source)
                .unwrap_or(self.source - 1)
        };
        *field = if field.is_string() {
            translated.to_string().into()
        } else {
            translated.into()
        };
    }
}

fn of_type<'a>(conditions: &'a Value, kind: &Value) -> Option<&'a Value> {
    conditions
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == *kind)
}

/// Our condition in this status, if it has one.
pub fn ours(status: &Value) -> Option<&Value> {
    of_type(&status["conditions"], &json!(OBJECT_SYNCED))
}

/// Whether our condition says that the copy was deleted.
pub fn tells_of_loss(status: &Value) -> bool {
    ours(status).is_some_and(|ours| ours["reason"] == Reason::CopyDeleted.as_str())
}

/// Takes back a status's word that the service is ready, and gives our condition's cause for that.
/// The rest stays, since it may name the Secrets that the object needs.
pub fn unready(status: &mut Value) {
    let cause = ours(status).and_then(Value::as_object).cloned();
    if let Some(ready) = status.get_mut("ready").filter(|ready| ready.is_boolean()) {
        *ready = false.into();
    }
    let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
    for condition in conditions.into_iter().flatten() {
        if matches!(condition["type"].as_str(), Some(READY | "Available"))
            && condition["status"] == "True"
        {
            condition["status"] = "False".into();
            for (name, value) in cause.iter().flatten().filter(|(name, _)| *name != "type") {
                condition[name] = value.clone();
            }
        }
    }
}

/// The status without our condition, and without what only existed to hold it.
pub fn without_ours(mut status: Value) -> Option<Value> {
    if ours(&status).is_none() {
        return Some(status);
    }
    let fields = status.as_object_mut()?;
    let conditions = fields.get_mut("conditions")?.as_array_mut()?;
    conditions.retain(|condition| condition["type"] != OBJECT_SYNCED);
    if conditions.is_empty() {
        fields.remove("conditions");
    }
    (!fields.is_empty()).then_some(status)
}

/// `status` with our condition, if the schema has room for it.
pub fn with_ours(
    status: Option<Value>,
    shown: &Value,
    problem: &Problem,
    room: &Room,
    now: jiff::Timestamp,
) -> Option<Value> {
    let mut status = status;
    let has = |name: &String| {
        status
            .as_ref()
            .is_some_and(|status| status.get(name).is_some())
    };
    let fits = status.as_ref().is_none_or(Value::is_object) && room.required.iter().all(has);
    if !fits {
        return status;
    }
    let since = ours(shown).and_then(|ours| ours["lastTransitionTime"].as_str());
    let since = since.map_or_else(
        || now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        str::to_owned,
    );
    let fields = [
        ("type", OBJECT_SYNCED),
        ("status", "False"),
        ("reason", problem.reason.as_str()),
        ("message", &problem.message),
        ("lastTransitionTime", &since),
    ];
    let condition: Value = fields
        .into_iter()
        .filter(|(name, _)| room.fields.contains(name))
        .collect();
    let conditions = &mut status.get_or_insert_with(|| json!({}))["conditions"];
    let others = conditions
        .as_array()
        .into_iter()
        .flatten()
        .filter(|c| c["type"] != OBJECT_SYNCED);
    *conditions = others.cloned().chain([condition]).collect();
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generation_is_the_consumers_only_once_the_provider_has_seen_that_content() {
        let status = json!({
            "observedGeneration": "7",
            "parents": [{"conditions": [{"type": "A", "observedGeneration": 7}, {"type": "B", "observedGeneration": 6}]}],
            "manifest": {"apiVersion": "v1", "metadata": {}, "conditions": [{"observedGeneration": 7}]},
        });
        let translate = |copy| {
            let mut status = status.clone();
            Generations { source: 3, copy }
                .translate(&mut status, &json!({"observedGeneration": "1"}));
            let paths = [
                "/observedGeneration",
                "/parents/0/conditions/0/observedGeneration",
                "/parents/0/conditions/1/observedGeneration",
                "/manifest/conditions/0/observedGeneration",
            ];
            json!(paths.map(|path| status.pointer(path).cloned()))
        };
        assert_eq!(translate(Some(7)), json!(["3", 3, 2, 7]));
        assert_eq!(translate(None), json!(["1", 2, 2, 7]));
    }
}
