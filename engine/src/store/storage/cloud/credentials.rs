//! AWS's usual chain of credentials, with a cache in front.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::store::storage::failure::{Diagnosed, Failure};

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(5 * 60);
/// How long those that never expire are kept, since their file may be rewritten.
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The least time between two renewals, while the old credentials still work.
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Chain {
    provider: SharedCredentialsProvider,
    io: Handle,
    cached: Arc<parking_lot::Mutex<Option<Cached>>>,
    renewing: Arc<Mutex<()>>,
}

#[derive(Debug)]
struct Cached {
    credential: Arc<AwsCredential>,
    expires: Option<SystemTime>,
    renew_at: Instant,
}

impl Chain {
    pub fn new(provider: SharedCredentialsProvider, io: Handle) -> Self {
        Self {
            provider,
            io,
            cached: Arc::default(),
            renewing: Arc::default(),
        }
    }

    /// The cached credentials, unless they have expired. No request waits for an early renewal.
    fn usable(&self) -> Option<Arc<AwsCredential>> {
        let mut cached = self.cached.lock();
        let is_valid = |held: &&mut Cached| held.expires.is_none_or(|end| SystemTime::now() < end);
        let held = cached.as_mut().filter(is_valid)?;
        if held.renew_at <= Instant::now()
            && let Ok(turn) = self.renewing.clone().try_lock_owned()
        {
            held.renew_at = Instant::now() + PAUSE;
            let chain = self.clone();
            self.io.spawn(async move {
                if let Err(fault) = chain.renew().await {
                    tracing::warn!(%fault, "the credentials were not renewed");
                }
                drop(turn);
            });
        }
        Some(held.credential.clone())
    }

    async fn renew(&self) -> Result<Arc<AwsCredential>, Diagnosed> {
        let found = self.provider.provide_credentials().await.map_err(absent)?;
        let credential = Arc::new(AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        });
        let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let keep = (found.expiry()).map_or(LIFETIME, |end| left(end).saturating_sub(MARGIN));
        *self.cached.lock() = Some(Cached {
            credential: credential.clone(),
            expires: found.expiry(),
            renew_at: Instant::now() + keep.clamp(PAUSE, LIFETIME),
        });
        Ok(credential)
    }
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        if let Some(credential) = self.usable() {
            return Ok(credential);
        }
        // On a task of its own, since others wait for it while this caller may not be polled.
        let chain = self.clone();
        let fetching = self.io.spawn(async move {
            let _turn = chain.renewing.lock().await;
            match chain.usable() {
                Some(credential) => Ok(credential),
                None => chain.renew().await,
            }
        });
        fetching
            .await?
            .map_err(|fault| object_store::Error::Generic {
                store: "S3",
                source: fault.into(),
            })
    }
}

fn absent(fault: CredentialsError) -> Diagnosed {
    let causes = std::iter::successors(Some(&fault as &dyn std::error::Error), |c| (*c).source());
    let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for SSO, log in";
    Diagnosed {
        failure: match fault {
            CredentialsError::ProviderTimedOut(_) => Failure::Unsent,
            _ => Failure::Refused,
        },
        text: format!("there are no AWS credentials: {causes}"),
        hint: Some(hint.to_owned()),
    }
}
