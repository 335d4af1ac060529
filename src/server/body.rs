//! Reads the bodies of requests, within a limit for each and a limit for all together.

use std::rc::Rc;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use futures_util::StreamExt;

use super::response::Rejection;
use crate::api::units::Size;
use crate::api::{self, Code, Principal};
use crate::config::Settings;
use crate::util::budget::{Budget, Reservation};
use crate::util::{blocking, clock};

/// A body up to this size is not counted, so that large requests never keep an ordinary one out.
const UNCOUNTED_BYTES: usize = 64 * 1024;

pub struct Body {
    pub bytes: Vec<u8>,
    /// Counts a large body toward `max_request_memory`. Keep it for as long as anything made from the body.
    pub reservation: Option<Rc<Reservation>>,
}

#[derive(Default)]
pub struct BodyReader {
    budget: Budget,
    /// Large bodies take turns, so that the thread copies one chunk between other work however many are arriving.
    turn: tokio::sync::Mutex<()>,
}

impl BodyReader {
    pub async fn read(
        &self,
        http: &HttpRequest,
        payload: web::Payload,
        principal: &Principal,
        settings: &Settings,
    ) -> Result<Body, Rejection> {
        let max_size = settings.max_request_size.bytes();
        let declared_length =
            http.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        if declared_length.is_some_and(|length: usize| length > max_size) {
            return Err(too_large(settings));
        }
        let read = self.read_chunks(payload, declared_length.unwrap_or(max_size), principal, settings);
        clock::timeout(settings.stall_timeout.0, read).await.unwrap_or_else(|| {
            let timeout = clock::show(settings.stall_timeout.0);
            let message = format!("The request did not arrive within {timeout} (the setting stall_timeout).");
            Err(Rejection { status: StatusCode::REQUEST_TIMEOUT, error: Code::BadRequest.error(message) })
        })
    }

    /// Memory is taken only as bytes arrive. `max_length` serves to keep the buffer from growing beyond the body.
    async fn read_chunks(
        &self,
        mut payload: web::Payload,
        max_length: usize,
        principal: &Principal,
        settings: &Settings,
    ) -> Result<Body, Rejection> {
        let mut bytes = Vec::new();
        let mut reservation = None;
        while let Some(chunk) = payload.next().await {
            let chunk = chunk.map_err(|cause| Rejection {
                status: StatusCode::BAD_REQUEST,
                error: Code::BadRequest
                    .error(format!("The request's body broke off: {cause}. Send it again.")),
            })?;
            let length = bytes.len() + chunk.len();
            if length > settings.max_request_size.bytes() {
                return Err(too_large(settings));
            }
            if length > bytes.capacity() {
                let capacity = (2 * bytes.capacity()).min(max_length).max(length);
                if capacity > UNCOUNTED_BYTES {
                    let held = reservation.get_or_insert_with(|| {
                        let total = max_total(settings).bytes();
                        self.budget.with_limits(total, total / 2).reservation(principal.guest_name())
                    });
                    if !held.try_grow(capacity - held.amount()) {
                        return Err(out_of_memory(settings));
                    }
                }
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
            // A fast sender always has another chunk ready, and must not hold the thread.
            if length >= blocking::LARGE {
                let _turn = self.turn.lock().await;
                tokio::task::yield_now().await;
            }
        }
        Ok(Body { bytes, reservation: reservation.map(Rc::new) })
    }
}

/// A guest has half of the total, and must be able to send one request of the largest size.
fn max_total(settings: &Settings) -> Size {
    Size(settings.max_request_memory.0.max(settings.max_request_size.0.saturating_mul(2)))
}

fn too_large(settings: &Settings) -> Rejection {
    Rejection {
        status: StatusCode::PAYLOAD_TOO_LARGE,
        error: api::request_too_large(settings.max_request_size),
    }
}

fn out_of_memory(settings: &Settings) -> Rejection {
    Rejection::busy(format!(
        "Large requests under way may hold {} in all, and a named caller's half of that \
         (the setting max_request_memory).",
        max_total(settings)
    ))
}
