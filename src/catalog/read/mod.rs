//! Reads a catalog's files a document at a time, and keeps only what the graph needs.

mod blob;
mod malformed;
mod prune;
mod split;

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use blob::{Blob, Edges, Notice, Part};
use split::{Document, Documents};

use super::bundle::Api;
use super::model::Fault;
use crate::text::bounded;

/// Faults kept for each file, since a stray file can be wrong on every line.
const MOST_FAULTS: usize = 3;

/// What one file adds to a catalog.
#[derive(Debug, Default)]
pub struct File {
    pub(super) blobs: Vec<Blob>,
    pub(super) faults: Vec<Fault>,
}

impl File {
    pub fn unreadable(path: &str, why: &str) -> Self {
        Self {
            blobs: Vec::new(),
            faults: vec![Fault { path: bounded(path, 200), message: format!("{}: {why}", bounded(path, 200)) }],
        }
    }
}

/// Reads the files of one catalog.
#[derive(Default)]
pub struct Reader {
    apis: HashSet<Arc<Api>>,
}

impl Reader {
    /// `keep` hears roughly how much memory each document will hold, and may refuse. Apart from that, only a
    /// failure of `input` is an error: a document that cannot be read is noted and passed over.
    pub fn read(
        &mut self,
        path: &str,
        input: impl BufRead,
        mut keep: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<File> {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let (mut file, mut documents) = (File::default(), Documents::new(BufReader::new(text))?);
        while let Some(Document { text, line, is_json }) = documents.next()? {
            let place = || format!("{}, document at line {line}", bounded(path, 200));
            let pruned = text.and_then(if is_json { prune::json } else { prune::yaml });
            let blob = pruned.and_then(|(value, weight)| Ok((blob::read(value, &mut self.apis, place)?, weight)));
            match blob {
                Ok((Some(blob), weight)) => {
                    keep(weight)?;
                    file.blobs.push(blob);
                }
                Err(why) if file.faults.len() < MOST_FAULTS => {
                    let message = format!("{}: {}", place(), bounded(&why.to_string(), 200));
                    let path = bounded(path, 200);
                    keep(path.len() + message.len())?;
                    file.faults.push(Fault { path, message });
                }
                Ok((None, _)) | Err(_) => {}
            }
        }
        Ok(file)
    }
}
