//! Carries out the writes of the plan. Each names the version that was read, and decides nothing.

use kbind_api::core::{Direction, NamespaceMapping};
use kbind_api::names::annotation;
use kbind_client::{Api, Item, Key};
use serde_json::json;

use super::binding_rules::BindingRules;
use super::key::Side;
use super::plan::Write;
use super::reconcile::{Interruption, Reconcile};
use crate::copy::{Content, Writer};
use crate::store::{may_land_until, resources};

impl Reconcile<'_> {
    /// Where this binding reaches the name on that side.
    pub fn address(&self, binding: &BindingRules, side: Side) -> Result<(Api, Key), Interruption> {
        let (client, key) = match side {
            Side::Consumer => (&self.related.context.client, self.key.key.clone()),
            Side::Provider => {
                let (provider, key) = binding
                    .provider_address(self.key)
                    .ok_or_else(Interruption::default)?;
                (&provider.client, key)
            }
        };
        Ok((resources::related(client, self.key.kind), key))
    }

    pub async fn mark_undone(
        &mut self,
        binding: &BindingRules,
        side: Side,
        is_undone: bool,
    ) -> Result<(), Interruption> {
        let (resource, _) = self.address(binding, side)?;
        let copy = self.object(side).ok_or_else(Interruption::default)?;
        let mark = json!({annotation::SOURCE_UNDONE: is_undone.then_some("true")});
        let marked = resource
            .patch(copy, json!({"metadata": {"annotations": mark}}))
            .await;
        let marked = marked
            .map_err(|failure| Interruption::failed(binding, side, "mark its copy", &failure))?;
        self.objects[side as usize] = Some(marked);
        Ok(())
    }

    pub async fn write(
        &mut self,
        binding: &BindingRules,
        how: Write,
        direction: Direction,
        named_by: Option<&str>,
    ) -> Result<(), Interruption> {
        let (related, (from, to)) = (self.related, Side::of(direction));
        let version = self.source_version(from, named_by);
        let was_written = related
            .known
            .borrow()
            .get(self.key)
            .is_some_and(|it| it.written == version);
        if how == Write::Replace {
            self.delete(binding, to).await?;
        }
        let ((resource, key), mark) = (self.address(binding, to)?, self.key.mark());
        let mut marks = vec![
            (annotation::RELATED_OWNER, mark.as_str()),
            (annotation::RELATED_BINDING, &binding.uid),
            (annotation::RELATED_BINDING_NAME, &binding.name),
        ];
        marks.extend(named_by.map(|record| (annotation::NAMED_BY, record)));
        if to == Side::Provider {
            marks.push((annotation::CONSUMER, &binding.place.consumer_id));
        }
        let source = self.object(from).ok_or_else(Interruption::default)?;
        let writer = Writer {
            resource: &resource,
            content: &Content::of(source, &related.context.skip),
            marks: &marks,
        };
        let creates_namespace =
            to == Side::Provider && binding.place.mapping == NamespaceMapping::Identity;
        let outcome = match self.object(to) {
            // A finalizer holds the copy that is being replaced. Its end brings another reconcile.
            Some(copy) if copy.is_deleting() => return Ok(()),
            Some(copy) if how == Write::Adopt => writer.adopt(copy).await,
            Some(copy) => writer.update(copy).await,
            None if creates_namespace => writer.create_with_namespace(&key).await,
            None => writer.create(&key).await,
        };
        let mut known = related.known.borrow_mut();
        let entry = known.entry(self.key.clone()).or_default();
        if self.object(to).is_none()
            && let Some(until) = outcome.as_ref().err().and_then(may_land_until)
        {
            entry.unconfirmed = Some((until, binding.uid.clone()));
        }
        let copy = outcome
            .map_err(|failure| Interruption::failed(binding, to, "write its copy", &failure))?;
        self.objects[to as usize] = Some(copy);
        entry.written = version;
        if was_written || how == Write::Repair {
            entry.repairs.made();
        }
        Ok(())
    }

    pub async fn delete(&mut self, binding: &BindingRules, side: Side) -> Result<(), Interruption> {
        let (resource, _) = self.address(binding, side)?;
        let copy = self.object(side).ok_or_else(Interruption::default)?;
        let left = resource.delete(copy).await;
        let left = left
            .map_err(|failure| Interruption::failed(binding, side, "delete its copy", &failure))?;
        tracing::info!(kind = self.key.kind.kind(), copy = %copy.key, ?side, "deleted a related copy");
        self.objects[side as usize] = left;
        if let Some(entry) = self.related.known.borrow_mut().get_mut(self.key) {
            entry.written = None;
        }
        Ok(())
    }
}
