//! The answer of each route that reads or changes one Grant.

use std::sync::Arc;

use axum::Json;
use jiff::Timestamp;
use kbind_api::{gateway::GrantInfo, iam::Grant};

use crate::{app::App, error::Result, inventory::Usage};

pub fn info(app: &App, grant: impl Into<Arc<Grant>>) -> Result<Json<GrantInfo>> {
    let usage = Usage::of(&app.caches, grant.into())?;
    Ok(Json(usage.info(Timestamp::now())))
}
