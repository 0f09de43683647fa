//! Builds layers, including ones that a careful tool would refuse to write.

use std::io::Write;

use tar::{Builder, EntryType, Header};

use crate::limits::Limits;
use crate::source::digest::Digest;
use crate::source::image::{self, Descriptor};
use crate::source::{Error, Files};

pub struct Layer(Builder<Vec<u8>>);

impl Layer {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, "", data.as_ref())
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, "", b"")
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, target, b"")
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, target, b"")
    }

    pub fn entry(mut self, kind: EntryType, path: impl AsRef<[u8]>, target: &str, data: &[u8]) -> Self {
        let mut path = path.as_ref();
        if path.len() > 100 {
            self = self.entry(EntryType::GNULongName, "././@LongLink", "", path);
            path = &path[..100];
        }
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path);
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub fn tar(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

pub fn one_file(path: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    Layer::new().file(path, data).tar()
}

pub fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(data: &[u8]) -> Vec<u8> {
    zstd::encode_all(data, 1).unwrap()
}

/// What a pull does with layers once it has downloaded them.
pub fn unpack(layers: &[Vec<u8>], limits: &Limits) -> Result<Files, Error> {
    unpack_folder(layers, "", limits)
}

pub fn unpack_folder(layers: &[Vec<u8>], prefix: &str, limits: &Limits) -> Result<Files, Error> {
    let describe = |layer: &Vec<u8>| Descriptor { digest: Digest::of(layer), size: layer.len() as u64, file: None };
    image::unpack(&layers.iter().map(describe).collect::<Vec<_>>(), &layers.concat().into(), prefix, limits, None)
}
