//! Tokens and roles.

use std::fmt;
use std::io;
use std::sync::Arc;

use ptxfarm_model::Secret;
use serde::Deserialize;
use tonic::service::Interceptor;
use tonic::{Request, Status};

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Compile, and see the farm's status.
    Client,
    /// Take jobs and return their results.
    Worker,
    /// All that a client may, and drain nodes and clear the store.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "client",
            Self::Worker => "worker",
            Self::Admin => "admin",
        })
    }
}

/// A token that the coordinator accepts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// What it allows.
    pub role: Role,
    /// The token.
    pub secret: Secret,
}

/// Decides who gets in. With no grants, everybody does.
#[derive(Clone)]
pub struct Gate(Arc<[(blake3::Hash, Role)]>);

impl Gate {
    /// The gate that these tokens open.
    pub fn new(grants: &[Grant]) -> Self {
        Self(
            grants
                .iter()
                .map(|grant| (blake3::hash(grant.secret.reveal().as_bytes()), grant.role))
                .collect(),
        )
    }

    /// Whether the bearer of `token` may act as `needed`.
    pub fn check(&self, token: Option<&[u8]>, needed: Role) -> Result<(), Status> {
        if self.0.is_empty() {
            return Ok(());
        }
        let token = token
            .ok_or_else(|| Status::unauthenticated("the farm needs a token; set PTXFARM_TOKEN"))?;
        // Digests compare in constant time.
        let digest = blake3::hash(token);
        let roles: Vec<Role> =
            self.0.iter().filter(|(known, _)| *known == digest).map(|(_, role)| *role).collect();
        let suffices =
            |&role: &Role| role == needed || (role, needed) == (Role::Admin, Role::Client);
        match roles.first() {
            None => Err(Status::unauthenticated(
                "the farm does not know this token; `token` or PTXFARM_TOKEN has to be one of its own",
            )),
            Some(_) if roles.iter().any(suffices) => Ok(()),
            Some(role) => Err(Status::permission_denied(format!(
                "this needs the {needed} role, and the token has the {role} role"
            ))),
        }
    }

    /// Guards a gRPC service that is for `needed`.
    pub fn guard(&self, needed: Role) -> impl Interceptor + Clone + Send + Sync + use<> {
        let gate = self.clone();
        move |request: Request<()>| {
            let header = request.metadata().get("authorization");
            gate.check(
                header.and_then(|header| header.as_bytes().strip_prefix(b"Bearer ")),
                needed,
            )?;
            Ok(request)
        }
    }
}

/// 256 random bits, in hex.
pub fn new_token() -> io::Result<Secret> {
    let mut bits = [0; 32];
    getrandom::fill(&mut bits).map_err(io::Error::other)?;
    Ok(blake3::Hash::from(bits).to_string().into())
}
