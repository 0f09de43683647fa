//! The stored form of a revision: a compressed index, then the objects in separately compressed blocks.
//!
//! A restart needs only the index, and a repair only one block.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Entry, Facts, Place};
use crate::api::ObjectKey;
use crate::memory::allowance;
use crate::{cluster, hash};

const FORMAT: u32 = 1;
const BLOCK_BYTES: usize = 24 << 10;
const LEVEL: i32 = 3;
const LARGEST_BLOCK: usize = 1 << 30;

/// Stored beside the payload's first part.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub format: u32,
    pub size: usize,
    pub index_size: usize,
    pub index_hash: String,
}

pub struct Layout {
    pub header: Header,
    /// Where each block ends, counted from the end of the index.
    pub blocks: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    facts: Facts,
    entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hooks: Vec<Entry>,
    blocks: Vec<usize>,
}

pub struct Writer {
    compressor: zstd::bulk::Compressor<'static>,
    open: Vec<u8>,
    blocks: Vec<usize>,
    content: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("cannot compress the revision: {0}")]
    Compression(#[from] io::Error),
    #[error(transparent)]
    Memory(#[from] allowance::Stop),
    #[error("{0} is defined twice, since its kind has no namespaces; remove one")]
    DefinedTwice(ObjectKey),
    #[error("cannot read {0}")]
    Unreadable(ObjectKey),
}

impl Writer {
    pub fn new() -> Result<Self, PackError> {
        let compressor = zstd::bulk::Compressor::new(LEVEL)?;
        Ok(Self { compressor, open: Vec::new(), blocks: Vec::new(), content: Vec::new() })
    }

    /// Goes on where a finished writer has stopped.
    pub fn after(blocks: &[usize], content: &[u8]) -> Result<Self, PackError> {
        Ok(Self { blocks: blocks.into(), content: content.into(), ..Self::new()? })
    }

    pub fn add(&mut self, json: &[u8]) -> Result<Place, PackError> {
        if self.open.len() + json.len() > BLOCK_BYTES {
            self.close_block()?;
        }
        let small = |number: usize| u32::try_from(number).map_err(io::Error::other);
        let place = Place(small(self.blocks.len())?, small(self.open.len())?, small(json.len())?);
        self.open.extend_from_slice(json);
        Ok(place)
    }

    pub fn finish(mut self) -> Result<(Vec<usize>, Vec<u8>), PackError> {
        self.close_block()?;
        self.content.shrink_to_fit();
        // The payload is a copy.
        allowance::check_with(self.content.len() as u64)?;
        Ok((self.blocks, self.content))
    }

    fn close_block(&mut self) -> Result<(), PackError> {
        if !self.open.is_empty() {
            self.content.extend(self.compressor.compress(&self.open)?);
            self.blocks.push(self.content.len());
            self.open.clear();
            allowance::check()?;
        }
        Ok(())
    }
}

/// The hooks among `all` keep their order.
pub fn assemble(facts: Facts, all: Vec<Entry>, blocks: Vec<usize>, content: &[u8]) -> Result<Packed, PackError> {
    let (hooks, mut entries): (Vec<_>, Vec<_>) = all.into_iter().partition(|entry| entry.hook.is_some());
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    if let Some([twice, _]) = entries.windows(2).find(|pair| pair[0].key == pair[1].key) {
        return Err(PackError::DefinedTwice(twice.key.clone()));
    }
    let index = Index { facts, entries, hooks, blocks };
    let packed = zstd::bulk::compress(&serde_json::to_vec(&index).map_err(io::Error::from)?, LEVEL)?;
    let header = Header {
        format: FORMAT,
        size: packed.len() + content.len(),
        index_size: packed.len(),
        index_hash: checksum(&packed),
    };
    Ok(Packed::new(header, index, Some([&packed, content].concat().into())))
}

/// An index as it was written or read, and the whole payload if that is new.
pub struct Packed {
    pub layout: Layout,
    pub facts: Facts,
    pub entries: Vec<Entry>,
    pub hooks: Vec<Entry>,
    pub payload: Option<bytes::Bytes>,
}

impl Packed {
    fn new(header: Header, Index { facts, mut entries, hooks, blocks }: Index, payload: Option<bytes::Bytes>) -> Self {
        entries.shrink_to_fit();
        Self { layout: Layout { header, blocks }, facts, entries, hooks, payload }
    }
}

fn checksum(bytes: &[u8]) -> String {
    hex::encode(hash::of_parts([bytes]))
}

fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let size = usize::try_from(zstd::zstd_safe::get_frame_content_size(packed).ok()??).ok()?;
    zstd::bulk::decompress(packed, size.min(LARGEST_BLOCK)).ok()
}

/// Whether JSON with a `format` member was written by a later release.
pub fn is_from_the_future(json: &[u8]) -> bool {
    serde_json::from_slice::<Value>(json)
        .is_ok_and(|json| json["format"].as_u64().is_some_and(|format| format > FORMAT.into()))
}

/// `None` if the bytes are damaged.
pub fn open(header: Header, index: &[u8]) -> Option<Packed> {
    if checksum(index) != header.index_hash {
        return None;
    }
    Some(Packed::new(header, serde_json::from_slice(&unpack(index)?).ok()?, None))
}

impl Layout {
    /// The bytes of the payload that hold an entry's block.
    pub fn range(&self, entry: &Entry) -> Option<Range<usize>> {
        let block = entry.place.0 as usize;
        let start = block.checked_sub(1).map_or(Some(&0), |before| self.blocks.get(before))?;
        Some(self.header.index_size + start..self.header.index_size + self.blocks.get(block)?)
    }
}

/// `None` if the bytes are damaged.
pub fn object(entry: &Entry, block: &[u8]) -> Option<Value> {
    let Place(_, start, length) = entry.place;
    let block = unpack(block)?;
    let json = block.get(start as usize..)?.get(..length as usize)?;
    cluster::parse(json).ok().filter(|_| hash::short([json]) == entry.hash)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::testing;
    use crate::task::lock;

    fn config(name: usize) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name.to_string()}, "data": {"k": "v".repeat(name * 500)}})
    }

    #[test]
    fn every_object_reads_back_from_its_own_block() {
        let written = testing::revision("r", (0..80).map(config));
        let payload = lock(&written.unstored).clone().unwrap();
        let read = open(written.layout.header.clone(), &payload[..written.layout.header.index_size]).unwrap();
        assert_eq!(read.entries, written.entries);
        assert!(read.layout.blocks.len() > 10);
        for entry in &read.entries {
            let block = &payload[read.layout.range(entry).unwrap()];
            assert_eq!(object(entry, block), Some(config(entry.key.name.parse().unwrap())));
        }
    }

    #[test]
    fn damage_is_noticed() {
        let written = testing::revision("r", [config(1)]);
        let payload = lock(&written.unstored).clone().unwrap();
        for position in 0..payload.len() {
            let mut damaged = payload.to_vec();
            damaged[position] ^= 0x10;
            let read = open(written.layout.header.clone(), &damaged[..written.layout.header.index_size]);
            let body = read.and_then(|read| object(&read.entries[0], &damaged[read.layout.header.index_size..]));
            assert!(body.is_none_or(|body| body == config(1)));
        }
    }
}
