//! Tells the bundle in an image from the base image that it may sit on.

use crate::source::archive::Treatment;

pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The top folders of a Linux distribution.
const SYSTEM_FOLDERS: [&str; 23] = [
    "afs",
    "bin",
    "boot",
    "dev",
    "etc",
    "home",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "lost+found",
    "media",
    "mnt",
    "opt",
    "proc",
    "root",
    "run",
    "sbin",
    "srv",
    "sys",
    "tmp",
    "usr",
    "var",
];

/// The part of an image that is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    /// The bundle's folder.
    Folder,
    /// `manifests` and `metadata` in that folder. A plain or operator bundle that has the first reads nothing else.
    Manifests,
    /// The whole image, since a kustomization can name any file.
    Image,
    ImageWithoutSystem,
}

impl Selection {
    /// In the order to try them. The wider one comes first because a revision's id covers every file that is kept,
    /// and an image that can be kept whole must keep its id. `has` tells whether a path exists in the bundle's folder.
    pub fn candidates(has: impl Fn(&str) -> bool) -> &'static [Self] {
        if KUSTOMIZATIONS.iter().any(|name| has(name) || has(&format!("manifests/{name}"))) {
            &[Self::Image, Self::ImageWithoutSystem]
        } else if has("manifests") && !has("Chart.yaml") {
            &[Self::Folder, Self::Manifests]
        } else {
            &[Self::Folder]
        }
    }

    /// `prefix` is the bundle's folder with a slash after it, or nothing for the root.
    pub fn treatment(self, prefix: &str, path: &str) -> Treatment {
        if prefix.strip_prefix(path).is_some_and(|rest| rest.starts_with('/')) {
            return Treatment::Strict;
        }
        let inside = path.strip_prefix(prefix);
        let starts_in = |path: &str, folders: &[&str]| folders.contains(&path.split('/').next().unwrap_or(path));
        match (self, inside) {
            (Self::Manifests, Some(path)) if !starts_in(path, &["manifests", "metadata"]) => Treatment::Skipped,
            (Self::ImageWithoutSystem, _)
                if (prefix.is_empty() || inside.is_none()) && starts_in(path, &SYSTEM_FOLDERS) =>
            {
                Treatment::Skipped
            }
            (_, Some(_)) => Treatment::Strict,
            (Self::Folder | Self::Manifests, None) => Treatment::Skipped,
            (Self::Image | Self::ImageWithoutSystem, None) => Treatment::Lenient,
        }
    }
}
