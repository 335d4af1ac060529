//! Sessions: one actor for each server, under a supervisor actor.
//!
//! A caller asks [`Sessions`] for a [`Lease`], and then talks to the process itself. Calls therefore run
//! concurrently, and no payload passes through a mailbox.
//!
//! | File | Job |
//! | --- | --- |
//! | `handle`, `lease`, `ready` | What callers use: [`Sessions`], a [`Lease`], and the [`ReadySession`] behind it |
//! | `supervisor`, `registry` | Creates, replaces and evicts session actors; the list of them |
//! | `actor` | Feeds events to one session's lifecycle, and carries out its effects |
//! | `timer` | The activity and expiry that a lease shares with the actor |
//! | `lifecycle` | Every decision and deadline of one session, as a pure state machine |
//! | `runner` | One process or remote connection, from start to end |
//! | `errors`, `fault`, `status` | What callers are told about refusals, failures and state |
//! | `subscriptions` | Resource subscriptions and notification fan-out for pass-through clients |

mod actor;
mod deps;
mod errors;
mod eviction;
mod fault;
mod handle;
mod lease;
mod lifecycle;
mod ready;
mod registry;
mod runner;
mod status;
mod subscriptions;
mod supervisor;
mod timer;

pub use deps::SessionDeps;
pub use errors::shutting_down;
pub use fault::StopReason;
pub use handle::Sessions;
pub use lease::{KeepAlive, Lease};
pub use lifecycle::{AcquireKind, Deadlines, Refusal};
pub use ready::ReadySession;
pub use runner::{Trial, TrialFailure};
pub use status::Status;
pub use subscriptions::{SubscriberHandle, SubscriptionHub, SubscriptionHubs};
