//! Turns a response whose status is not 2xx into an error that knows whether the request ran.

use reqwest::{Response, StatusCode, header};

use super::lost_session::Failure;
use super::remote::Remote;
use crate::accommodations::Repairs;
use crate::upstream::decode::{self, Inbound, Strictness};
use crate::upstream::error::{HttpError, RequestError};
use crate::upstream::http_client::read_body;
use crate::upstream::request::{PendingRequest, RequestNotification};
use crate::util::secrets::Secrets;
use crate::util::text;

const MAX_ERROR_BODY: usize = 64 * 1024;
/// How much of a body is read for an excerpt. Much of that may be white space.
pub const EXCERPT_SOURCE: usize = 8192;

impl Remote {
    /// `request` is told if the error in the body was repaired.
    pub(super) async fn status_error(
        &self,
        mut response: Response,
        request: Option<&PendingRequest>,
    ) -> RequestError {
        let status = response.status();
        let body = error_body(&mut response).await;
        let excerpt = self.excerpt(&body);
        let summary = format!("HTTP {status}{excerpt}");
        let rejection = rejection_in(body, &self.router.log.secrets);
        let failure = match &rejection {
            Some((RequestError::Rejected { code, message, .. }, _)) => {
                Failure { status, code: Some(*code), message: message.clone() }
            }
            _ => Failure { status, code: None, message: excerpt },
        };
        let is_call = request.is_some_and(|request| request.requester.is_some());
        let is_about_login = response.headers().contains_key(header::WWW_AUTHENTICATE);
        if !is_about_login && self.has_lost_session(&failure, is_call).await {
            return self.lost_session_error(status, &summary);
        }
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && let Some(error) = self.target.login.interpret_refusal(&self.target.endpoint, &response).await
        {
            return error.into();
        }
        if let Some(error) = self.redirect_error(&response) {
            return error.into();
        }
        match (status.as_u16(), rejection) {
            (401, _) => HttpError::BadCredentials(summary).into(),
            (403, _) => HttpError::Forbidden(format!("answered {summary}")).into(),
            // A status above 500 comes from a gateway, which does not know what the server did.
            (..=500, Some((rejection, repairs))) => {
                self.router.state.accommodations.record_repairs(&repairs);
                if let Some((request, notice)) = request.zip(repairs.notice()) {
                    request.notify(RequestNotification::ReplyRepaired(notice));
                }
                rejection
            }
            _ if proves_refusal(status) => HttpError::Refused(summary).into(),
            _ => HttpError::OutcomeUnknown(format!("answered {summary}")).into(),
        }
    }

    /// The error for a request that found its session lost. Unless `status` says that the request did not run, the
    /// request may have run and the session been lost after it, so only the next request gets a new session.
    pub(super) fn lost_session_error(&self, status: StatusCode, answer: &str) -> RequestError {
        if proves_refusal(status) {
            return HttpError::SessionGone.into();
        }
        self.disconnect(HttpError::SessionGone);
        HttpError::OutcomeUnknown(format!("lost its session and answered {answer}")).into()
    }

    /// The error for a redirect that the HTTP client did not follow. `None` if the response is no redirect.
    fn redirect_error(&self, response: &Response) -> Option<HttpError> {
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
        let mut target = response.url().join(location.to_str().ok()?).ok()?;
        target.set_query(None);
        let target = text::printable_name(&self.router.log.secrets.redact(target.as_str()));
        let redirect = format!("a redirect to {target}, which is not followed");
        Some(if proves_refusal(response.status()) {
            HttpError::Refused(format!("{redirect}; if you trust it, make it the url"))
        } else {
            HttpError::OutcomeUnknown(format!("answered with {redirect}"))
        })
    }

    /// The start of a body in parentheses, for an error message. Empty if the body is a web page.
    pub(super) fn excerpt(&self, body: &[u8]) -> String {
        let line = text::one_line(&self.router.log.secrets.excerpt_of_head(body, EXCERPT_SOURCE));
        if line.is_empty() || line.starts_with('<') {
            return String::new();
        }
        format!(" ({})", text::truncate(&line, 300))
    }
}

/// Whether `status` says that the server did not act on the request.
fn proves_refusal(status: StatusCode) -> bool {
    match status {
        // These redirects may mean that the work is done, and that its result is elsewhere.
        StatusCode::FOUND | StatusCode::SEE_OTHER => false,
        // Gateways use these for a server that was slow, or that failed part of the way through.
        StatusCode::REQUEST_TIMEOUT | StatusCode::FAILED_DEPENDENCY => false,
        // An unregistered status, such as a proxy's 499, proves nothing.
        _ => (status.is_redirection() || status.is_client_error()) && status.canonical_reason().is_some(),
    }
}

/// The body of a failed response. It is empty if it is too large or cannot be read.
async fn error_body(response: &mut Response) -> Vec<u8> {
    read_body(response, MAX_ERROR_BODY).await.ok().flatten().unwrap_or_default()
}

/// The JSON-RPC error in a body, if there is one.
fn rejection_in(body: Vec<u8>, secrets: &Secrets) -> Option<(RequestError, Repairs)> {
    decode::decode(body, Strictness::Lenient, secrets).into_iter().find_map(|inbound| match inbound {
        Inbound::Reply { outcome: Err(rejection @ RequestError::Rejected { .. }), repairs, .. } => {
            Some((rejection, repairs))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_statuses_prove_that_a_request_did_not_run() {
        let proves = |status| proves_refusal(StatusCode::from_u16(status).unwrap());
        assert_eq!([301, 307, 400, 405, 413].map(proves), [true; 5]);
        assert_eq!([302, 303, 408, 424, 499, 500, 504, 999].map(proves), [false; 8]);
    }
}
