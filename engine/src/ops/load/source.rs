//! A load's bytes, which are read once, and digested on the way if the load has an idempotency key.

use std::io::Read;

use ferryline_formats::read::Options;
use ferryline_protocol::{Error, Result, Terms};

use crate::write::idempotency::{Digest, Digester};

pub struct Source {
    bytes: Box<dyn Read + Send>,
    digester: Option<Digester>,
}

impl Source {
    pub fn new(bytes: Box<dyn Read + Send>, options: &Options, terms: &Terms) -> Result<Self> {
        let described =
            serde_json::to_value((options.mode.as_str(), options)).map_err(Error::internal)?;
        let digester = terms.idempotency_key.as_ref().map(|_| {
            let mut digester = Digester::new("load");
            digester.value(&described);
            digester
        });
        Ok(Self { bytes, digester })
    }

    /// Reads whatever is left. It blocks.
    pub fn digest(&mut self) -> std::io::Result<Option<Digest>> {
        if self.digester.is_some() {
            std::io::copy(self, &mut std::io::sink())?;
        }
        Ok(self.digester.as_ref().map(Digester::finish))
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.bytes.read(buffer)?;
        if let Some(digester) = &mut self.digester {
            digester.stream(&buffer[..read]);
        }
        Ok(read)
    }
}
