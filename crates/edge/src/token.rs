//! Client tokens.

use std::cell::OnceCell;
use std::time::{Duration, SystemTime};

use fanwire_config::Auth;
use fanwire_model::Claims;
use fanwire_model::wire::{CloseCode, ErrorCode, Refusal};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::value::RawValue;

/// How far the issuer's clock may be ahead of ours. `exp` gets no such allowance.
const CLOCK_SKEW_SECONDS: u64 = 30;

pub struct Verifier {
    key: Option<DecodingKey>,
    validation: Validation,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the token has expired")]
    Expired,
    #[error("this edge has no `auth.jwt_secret`, so it accepts no token")]
    NoKey,
    #[error("the token is not signed with this edge's key")]
    Signature,
    #[error("the token's `nbf` is in the future")]
    Early,
    #[error("the token is not an HS256 JWT with a numeric `exp`")]
    Malformed,
    #[error("the token's `since` must be Unix seconds")]
    Since,
}

impl TokenError {
    pub fn refusal(&self) -> Refusal {
        ErrorCode::Unauthorized.because(self)
    }

    pub fn close_code(&self) -> CloseCode {
        if matches!(self, Self::Expired) {
            CloseCode::TokenExpired
        } else {
            CloseCode::InvalidToken
        }
    }
}

/// What a valid token says.
pub struct Identity {
    pub expires: SystemTime,
    pub since_ms: i64,
    /// Kept as text: parsed claims would outweigh all else that an idle connection holds.
    claims: Box<RawValue>,
    /// Filled for a connection that publishes, which consults its claims on each message.
    parsed: OnceCell<Box<Claims>>,
}

impl Identity {
    pub fn parse_claims(&self) -> Claims {
        serde_json::from_str(self.claims.get()).unwrap_or_default()
    }

    pub fn keep_claims(&self) -> &Claims {
        self.parsed.get_or_init(|| Box::new(self.parse_claims()))
    }
}

impl Verifier {
    pub fn new(auth: &Auth) -> anyhow::Result<Self> {
        let secret = auth.jwt_secret.as_ref();
        let key = secret
            .map(|secret| DecodingKey::from_secret(secret.expose().as_bytes()))
            .transpose()?;
        let mut validation = Validation::new(Algorithm::HS256);
        validation.validate_nbf = true;
        validation.validate_aud = false;
        validation.leeway = CLOCK_SKEW_SECONDS;
        Ok(Self { key, validation })
    }

    pub fn verify(&self, token: &str) -> Result<Identity, TokenError> {
        #[derive(Deserialize)]
        struct Times {
            exp: f64,
            since: Option<f64>,
        }

        let key = self.key.as_ref().ok_or(TokenError::NoKey)?;
        let decoded = jsonwebtoken::decode::<Box<RawValue>>(token, key, &self.validation);
        let claims = decoded
            .map_err(|error| match error.kind() {
                ErrorKind::ExpiredSignature => TokenError::Expired,
                ErrorKind::InvalidSignature => TokenError::Signature,
                ErrorKind::ImmatureSignature => TokenError::Early,
                _ => TokenError::Malformed,
            })?
            .claims;
        let Times { exp, since } =
            serde_json::from_str(claims.get()).map_err(|_| TokenError::Since)?;
        let expires = SystemTime::UNIX_EPOCH + Duration::from_millis((exp * 1000.0) as u64);
        if expires <= SystemTime::now() {
            return Err(TokenError::Expired);
        }
        let since_ms = since.map_or(i64::MIN, |seconds| (seconds * 1000.0) as i64);
        Ok(Identity { expires, since_ms, claims, parsed: OnceCell::new() })
    }
}
