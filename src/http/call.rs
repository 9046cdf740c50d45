//! One request, as a route sees it.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::dev::Payload;
use actix_web::http::header::{self, Header};
use actix_web::{FromRequest, HttpMessage, HttpRequest, web};
use ferryline_protocol::{Error, ErrorCode, Result};
use serde::de::DeserializeOwned;

use super::access::Access;
use super::body::Body;
use super::reply::{ARROW, Encoded, Failure, Reply};
use super::server::Service;
use super::tokens::{Action, Grant};

pub struct Call {
    pub request: HttpRequest,
    pub service: Arc<Service>,
    grant: Option<Arc<Grant>>,
}

impl FromRequest for Call {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let service = request.app_data::<web::Data<Service>>().cloned();
        let grant = request.extensions().get::<Option<Arc<Grant>>>().cloned();
        let call = service.zip(grant).map(|(service, grant)| Self {
            request: request.clone(),
            service: service.into_inner(),
            grant,
        });
        ready(call.ok_or_else(|| Error::internal("a request went around the guard").into()))
    }
}

impl Call {
    /// The only way from a route to the store.
    pub fn may(&self, action: Action) -> Result<Access> {
        if self.service.tokens.is_some() && self.grant.is_none() {
            return Err(Error::internal("an open route asked for the store"));
        }
        Access::new(self.service.store.clone(), self.grant.clone(), action)
    }

    /// Whether its token, if it has one, may know of a branch.
    pub fn sees(&self, branch: &str) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.covers(branch))
    }

    /// An unknown option is refused: it may be a condition that the sender counts on.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        let parsed = web::Query::from_query(self.request.query_string());
        parsed.map(web::Query::into_inner).map_err(|fault| {
            let fault = fault
                .to_string()
                .replace("Query deserialize error", "malformed options");
            Error::invalid(fault).with_hint("/openapi.json lists each route's options")
        })
    }

    pub fn no_options(&self) -> Result<()> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct NoOptions {}
        self.options::<NoOptions>().map(drop)
    }

    pub async fn body(&self, payload: web::Payload) -> Result<Body> {
        Body::read(&self.service, &self.request, payload).await
    }

    pub fn header(&self, name: &str) -> Result<Option<String>> {
        let values: Vec<_> = self.request.headers().get_all(name).collect();
        match values[..] {
            [] => Ok(None),
            [value] if let Ok(text) = str::from_utf8(value.as_bytes()) => Ok(Some(text.to_owned())),
            _ => Err(Error::invalid(format!(
                "the header {name} repeats, or is not UTF-8"
            ))),
        }
    }

    /// The header's draft standard puts the key in quotes, and most clients leave them out.
    pub fn idempotency_key(&self) -> Result<Option<String>> {
        let unquote = |key: String| match key.starts_with('"') {
            // Its two escapes are JSON's too.
            true => serde_json::from_str(&key).map_err(|_| {
                Error::invalid("the Idempotency-Key is not well quoted")
                    .with_hint(r#"give it bare, or in quotes with a \ before each " and \"#)
            }),
            false => Ok(key),
        };
        self.header("idempotency-key")?.map(unquote).transpose()
    }

    /// The media types of the `Accept` header, the most wanted first.
    pub fn accepted(&self) -> Vec<String> {
        let mut accepted = header::Accept::parse(&self.request).map_or(Vec::new(), |all| all.0);
        accepted.retain(|one| one.quality > header::Quality::ZERO);
        let ranked = header::Accept(accepted).ranked();
        Vec::from_iter(ranked.iter().map(|media| media.essence_str().to_owned()))
    }

    /// Whether it wants Arrow more than JSON.
    pub fn accepts_arrow(&self) -> bool {
        self.accepted()
            .iter()
            .find(|media| [ARROW, "application/json"].contains(&media.as_str()))
            .is_some_and(|media| media == ARROW)
    }

    /// Runs work that changes nothing. It ends with the request, and when the server stops.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        tokio::select! {
            done = ferryline_actors::engine_of(&self.service.store).runtimes.read(work) => done,
            error = self.service.end_of_reads() => Err(error),
        }
    }

    /// Answers with what [`read`](Self::read) encodes.
    pub async fn answer(
        &self,
        work: impl Future<Output = Result<Encoded>> + Send + 'static,
    ) -> Reply {
        let pool = &ferryline_actors::engine_of(&self.service.store)
            .memory
            .reads;
        let encoded = self.read(work).await?.within(pool).await?;
        Ok(encoded.into_response_until(self.service.end_of_reads()))
    }

    /// Runs a change to its outcome, whether or not the client stays for it. An idempotency key is
    /// refused: a sender who counts on it would make the change twice.
    pub async fn change(
        &self,
        work: impl Future<Output = Result<Encoded>> + Send + 'static,
    ) -> Reply {
        if self.header("idempotency-key")?.is_some() {
            let refusal =
                Error::invalid("only writes, loads, merges and reverts take an idempotency key");
            let hint = "leave the header out, and give expected_head if the route takes it";
            return Err(refusal.with_hint(hint).into());
        }
        self.keyed_change(work).await
    }

    /// The same, for a route that has taken the key.
    pub async fn keyed_change(
        &self,
        work: impl Future<Output = Result<Encoded>> + Send + 'static,
    ) -> Reply {
        let task = self.service.changes.spawn_on(work, &self.service.runtime);
        let stopped = |_| {
            Error::new(ErrorCode::InDoubt, "the change stopped before its outcome")
                .with_hint("look at the log, or send it again if it had an idempotency key")
        };
        Ok(task.await.map_err(stopped)??.into_response())
    }
}

/// What a request can give in either of two places. It may give both only if they agree.
pub fn one_of<T: PartialEq>(what: &str, one: Option<T>, other: Option<T>) -> Result<Option<T>> {
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            let message = format!("the request gives {what} twice, with different values");
            Err(Error::invalid(message).with_hint("give it in one place"))
        }
        (one, other) => Ok(one.or(other)),
    }
}
