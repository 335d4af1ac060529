//! Which of a server's tools may be called, and which only once someone confirms.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::decision::{MutatingRule, PolicyDecision};
use super::keys::{self, Restriction};
use super::pattern::{self, Pattern};
use super::spelling::snake_case;
use crate::api::{Code, Error};
use crate::util::json::{self, Members};
use crate::util::text;

/// Stands for the file when a refusal quotes one of the caller's own rules.
const CALLER_SOURCE: &str = "your tool limits";

/// Where several rules apply to a tool, the strictest wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolPolicy {
    /// A tool must be in each of these lists.
    allow: Vec<RuleList>,
    deny: Vec<RuleList>,
    confirm: Vec<RuleList>,
    /// The entry's own `mutatingTools`.
    mutating: Option<MutatingRule>,
    /// The setting `mutating_tools`, which applies if the entry has no rule of its own.
    default_mutating: MutatingRule,
    /// A rule that can only make the two above stricter: `confirmWrites`, or that of a project.
    minimum_mutating: MutatingRule,
    /// The limits of the caller whom the server was looked up for. They only ever deny.
    caller: Option<Arc<ToolPolicy>>,
}

/// The patterns under one key of an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
struct RuleList {
    /// The key as the file spells it.
    key: String,
    file: String,
    patterns: Vec<Pattern>,
}

impl RuleList {
    fn find(&self, tool: &str) -> Option<&Pattern> {
        self.patterns.iter().find(|pattern| pattern.matches(tool))
    }

    fn quote(&self, pattern: &Pattern) -> String {
        format!(r#""{}": {:?} in {}"#, self.key, text::printable_name(pattern.as_str()), self.file)
    }
}

/// The rule that decides a call.
enum Reason<'a> {
    NoRule,
    MissingFrom(&'a RuleList),
    Listed(&'a RuleList, &'a Pattern),
    Mutating(&'a MutatingRule),
}

impl ToolPolicy {
    /// Adds the tool rules of one entry, which `file` holds for `server`. Returns warnings about them.
    pub(in crate::config) fn add_rules(
        &mut self,
        entry: &Map<String, Value>,
        server: &str,
        file: &Path,
    ) -> Result<Vec<String>, String> {
        let mut warnings = Vec::new();
        let mut seen: Vec<(Restriction, &str)> = Vec::new();
        for (key, value) in entry.iter().filter(|(_, value)| !value.is_null()) {
            let Some(restriction) = Restriction::of(key).filter(|restriction| restriction.is_about_tools())
            else {
                continue;
            };
            if let Some((_, earlier)) = seen.iter().find(|(other, _)| *other == restriction) {
                warnings.push(format!("{earlier} and {key} are two spellings of one rule, and both apply."));
            }
            seen.push((restriction, key));
            if restriction == Restriction::MutatingTools {
                self.add_mutating_rule(key, value, file)?;
                continue;
            }
            if restriction == Restriction::ConfirmWrites {
                if value.as_bool().ok_or_else(|| format!("{key}: expected true or false, without quotes"))? {
                    let source = format!(r#""{key}": true in {}"#, file.display());
                    self.require_for_mutating(MutatingRule { decision: PolicyDecision::Confirm, source });
                }
                continue;
            }

            let globs = keys::strings(value)
                .ok_or_else(|| format!(r#"{key}: expected a list of names, such as ["delete_*"]"#))?;
            for glob in &globs {
                let Some(cause) = pattern::syntax_error(glob) else { continue };
                let problem = format!("{key}: {:?} {cause}", text::printable_name(glob));
                // In an allow list, any other mistake only allows less than was meant.
                if restriction != Restriction::AllowTools || pattern::is_negated(glob) {
                    return Err(problem);
                }
                warnings.push(format!("{problem}."));
            }
            let patterns = globs.iter().map(|glob| Pattern::new(glob, server)).collect();
            let list = RuleList { key: key.clone(), file: file.display().to_string(), patterns };
            match restriction {
                Restriction::AllowTools => self.allow.push(list),
                _ if globs.is_empty() => {}
                Restriction::DenyTools => self.deny.push(list),
                _ => self.confirm.push(list),
            }
        }
        Ok(warnings)
    }

    fn add_mutating_rule(&mut self, key: &str, value: &Value, file: &Path) -> Result<(), String> {
        let decision = value.as_str().and_then(|word| word.parse().ok());
        let decision: PolicyDecision =
            decision.ok_or_else(|| format!("{key}: {}, in lower case", PolicyDecision::EXPECTED))?;
        let rule =
            MutatingRule { decision, source: format!(r#""{key}": "{decision}" in {}"#, file.display()) };
        self.mutating = Some(match self.mutating.take() {
            Some(earlier) => earlier.stricter(rule),
            None => rule,
        });
        Ok(())
    }

    /// Adds the rules of `other`, which can only make this policy stricter.
    pub(in crate::config) fn restrict_by(&mut self, other: &Self) {
        self.allow.extend_from_slice(&other.allow);
        self.deny.extend_from_slice(&other.deny);
        self.confirm.extend_from_slice(&other.confirm);
        self.require_for_mutating(other.mutating().clone());
    }

    /// Makes the rules of one caller for one server.
    pub(super) fn of_caller(allowed: Option<Vec<Pattern>>, denied: Vec<Pattern>, is_read_only: bool) -> Self {
        let list =
            |key: &str, patterns| RuleList { key: key.to_owned(), file: CALLER_SOURCE.to_owned(), patterns };
        let mut policy = Self::default();
        policy.allow.extend(allowed.map(|patterns| list("allow", patterns)));
        if !denied.is_empty() {
            policy.deny.push(list("deny", denied));
        }
        if is_read_only {
            let source = format!(r#""read-only" in {CALLER_SOURCE}"#);
            policy.require_for_mutating(MutatingRule { decision: PolicyDecision::Deny, source });
        }
        policy
    }

    pub(in crate::config) fn set_caller_rules(&mut self, rules: Option<Self>) {
        self.caller = rules.map(Arc::new);
    }

    /// Whether the entry or the settings restrict any tool.
    pub fn has_rules(&self) -> bool {
        let has_lists = [&self.allow, &self.deny, &self.confirm].iter().any(|lists| !lists.is_empty());
        has_lists || self.mutating().decision != PolicyDecision::Allow
    }

    /// Whether `confirmWrites` or a project's rule restricts the tools that are not read-only.
    pub fn confirms_writes(&self) -> bool {
        self.minimum_mutating.decision != PolicyDecision::Allow
    }

    pub fn has_caller_rules(&self) -> bool {
        self.caller.is_some()
    }

    /// Whether the caller's own limits deny the tool, whatever the server's rules say.
    pub fn is_denied_to_caller(&self, tool: &str, definition: Option<&str>) -> bool {
        self.caller.as_ref().is_some_and(|rules| rules.decide(tool, definition) == PolicyDecision::Deny)
    }

    pub fn has_deny_pattern_for(&self, tool: &str) -> bool {
        find_rule(&self.deny, tool).is_some()
    }

    fn require_for_mutating(&mut self, rule: MutatingRule) {
        self.minimum_mutating = std::mem::take(&mut self.minimum_mutating).stricter(rule);
    }

    pub(in crate::config) fn default_mutating(&self) -> &MutatingRule {
        &self.default_mutating
    }

    pub(in crate::config) fn set_default_mutating(&mut self, rule: MutatingRule) {
        self.default_mutating = rule;
    }

    fn mutating(&self) -> &MutatingRule {
        let rule = self.mutating.as_ref().unwrap_or(&self.default_mutating);
        if self.minimum_mutating.decision > rule.decision { &self.minimum_mutating } else { rule }
    }

    /// Whether lists and search show the tool.
    pub fn is_visible(&self, tool: &str, definition: &str) -> bool {
        self.decide(tool, Some(definition)) != PolicyDecision::Deny
    }

    /// Returns the names that rules give in full. Globs are left out, since they may well be meant for
    /// tools that do not exist yet.
    pub fn literal_names(&self) -> impl Iterator<Item = String> {
        let patterns =
            self.allow.iter().chain(&self.deny).chain(&self.confirm).flat_map(|list| &list.patterns);
        patterns.filter(|pattern| pattern.is_literal()).map(|pattern| pattern.as_str().to_owned())
    }

    /// Whether a decision may depend on the tool's definition.
    pub fn depends_on_definition(&self) -> bool {
        self.mutating().decision != PolicyDecision::Allow
            || self.caller.as_deref().is_some_and(Self::depends_on_definition)
    }

    /// Decides a call of `tool`. If its `definition` is not known, only rules about names count, so the
    /// decision may still become stricter.
    pub fn decide(&self, tool: &str, definition: Option<&str>) -> PolicyDecision {
        self.evaluate(tool, definition).0
    }

    /// Quotes the rule behind [`Self::decide`]'s answer, as in `"denyTools": "write_*" in /path/file.json`.
    pub fn deciding_rule(&self, tool: &str, definition: Option<&str>) -> String {
        match self.evaluate(tool, definition).1 {
            Reason::NoRule => "no rule".to_owned(),
            Reason::MissingFrom(list) => {
                format!(r#""{}" in {}, which does not list it"#, list.key, list.file)
            }
            Reason::Listed(list, pattern) => list.quote(pattern),
            Reason::Mutating(rule) => format!("{}, since the tool is not marked read-only", rule.source),
        }
    }

    fn evaluate(&self, tool: &str, definition: Option<&str>) -> (PolicyDecision, Reason<'_>) {
        if let Some(rules) = &self.caller
            && let denial @ (PolicyDecision::Deny, _) = rules.evaluate(tool, definition)
        {
            return denial;
        }
        if let Some(reason) = find_rule(&self.deny, tool) {
            return (PolicyDecision::Deny, reason);
        }
        if let Some(list) = self.allow.iter().find(|list| list.find(tool).is_none()) {
            return (PolicyDecision::Deny, Reason::MissingFrom(list));
        }
        let by_name = match find_rule(&self.confirm, tool) {
            Some(reason) => (PolicyDecision::Confirm, reason),
            None => (PolicyDecision::Allow, Reason::NoRule),
        };
        let mutating = self.mutating();
        if mutating.decision > by_name.0 && definition.is_some_and(|json| read_only_hint(json) != Some(true))
        {
            return (mutating.decision, Reason::Mutating(mutating));
        }
        by_name
    }

    /// Refuses a call of `tool` if a deny or confirm rule matches none of the server's tools and was
    /// probably meant for this one. `known_tools` must include the tools that the policy hides.
    pub fn check_names<'a>(
        &self,
        tool: &str,
        known_tools: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Error> {
        if let Some(rules) = &self.caller {
            rules.check_names(tool, known_tools.clone())?;
        }
        if self.deny.is_empty() && self.confirm.is_empty() {
            return Ok(());
        }
        let normalized = snake_case(tool);
        for (lists, intended) in
            [(&self.deny, PolicyDecision::Deny), (&self.confirm, PolicyDecision::Confirm)]
        {
            for list in lists {
                let is_misnamed = |pattern: &&Pattern| {
                    pattern.nearly_matches(&normalized)
                        && self.decide(tool, None) < intended
                        && known_tools.clone().any(|known| known == tool)
                        && !known_tools.clone().any(|known| pattern.matches(known))
                };
                if let Some(pattern) = list.patterns.iter().find(is_misnamed) {
                    let (rule, tool) = (list.quote(pattern), text::printable_name(tool));
                    return Err(Code::BadConfig.error(format!(
                        "{tool} is refused: the rule {rule} matches no tool, and probably means {tool}. \
                         Have the user write {tool:?} there, or remove the rule."
                    )));
                }
            }
        }
        Ok(())
    }
}

fn find_rule<'a>(lists: &'a [RuleList], tool: &str) -> Option<Reason<'a>> {
    lists.iter().find_map(|list| Some(Reason::Listed(list, list.find(tool)?)))
}

/// Returns the `readOnlyHint` of a tool's definition.
pub fn read_only_hint(definition: &str) -> Option<bool> {
    let annotations: Members = json::member(&json::members(definition)?, "annotations")?;
    json::member(&annotations, "readOnlyHint")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::PolicyDecision::{Allow, Confirm, Deny};
    use super::*;

    const READ_ONLY: &str = r#"{"annotations":{"readOnlyHint":true}}"#;

    fn policy(entry: Value) -> ToolPolicy {
        let mut policy = ToolPolicy::default();
        policy.add_rules(entry.as_object().unwrap(), "s", Path::new("/f")).unwrap();
        policy
    }

    #[test]
    fn the_strictest_rule_decides_and_is_quoted_as_written() {
        let policy = policy(json!({
            "allowTools": ["a*", "b"], "includeTools": ["a*", "c"], "excludeTools": ["ax*"],
            "confirmTools": ["ay", "ax"], "mutatingTools": "confirm", "mutating_tools": "allow",
        }));
        for (tool, definition, decision, rule) in [
            ("a", READ_ONLY, Allow, "no rule"),
            (
                "a",
                "{}",
                Confirm,
                r#""mutatingTools": "confirm" in /f, since the tool is not marked read-only"#,
            ),
            ("ay", READ_ONLY, Confirm, r#""confirmTools": "ay" in /f"#),
            ("ax", READ_ONLY, Deny, r#""excludeTools": "ax*" in /f"#),
            ("b", READ_ONLY, Deny, r#""includeTools" in /f, which does not list it"#),
            ("c", READ_ONLY, Deny, r#""allowTools" in /f, which does not list it"#),
        ] {
            assert_eq!(policy.decide(tool, Some(definition)), decision, "{tool}");
            assert_eq!(policy.deciding_rule(tool, Some(definition)), rule);
        }
    }

    #[test]
    fn an_entry_without_rules_has_the_default_policy() {
        assert_eq!(policy(json!({"command": "x", "disabledTools": []})), ToolPolicy::default());
    }

    #[test]
    fn a_rule_counts_as_misnamed_only_while_it_matches_no_tool() {
        let policy = policy(json!({"denyTools": ["delete_file"]}));
        let check = |tool, known: &[&str]| {
            policy.check_names(tool, known.iter().copied()).map_err(|error| error.code)
        };
        assert_eq!(check("delete_files", &["delete_files", "read"]), Err(Code::BadConfig));
        assert_eq!(check("read", &["delete_files", "read"]), Ok(()));
        assert_eq!(check("delete_files", &["delete_files", "delete_file"]), Ok(()));
        assert_eq!(check("delete_files", &["read"]), Ok(()));
    }

    #[test]
    fn a_misnamed_rule_is_harmless_beside_one_that_is_as_strict() {
        let check = |entry| policy(entry).check_names("echo", ["echo"].into_iter());
        assert!(check(json!({"confirmTools": ["ecoh", "echo"]})).is_ok());
        assert!(check(json!({"denyTools": ["ecoh"], "confirmTools": ["echo"]})).is_err());
    }
}
