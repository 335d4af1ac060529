//! Signs the JWT with which a client proves that it holds its private key (RFC 7523).

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::util::clock;

const LIFETIME_SECONDS: u64 = 300;

enum SigningKey {
    /// The key, and the name of the algorithm for its curve.
    Ecdsa(EcdsaKeyPair, &'static str),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    fn read(pem: &str) -> Option<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let der = key.secret_der();
        let curves = [
            (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, "ES256"),
            (&signature::ECDSA_P384_SHA384_FIXED_SIGNING, "ES384"),
        ];
        for (curve, algorithm) in curves {
            if let Ok(key) = EcdsaKeyPair::from_private_key_der(curve, der) {
                return Some(Self::Ecdsa(key, algorithm));
            }
        }
        RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok().map(Self::Rsa)
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Ecdsa(_, algorithm) => algorithm,
            Self::Rsa(_) => "RS256",
        }
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa(key, _) => Some(key.sign(&random, message).ok()?.as_ref().to_vec()),
            Self::Rsa(key) => {
                let mut signed = vec![0; key.public_modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut signed).ok()?;
                Some(signed)
            }
        }
    }
}

/// This blocks, because checking and using an RSA key takes milliseconds.
pub fn sign(pem: &str, key_id: Option<&str>, client_id: &str, audience: &str) -> Result<String, String> {
    let key = SigningKey::read(pem)
        .ok_or("oauth.privateKey is not an unencrypted RSA, P-256 or P-384 private key in PEM format")?;
    let mut header = json!({"alg": key.algorithm(), "typ": "JWT"});
    if let Some(key_id) = key_id {
        header["kid"] = key_id.into();
    }
    let issued_at = clock::unix_seconds();
    let claims = json!({
        "iss": client_id,
        "sub": client_id,
        "aud": audience,
        "jti": random_text()?,
        "iat": issued_at,
        "exp": issued_at + LIFETIME_SECONDS,
    });
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signed = key.sign(message.as_bytes()).ok_or("oauth.privateKey cannot sign")?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signed)))
}

/// Returns 256 random bits as text that is safe in a URL.
pub fn random_text() -> Result<String, String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|cause| format!("the system gives no random numbers: {cause}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
