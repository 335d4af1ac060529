//! Hides the workflows that a caller's tool limits would not let them run.

use std::rc::Rc;

use super::store::Workflows;
use crate::api::WORKFLOWS;
use crate::call::CallContext;
use crate::config::workflow::Workflow;

/// A step counts as allowed while its tool's definition is unknown. The pipeline judges the call itself.
pub async fn within_tool_limits(context: &CallContext, workflows: Rc<Workflows>) -> Rc<Workflows> {
    let mut hidden = Vec::new();
    for (name, workflow) in workflows.usable() {
        if is_denied_by_name(context, name) || has_denied_step(context, workflow).await {
            hidden.push(name.as_str());
        }
    }
    if hidden.is_empty() { workflows.clone() } else { workflows.without(&hidden) }
}

pub(super) fn is_denied_by_name(context: &CallContext, name: &str) -> bool {
    context.deps.caller_rules(&context.caller.principal, WORKFLOWS).has_deny_pattern_for(name)
}

async fn has_denied_step(context: &CallContext, workflow: &Workflow) -> bool {
    for step in workflow.batch.steps.iter().map(|step| &step.call) {
        let Ok(server) = context.resolve(&step.server) else { continue };
        let catalog = context.deps.shared.catalogs.get(&server).await;
        let definition = catalog.as_ref().and_then(|catalog| catalog.get(&step.tool)).map(|tool| tool.json);
        if server.tool_policy.is_denied_to_caller(&step.tool, definition) {
            return true;
        }
    }
    false
}
