//! Reads the fields of the `audit` action.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::fields::Fields;
use crate::api::audit::{self, AuditQuery};
use crate::api::error::Error;
use crate::api::time::{self, DayEdge};

impl Fields<'_> {
    pub(super) fn audit(&self) -> Result<AuditQuery, Error> {
        let outcomes = self.optional::<Vec<String>>("outcomes")?.unwrap_or_default();
        let outcomes: Result<_, _> = outcomes.iter().map(|outcome| audit::parse_outcome(outcome)).collect();
        let query = AuditQuery {
            caller: self.optional("caller")?,
            server: self.optional("mcpName")?,
            outcomes: outcomes.map_err(|cause| self.invalid("outcomes", &cause))?,
            since: self.time("since", DayEdge::Start)?,
            until: self.time("until", DayEdge::End)?,
            limit: self.optional("limit")?.unwrap_or(AuditQuery::DEFAULT_LIMIT),
            follow: self.flag("follow")?,
            cursor: self.optional("cursor")?,
        };
        if query.follow && !self.flag("stream")? {
            return Err(self.invalid("follow", r#"it needs "stream":true"#));
        }
        if query.follow && query.until.is_some() {
            return Err(self.invalid("until", "it cannot be used with follow"));
        }
        if query.cursor.is_some() && !query.follow {
            return Err(self.invalid("cursor", r#"it needs "follow":true"#));
        }
        if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(self.invalid("since", "it is later than until"));
        }
        Ok(query)
    }

    /// The daemon does not know its caller's time zone, so a time without an offset is in UTC.
    fn time(&self, key: &str, edge: DayEdge) -> Result<Option<Timestamp>, Error> {
        let Some(text) = self.optional::<String>(key)? else { return Ok(None) };
        let now = Timestamp::now().to_zoned(TimeZone::UTC);
        time::parse(&text, &now, edge).map(Some).map_err(|cause| self.invalid(key, &cause))
    }
}
