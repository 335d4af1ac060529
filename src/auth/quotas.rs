//! Limits what each guest may use at once, so that a busy one cannot starve the rest. The owner has no quota.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::{Code, Error, Principal};
use crate::config::{CurrentSettings, Server};
use crate::util::budget::{Budget, Reservation};
use crate::util::{clock, text};

const FILTERS_PER_GUEST: usize = 2;

pub struct CallerQuotas {
    settings: CurrentSettings,
    /// Counts the calls that each guest has under way.
    calls: Budget,
    /// Keyed by the guest's name. A semaphore lives only while a permit of it is held or awaited.
    semaphores: RefCell<HashMap<(String, Resource), Weak<Semaphore>>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Resource {
    Filters,
    SlotsOfSession(String),
}

/// Counts one call toward its caller's quotas until it is dropped.
#[derive(Default)]
pub struct CallPermit {
    _call: Option<Reservation>,
    _slot: Option<OwnedSemaphorePermit>,
    /// How long the call waited behind its caller's other calls.
    pub waited: Duration,
}

impl CallerQuotas {
    pub fn new(settings: CurrentSettings) -> Self {
        Self { settings, calls: Budget::default(), semaphores: RefCell::default() }
    }

    /// A guest may have `max_calls_per_caller` under way, and may fill half the slots of a shared session.
    pub async fn acquire_permit(
        &self,
        principal: &Principal,
        server: &Server,
        timeout: Option<Duration>,
    ) -> Result<CallPermit, Error> {
        let Some(guest) = principal.guest_name() else { return Ok(CallPermit::default()) };
        let max_calls = self.settings.get().max_calls_per_caller.max(1);
        let mut call = self.calls.with_limits(usize::MAX, max_calls).reservation(Some(guest));
        if !call.try_grow(1) {
            let calls = text::count(max_calls, "call");
            let message = format!("You have {calls} under way (the setting max_calls_per_caller).");
            return Err(Code::Busy.error(message).temporary());
        }
        if server.tenant.caller.is_some() {
            return Ok(CallPermit { _call: Some(call), ..CallPermit::default() });
        }
        let began = Instant::now();
        let share = server.supervision.max_concurrency / 2;
        let slots = self.semaphore(guest, Resource::SlotsOfSession(server.session_key()), share);
        tokio::select! {
            Ok(slot) = slots.acquire_owned() => {
                Ok(CallPermit { _call: Some(call), _slot: Some(slot), waited: began.elapsed() })
            }
            () = clock::expiry(timeout) => {
                let name = text::printable_name(&server.name);
                let message = format!("You already use half of {name}'s maxConcurrency, the most that one caller may.");
                Err(Code::Busy.error(message).temporary())
            }
        }
    }

    /// Only a few jq filters run at once for all callers, so a guest first queues behind their own.
    pub async fn acquire_filter_permit(&self, principal: &Principal) -> Option<OwnedSemaphorePermit> {
        self.semaphore(principal.guest_name()?, Resource::Filters, FILTERS_PER_GUEST)
            .acquire_owned()
            .await
            .ok()
    }

    fn semaphore(&self, guest: &str, resource: Resource, permits: usize) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.borrow_mut();
        let key = (guest.to_owned(), resource);
        if let Some(existing) = semaphores.get(&key).and_then(Weak::upgrade) {
            return existing;
        }
        let semaphore = Arc::new(Semaphore::new(permits.clamp(1, Semaphore::MAX_PERMITS)));
        semaphores.retain(|_, other| other.strong_count() > 0);
        semaphores.insert(key, Arc::downgrade(&semaphore));
        semaphore
    }
}
