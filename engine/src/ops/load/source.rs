//! A load's bytes, which are read once, and digested on the way if the load has an idempotency key.

use std::collections::VecDeque;
use std::io::Read;

use ferryline_formats::read::Options;
use ferryline_protocol::{Error, Result, Terms};

use super::batches::{Batches, Encoded};
use super::inputs::{Content, Input, Part};
use crate::write::idempotency::{Digest, Digester};

/// Reading it blocks.
pub struct Source {
    inputs: VecDeque<Input>,
    parts: VecDeque<Part>,
    /// The part that is being read.
    bytes: Option<Box<dyn Read + Send>>,
    batches: Option<Batches>,
    digester: Option<Digester>,
}

impl Source {
    pub fn new(inputs: Vec<Input>, options: &Options, terms: &Terms) -> Result<Self> {
        let described =
            serde_json::to_value((options.mode.as_str(), options)).map_err(Error::internal)?;
        let digester = terms.idempotency_key.as_ref().map(|_| {
            let mut digester = Digester::new("load");
            digester.value(&described);
            digester
        });
        Ok(Self {
            inputs: inputs.into(),
            parts: VecDeque::new(),
            bytes: None,
            batches: None,
            digester,
        })
    }

    /// Moves on to the next file, and returns the options as they apply to that.
    pub fn next_part(&mut self, options: &Options) -> Result<Option<Options>> {
        if self.digester.is_some() {
            std::io::copy(self, &mut std::io::sink())
                .map_err(|fault| options.unreadable(&fault))?;
        }
        for input in self.inputs.drain(..) {
            self.parts.extend(input.parts()?);
        }
        let Some((content, own)) = self
            .parts
            .pop_front()
            .map(|part| part.open(options))
            .transpose()?
        else {
            return Ok(None);
        };
        // A load of one plain file is digested as its bytes alone.
        if let Some(digester) = self
            .digester
            .as_mut()
            .filter(|_| self.bytes.is_some() || !own.partitions.is_empty())
        {
            digester.value(&serde_json::json!(own.partitions));
        }
        (self.bytes, self.batches) = match content {
            Content::Bytes(bytes) => (Some(bytes), None),
            Content::Batches(batches) => (None, Some(batches)),
        };
        Ok(Some(own))
    }

    /// The file's rows, unless they must be read as bytes to be digested.
    pub fn take_batches(&mut self) -> Option<Batches> {
        self.batches.take_if(|_| self.digester.is_none())
    }

    /// Reads whatever is left.
    pub fn digest(&mut self, options: &Options) -> Result<Option<Digest>> {
        while self.digester.is_some() && self.next_part(options)?.is_some() {}
        Ok(self.digester.as_ref().map(Digester::finish))
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if let Some(batches) = self.batches.take() {
            self.bytes = Some(Box::new(Encoded::new(batches)));
        }
        let read = self
            .bytes
            .as_mut()
            .map_or(Ok(0), |bytes| bytes.read(buffer))?;
        if let Some(digester) = &mut self.digester {
            digester.stream(&buffer[..read]);
        }
        Ok(read)
    }
}
