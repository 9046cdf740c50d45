//! `POST /v1/load`.

use actix_web::{HttpMessage, web};
use ferryline_protocol::{CommitId, Error, Mode, Receipt, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::write::one_key;
use crate::http::body::{fed, pipe};
use crate::http::call::Call;
use crate::http::reply::{ARROW, Encoded, Reply};
use crate::http::tokens::Action;
use crate::maybe::Maybe;
use crate::{Decimal, Format, Load, Reject, Upsert};

pub const CONTENT_TYPES: [(&str, Format); 8] = [
    ("text/tab-separated-values", Format::Tsv),
    ("application/json", Format::Json),
    ("application/vnd.apache.parquet", Format::Parquet),
    ("text/csv", Format::Csv),
    ("application/x-ndjson", Format::Jsonl),
    (ARROW, Format::Arrow),
    ("application/jsonl", Format::Jsonl),
    ("application/vnd.apache.arrow.file", Format::Arrow),
];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Options {
    /// The default is `main`.
    branch: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    /// `csv`, `tsv`, `jsonl`, `json`, `parquet` or `arrow`. By default the Content-Type decides, or else the first bytes.
    format: Option<String>,
    #[param(inline)]
    mode: Option<Mode>,
    /// A column that the file lacks keeps its stored value. This and the next three make it an upsert.
    partial: Option<bool>,
    /// A stored row is replaced only where this holds, as in `new.version > old.version`.
    #[serde(rename = "if")]
    condition: Option<String>,
    /// The columns to match rows by, with commas between them.
    on: Option<String>,
    /// Deletes the stored rows that meet this condition, and that no row of the file matched.
    delete_missing: Option<String>,
    /// The unquoted CSV cell that means null.
    null: Option<String>,
    /// The character between CSV cells.
    #[param(value_type = Option<String>)]
    delimiter: Option<char>,
    /// Takes every quote in a CSV file as text.
    no_quotes: Option<bool>,
    /// Takes `\"` in a quoted CSV cell for a quote.
    backslash_quotes: Option<bool>,
    /// Lines to pass over at the start of a CSV file.
    skip_lines: Option<u64>,
    /// The encoding of a text file.
    encoding: Option<String>,
    /// How the file writes dates, such as `%d/%m/%Y`.
    date_format: Option<String>,
    #[param(inline)]
    decimal: Option<Decimal>,
    /// The CSV file has no header. It goes with `columns`.
    no_header: Option<bool>,
    /// The file's columns in order, with commas between them. `_` leaves one out.
    columns: Option<String>,
    /// `OLD=NEW` pairs, with commas between them.
    rename: Option<String>,
    /// Leaves out the columns that the type lacks.
    ignore_extra: Option<bool>,
    /// A SQL condition on the file's columns.
    #[serde(rename = "where")]
    filter: Option<String>,
    /// Sets bad rows aside, lists them in the answer, and loads the rest.
    rejects: Option<bool>,
    /// Lets an upsert set to null the columns that the file lacks.
    fill_missing: Option<bool>,
    /// Lets an overwrite load no rows, and so empty the type.
    allow_empty: Option<bool>,
    /// Takes away the `'` that a CSV export puts before a formula. The default is true.
    spreadsheet_safe: Option<bool>,
    /// Who the log credits. With a token, it can only be the token's author.
    author: Option<String>,
    message: Option<String>,
    idempotency_key: Option<String>,
    #[param(value_type = Option<String>)]
    expected_head: Option<CommitId>,
}

#[derive(Serialize, ToSchema)]
struct LoadReceipt {
    #[serde(flatten)]
    receipt: Receipt,
    /// With `rejects=true`: the `line`, `error` and `row` of each row that was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    rejects: Option<Vec<Reject>>,
}

/// Streams a file into one type, as one commit.
#[utoipa::path(
    post,
    path = "/v1/load",
    params(Options, ("Idempotency-Key" = Option<String>, Header, description = "Makes it safe to send again")),
    request_body(content((String = "text/csv"), (String = "application/x-ndjson"), ("application/vnd.apache.arrow.stream"))),
    responses((status = 200, description = "It is durable", body = LoadReceipt)),
)]
pub async fn load(call: Call, payload: web::Payload) -> Reply {
    let (access, mut options) = (call.may(Action::Write)?, call.options::<Options>()?);
    let branch = access.branch(options.branch.as_deref())?;
    // A row that is set aside shows what a partial upsert made of it.
    if options.evaluates_stored_rows()
        || (options.partial, options.rejects) == (Some(true), Some(true))
    {
        let hint = "if, on, delete_missing, and partial with rejects, show what is stored; use a token that may read";
        access
            .require(Action::Read)
            .map_err(|error| error.with_hint(hint))?;
    }
    let keeps_values = options.partial == Some(true);
    options.author = access.author(options.author)?;
    options.idempotency_key = one_key(call.idempotency_key()?, options.idempotency_key)?;
    let stream = call.service.streams.take()?;
    let (body, feed) = pipe(&call.service, &call.request, payload)?;
    let lists_rejects = options.rejects == Some(true);
    let load = options.describe(body, call.request.content_type())?;
    let loading = call.keyed_change(async move {
        let (mut loaded, _stream) = (
            branch.load(load).await.map_err(|error| {
                if keeps_values {
                    access.withhold_rows(error)
                } else {
                    error
                }
            })?,
            stream,
        );
        for reject in &mut loaded.rejects {
            reject.error = crate::http::spelling::spell(reject.error.clone());
        }
        Encoded::json(&LoadReceipt {
            receipt: loaded.receipt,
            rejects: lists_rejects.then_some(loaded.rejects),
        })
    });
    fed(loading, feed).await
}

impl Options {
    /// Whether the load's outcome tells what is stored.
    fn evaluates_stored_rows(&self) -> bool {
        self.condition.is_some() || self.on.is_some() || self.delete_missing.is_some()
    }

    fn upsert(&self) -> Option<Upsert> {
        let is_partial = self.partial == Some(true);
        let upsert = Upsert::new()
            .partial(is_partial)
            .maybe(self.on.as_ref().map(|names| names.split(',')), Upsert::on)
            .maybe(&self.condition, Upsert::only_if)
            .maybe(&self.delete_missing, Upsert::delete_missing);
        (is_partial || self.evaluates_stored_rows()).then_some(upsert)
    }

    fn describe(
        self,
        body: impl std::io::Read + Send + 'static,
        content_type: &str,
    ) -> Result<Load> {
        let upsert = self.upsert();
        let mut declared = CONTENT_TYPES.into_iter();
        let declared = declared.find(|(name, _)| name.eq_ignore_ascii_case(content_type));
        let named = self.format.map(|name| name.parse()).transpose()?;

        let mut load = Load::reader(self.type_name, body);
        if self.no_header.unwrap_or(false) != self.columns.is_some() {
            return Err(Error::invalid("no_header and columns go together")
                .with_hint("give both, as in no_header=true&columns=a,b,_"));
        }
        for pair in self.rename.iter().flat_map(|pairs| pairs.split(',')) {
            let (old, new) = (pair.rsplit_once('=')).ok_or_else(|| {
                Error::invalid("a rename has no =").with_hint("give rename=OLD=NEW")
            })?;
            load = load.rename(old, new);
        }
        let columns = self.columns.as_ref().map(|names| names.split(','));
        Ok(load
            .skip_lines(self.skip_lines.unwrap_or(0))
            .no_quotes(self.no_quotes == Some(true))
            .backslash_quotes(self.backslash_quotes == Some(true))
            .spreadsheet_safe(self.spreadsheet_safe != Some(false))
            .ignore_extra(self.ignore_extra == Some(true))
            .rejects(self.rejects == Some(true))
            .fill_missing(self.fill_missing == Some(true))
            .allow_empty(self.allow_empty == Some(true))
            .maybe(upsert, Load::upsert)
            .maybe(self.mode, Load::mode)
            .maybe(named.or(declared.map(|(_, format)| format)), Load::format)
            .maybe(columns, Load::columns)
            .maybe(self.null, Load::null)
            .maybe(self.delimiter, Load::delimiter)
            .maybe(self.encoding, Load::encoding)
            .maybe(self.date_format, Load::date_format)
            .maybe(self.decimal, Load::decimal)
            .maybe(self.filter, Load::filter)
            .maybe(self.author, Load::author)
            .maybe(self.message, Load::message)
            .maybe(self.idempotency_key, Load::idempotency_key)
            .maybe(self.expected_head, Load::expected_head))
    }
}
