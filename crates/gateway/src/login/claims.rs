//! From the claims of a verified ID token to a caller.

use serde_json::{Map, Value};

use super::Caller;
use crate::error::{Error, Result};

pub struct Mapping {
    pub username_claim: String,
    pub groups_claim: Option<String>,
    pub trust_email: bool,
    /// The name of each claim that a login must have, and its value.
    pub required: Vec<(String, String)>,
}

impl Mapping {
    pub fn caller(&self, issuer: &str, claims: &Value) -> Result<Caller> {
        let mut required = self.required.iter();
        if let Some((name, _)) = required.find(|(name, value)| !has(claim(claims, name), value)) {
            return Err(Error::forbidden(format!(
                "your account may not use this provider, because its {name:?} claim is not the one that --oidc-required-claim asks for; log in with another account"
            )));
        }
        let name = &self.username_claim;
        let user = claim(claims, name).as_str().ok_or_else(|| {
            Error::forbidden(format!(
                "the identity provider sent no {name:?} claim; the gateway's admin should check --oidc-username-claim and --oidc-scopes"
            ))
        })?;
        let verified = claims["email_verified"] == true || claims["email_verified"] == "true";
        // The flag stands in for a missing mark. It does not overrule one that says no.
        let trusted = self.trust_email && claims["email_verified"].is_null();
        if name == "email" && !verified && !trusted {
            return Err(Error::forbidden(
                "your e-mail address is not marked as verified; verify it at the identity provider, or, if that never sends the mark, ask the gateway's admin for --oidc-trust-email",
            ));
        }
        let display_name = ["email", "preferred_username", "name"]
            .iter()
            .find_map(|key| claims[key].as_str());
        Caller::new(
            issuer,
            user.to_owned(),
            display_name.map(str::to_owned),
            self.groups(claims)?,
        )
    }

    /// Whether a claim that the admin named is missing.
    pub fn lacks(&self, claims: &Value) -> bool {
        let required = self.required.iter().map(|(name, _)| name);
        let names = self.groups_claim.iter().chain([&self.username_claim]);
        names
            .chain(required)
            .any(|name| claim(claims, name).is_null())
    }

    fn groups(&self, claims: &Value) -> Result<Vec<String>> {
        let Some(name) = &self.groups_claim else {
            return Ok(Vec::new());
        };
        match claim(claims, name) {
            Value::Array(groups) => Ok(groups
                .iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect()),
            Value::String(group) => Ok(vec![group.clone()]),
            _ if !claims["_claim_names"][name].is_null()
                || (name == "groups" && claims["hasgroups"] == true) =>
            {
                Err(Error::forbidden(
                    "the identity provider left your groups out because you are in too many (group overage); ask its admin to send only the groups assigned to this application",
                ))
            }
            _ => Ok(Vec::new()),
        }
    }
}

/// Adds what UserInfo says of the same user, and overrules nothing of the ID token.
pub fn complete(claims: &mut Value, mut info: Map<String, Value>) {
    if info.get("sub") != claims.get("sub") {
        return;
    }
    // The mark must not vouch for another address than its own.
    if !claims["email"].is_null() && info.get("email") != claims.get("email") {
        info.remove("email_verified");
    }
    for (name, value) in info {
        if claims[&name].is_null() {
            claims[name] = value;
        }
    }
}

/// Whether a claim has this value, or lists it.
fn has(claim: &Value, wanted: &str) -> bool {
    match claim {
        Value::String(text) => text == wanted,
        Value::Array(items) => items.iter().any(|item| has(item, wanted)),
        Value::Bool(_) | Value::Number(_) => wanted.parse().is_ok_and(|it: Value| it == *claim),
        Value::Null | Value::Object(_) => false,
    }
}

/// The claim of that name, or else at that dotted path, such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims
        .get(name)
        .unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mapping(username: &str, groups: &str, trust_email: bool) -> Mapping {
        Mapping {
            username_claim: username.into(),
            groups_claim: Some(groups.into()),
            trust_email,
            required: Vec::new(),
        }
    }

    #[test]
    fn every_required_claim_must_have_its_value() {
        let required = [("hd", "example.com"), ("org.staff", "true")];
        let mapping = Mapping {
            required: required
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..mapping("sub", "groups", false)
        };
        for (domain, staff, passes) in [
            (json!("example.com"), json!(true), true),
            (json!(["a", "example.com"]), json!("true"), true),
            (json!("example.com.test"), json!(true), false),
            (json!("example.com"), json!(false), false),
            (json!(null), json!(true), false),
        ] {
            let claims = json!({"sub": "a", "hd": domain, "org": {"staff": staff}});
            assert_eq!(mapping.caller("i", &claims).is_ok(), passes, "{claims}");
        }
    }

    #[test]
    fn an_address_names_a_user_only_if_verified_or_trusted() {
        for (mark, trust, passes) in [
            (json!(true), false, true),
            (json!("true"), false, true),
            (json!(null), false, false),
            (json!(null), true, true),
            (json!(false), true, false),
        ] {
            let claims = json!({"email": "a@example.com", "email_verified": mark});
            let caller = mapping("email", "groups", trust).caller("i", &claims);
            assert_eq!(caller.is_ok(), passes, "{mark} {trust}");
        }
    }

    #[test]
    fn user_info_only_adds_and_only_for_the_same_user_and_address() {
        let token = json!({"sub": "a", "email": "a@example.com"});
        let completed = |info| {
            let mut claims = token.clone();
            complete(&mut claims, serde_json::from_value(info).unwrap());
            claims
        };
        assert_eq!(completed(json!({"sub": "b", "groups": ["x"]})), token);
        assert_eq!(
            completed(
                json!({"sub": "a", "email": "b@example.com", "email_verified": true, "groups": ["x"]})
            ),
            json!({"sub": "a", "email": "a@example.com", "groups": ["x"]})
        );
    }

    #[test]
    fn groups_may_be_a_list_one_name_or_nested() {
        let claims =
            json!({"sub": "a", "one": "x", "https://a.b/g": ["y"], "realm": {"roles": ["z", 1]}});
        for (name, group) in [("one", "x"), ("https://a.b/g", "y"), ("realm.roles", "z")] {
            assert_eq!(
                mapping("sub", name, false)
                    .caller("i", &claims)
                    .unwrap()
                    .groups,
                [group]
            );
        }
    }
}
