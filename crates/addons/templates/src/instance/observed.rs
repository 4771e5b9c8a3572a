//! What the reconcile of one object of a published API starts from.

use kbind_client::Failure;
use kbind_controller::Attempt;
use serde_json::Value;

use crate::compiled::CompiledTemplate;
use crate::context::Context;
use crate::parent::Parent;
use crate::task::ObjectRef;

pub struct Instance<'a> {
    pub context: &'a Context,
    pub compiled: &'a CompiledTemplate,
    pub id: &'a ObjectRef,
    pub parent: Parent<'a>,
    pub json: Value,
    pub attempt: Attempt,
}

/// Why a reconcile ends without a verdict.
pub enum Interrupt {
    Failed(Failure),
    /// It needs more memory than a reconcile may take while others run beside it.
    Heavy,
}

impl From<Failure> for Interrupt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
