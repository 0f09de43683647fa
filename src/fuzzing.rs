//! What the targets in `fuzz/` call. None may panic, whatever its input.

use crate::catalog::{Range, Version};
use crate::limits::Limits;
use crate::render::{self, Format, Options};
use crate::source::Files;
use crate::source::archive::{self, Quota, Tree};

fn limits() -> Limits {
    Limits { max_bundle_mib: 1, max_objects: 100, max_yaml_alias_nodes: 10_000, ..Limits::default() }
}

/// Whatever unpacks stays inside the bundle.
pub fn archive(data: &[u8]) {
    let (quota, mut tree) = (Quota::new(&limits(), None), Tree::default());
    // Twice, so that its whiteouts and links meet an earlier layer.
    for _ in 0..2 {
        let Ok(stream) = archive::decompress(data) else { return };
        if archive::read_entries(stream, &quota).and_then(|entries| tree.apply_layer(entries, &quota)).is_err() {
            return;
        }
    }
    for (path, _) in tree.into_files(&quota).iter().flat_map(Files::iter) {
        assert!(path.split('/').all(|step| !["", ".", ".."].contains(&step)), "{path:?}");
    }
}

/// Whatever renders reads back the same from the YAML that davit writes.
pub fn yaml(data: &[u8]) {
    let read = |text: Vec<u8>, limits| {
        let options = Options { namespace: "fuzz".into(), format: Some(Format::Plain), ..Options::default() };
        render::render(&Files::from_iter([("manifests/all.yaml", text)]), &options, &limits)
    };
    for object in read(data.to_vec(), limits()).into_iter().flat_map(|rendered| rendered.objects) {
        let again = read(render::to_yaml(&object.whole()).into_bytes(), Limits::default());
        assert_eq!(again.expect("davit's own YAML is refused").objects[0].whole(), object.whole());
    }
}

/// A range, and on the next line a version. Repeating a range as an alternative changes nothing.
pub fn range(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (text, version) = text.split_once('\n').unwrap_or((&text, "1.2.3"));
    let version = Version::parse(version).ok();
    for parse in [Range::blang, Range::user, Range::declared] {
        if let (Ok(once), Ok(twice), Some(version)) = (parse(text), parse(&format!("{text} || {text}")), &version) {
            assert_eq!(once.contains(version), twice.contains(version));
        }
    }
}
