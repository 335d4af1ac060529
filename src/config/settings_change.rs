//! The table of the settings that a reload applies, and of those that need a restart.

use super::{Settings, Supervision};

/// What a reload does to the settings of a running daemon.
pub struct SettingsChange {
    /// The settings after the reload. Each that needs a restart keeps its running value.
    pub settings: Settings,
    /// The names of the changed settings that the reload applies.
    pub applied: Vec<&'static str>,
    /// The names of the changed settings that only a restart applies.
    pub needs_restart: Vec<&'static str>,
}

impl SettingsChange {
    pub fn between(running: &Settings, loaded: &Settings) -> Self {
        let mut applied = Vec::new();
        let mut needs_restart = Vec::new();
        macro_rules! merge {
            (live: [$($live:ident),*], restart: [$($restart:ident),*], unreported: [$($other:ident),*]) => {{
                $(if running.$live != loaded.$live {
                    applied.push(stringify!($live));
                })*
                $(if running.$restart != loaded.$restart {
                    needs_restart.push(stringify!($restart));
                })*
                Settings {
                    $($live: Clone::clone(&loaded.$live),)*
                    $($restart: Clone::clone(&running.$restart),)*
                    $($other: Clone::clone(&loaded.$other),)*
                }
            }};
        }
        // A new field of `Settings` does not compile until it is in one of these lists. List it as live only if the
        // daemon reads it from `CurrentSettings` for each use, or `actions/reload.rs` hands it on.
        let settings = merge! {
            live: [
                allowed_hosts, trust_loopback, callers, mutating_tools, sandbox, audit_arguments, log_level,
                max_sessions, max_sessions_per_caller, max_sessions_per_server, max_calls_per_caller,
                max_connections_per_caller, max_jobs, max_jobs_size, max_open_calls, max_open_calls_size,
                drain_timeout, stall_timeout, listing_wait, embedding_timeout, jq_timeout, grep_timeout,
                answer_timeout, gateway_wait, result_budget, max_request_size, max_request_memory,
                max_message_size, max_config_size, max_json_depth, max_batch_calls
            ],
            restart: [
                host, port, socket, tls_cert, tls_key,
                shared, run_as, allow_plaintext, allow_same_user, allow_writable_config,
                audit, audit_max_size, log_max_size, otlp_endpoint,
                result_store_size, result_max_age, job_max_age, embedding_idle_timeout
            ],
            // Each command reads the first line's settings for itself. `supervision` is reported key by key below.
            unreported: [
                url, token, ca_file, output, client_timeout, reconnect_wait,
                supervision, overridden
            ]
        };
        applied.extend(changed_keys(&running.supervision, &loaded.supervision));
        Self { settings, applied, needs_restart }
    }
}

fn changed_keys(old: &Supervision, new: &Supervision) -> Vec<&'static str> {
    let Supervision {
        start_timeout,
        call_timeout,
        max_call_time,
        idle_timeout,
        stop_timeout,
        restart,
        max_concurrency,
        max_waiting,
        memory_limit,
    } = *new;
    let keys = [
        ("start_timeout", start_timeout != old.start_timeout),
        ("call_timeout", call_timeout != old.call_timeout),
        ("max_call_time", max_call_time != old.max_call_time),
        ("idle_timeout", idle_timeout != old.idle_timeout),
        ("stop_timeout", stop_timeout != old.stop_timeout),
        ("restart", restart != old.restart),
        ("max_concurrency", max_concurrency != old.max_concurrency),
        ("max_waiting_calls", max_waiting != old.max_waiting),
        ("memory_limit", memory_limit != old.memory_limit),
    ];
    keys.into_iter().filter(|(_, has_changed)| *has_changed).map(|(key, _)| key).collect()
}
