//! Supplies what a file reader needs from the engine: a memory budget, SQL for the load's filter,
//! and a destination for the rows.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use ferryline_formats::read::{Chunk, Condition, Host};
use ferryline_protocol::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use crate::error;
use crate::query::sql::Expression;
use crate::resources::memory::Held;
use crate::state::engine::Engine;

pub enum Piece {
    /// The rows that follow are of the file with this name.
    File(Option<String>),
    Rows(Chunk),
}

pub struct LoadHost {
    pub engine: Arc<Engine>,
    pub chunks: Sender<Piece>,
    /// For the largest part of the file so far.
    pub decoding: Held,
    /// For the rows that are set aside.
    pub rejects: Arc<Held>,
}

impl Host for LoadHost {
    fn condition(&self, sql: &str, schema: &SchemaRef) -> Result<Box<dyn Condition>> {
        let planned = Expression::condition_over(&self.engine, schema, &sql.into());
        Ok(Box::new(planned.map_err(error::Error::into_public)?))
    }

    fn reserve(&self, bytes: usize) -> Result<()> {
        match self.decoding.bytes() < bytes {
            true => Handle::current().block_on(self.decoding.reach(bytes)),
            false => Ok(()),
        }
    }

    fn keep(&self, bytes: usize) -> Result<()> {
        self.rejects.try_grow(bytes)
    }

    fn send(&self, chunk: Chunk) -> Result<()> {
        self.pass_on(Piece::Rows(chunk))
    }
}

impl LoadHost {
    pub fn pass_on(&self, piece: Piece) -> Result<()> {
        let sent = self.chunks.blocking_send(piece);
        sent.map_err(|_| Error::unavailable("the load was cancelled"))
    }
}

impl Condition for Expression {
    fn columns(&self) -> &[usize] {
        Expression::columns(self)
    }

    fn compared_as_text(&self, untyped: &[&str], schema: &Schema) -> Option<String> {
        Expression::compared_as_text(self, untyped, schema)
    }

    fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        // A file may be of any length, so the time limit is on each step.
        self.renew_time();
        Expression::holds(self, rows).map_err(error::Error::into_public)
    }
}
