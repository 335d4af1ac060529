//! The remote server that the user of a recorded home is logged in to, and its issuer. `tests/releases/oauth_site.py`
//! gave out the tokens.

use std::sync::{Arc, Mutex};

use crate::support::web::{self, MockHttpServer};
use crate::support::*;

pub const RENEWED_TOKEN: &str = "access-1";

pub struct Site {
    pub server: MockHttpServer,
    pub issuer: MockHttpServer,
    /// The one access token that the server takes.
    pub access_token: Arc<Mutex<&'static str>>,
}

impl Site {
    pub fn start() -> Self {
        let issuer = MockHttpServer::start(|request, responder| {
            let origin = request.origin();
            let reply = match request.label().as_str() {
                "GET /.well-known/oauth-authorization-server" => json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                }),
                "POST /register" => {
                    json!({"client_id": "another", "redirect_uris": request.json()["redirect_uris"]})
                }
                "POST /token" => json!({"access_token": RENEWED_TOKEN, "token_type": "Bearer"}),
                _ => return responder.reply(404, "", ""),
            };
            responder.reply(200, "", reply);
        });
        let access_token = Arc::new(Mutex::new("access-0"));
        let (valid, issuer_origin) = (access_token.clone(), format!("http://{}", issuer.address));
        let server = MockHttpServer::start(move |request, responder| {
            let (origin, metadata) = (request.origin(), "/.well-known/oauth-protected-resource");
            if request.target.starts_with(metadata) {
                let resource = format!("{origin}/mcp");
                responder.reply(
                    200,
                    "",
                    json!({"resource": resource, "authorization_servers": [issuer_origin]}),
                );
            } else if request.header("authorization") == format!("Bearer {}", valid.lock().unwrap()) {
                web::modern(request, responder);
            } else {
                responder.reply(
                    401,
                    &format!("www-authenticate: Bearer resource_metadata=\"{origin}{metadata}\"\r\n"),
                    "",
                );
            }
        });
        Self { server, issuer, access_token }
    }
}
