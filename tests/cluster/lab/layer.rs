//! Image layers, well-formed or not.

use std::io::Write;

use serde_json::Value;
use tar::{EntryType, Header};

#[derive(Clone)]
pub struct Layer {
    pub media_type: String,
    pub bytes: Vec<u8>,
    /// Merged into the layer's descriptor.
    pub descriptor: Value,
}

const TAR: &str = "application/vnd.oci.image.layer.v1.tar";

impl Layer {
    /// A plain bundle with one file for each object.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let file = |(index, object): (usize, &Value)| (format!("manifests/{index:05}.json"), object.to_string());
        Self::files(objects.into_iter().enumerate().map(file))
    }

    /// An uncompressed layer. Paths are written as given, even those that leave the archive.
    pub fn files(files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in files {
            let content = content.as_ref();
            archive.append(&header(path.as_ref(), EntryType::Regular, content.len(), ""), content).unwrap();
        }
        Self::raw(archive.into_inner().unwrap())
    }

    pub fn symlink(path: &str, target: &str) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        archive.append(&header(path, EntryType::Symlink, 0, target), std::io::empty()).unwrap();
        Self::raw(archive.into_inner().unwrap())
    }

    /// Any bytes, declared to be a tar archive.
    pub fn raw(bytes: Vec<u8>) -> Self {
        Self { media_type: TAR.into(), bytes, descriptor: serde_json::json!({}) }
    }

    pub fn gzip(self) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.bytes).unwrap();
        Self { media_type: format!("{TAR}+gzip"), bytes: encoder.finish().unwrap(), ..self }
    }

    pub fn zstd(self) -> Self {
        Self { media_type: format!("{TAR}+zstd"), bytes: zstd::encode_all(self.bytes.as_slice(), 1).unwrap(), ..self }
    }
}

fn header(path: &str, kind: EntryType, size: usize, target: &str) -> Header {
    let mut header = Header::new_ustar();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size as u64);
    header.set_cksum();
    header
}
