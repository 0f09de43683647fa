//! Chooses a tag by its version.

use serde::Deserialize;

use crate::catalog::{Range, Version};
use crate::source::error::Error;
use crate::source::reference::ImageRef;
use crate::source::registry::Access;
use crate::source::shared::Sources;

#[derive(Deserialize)]
struct Page {
    tags: Option<Vec<String>>,
}

impl Sources {
    /// Pins `reference` by asking `at`, which is itself or a mirror. With a range, the result keeps the chosen tag.
    pub async fn resolve_as(
        &self,
        reference: &str,
        at: &str,
        range: Option<&str>,
        access: &Access,
    ) -> Result<String, Error> {
        let image = ImageRef::parse(reference)?;
        let tag = match range {
            Some(_) if image.name() != reference => {
                return Err(Error::permanent("with a version, the ref takes no tag or digest"));
            }
            Some(range) => format!(":{}", self.highest_tag(at, range, access).await?),
            None => String::new(),
        };
        let digest = self.digest_of(&format!("{at}{tag}"), access).await?;
        Ok(format!("{}{tag}@{digest}", image.name()))
    }

    async fn highest_tag(&self, name: &str, range_text: &str, access: &Access) -> Result<String, Error> {
        let range = Range::user(range_text).map_err(|error| Error::permanent(error.to_string()))?;
        let image = ImageRef::parse(name)?;
        let repository = self.registries.repository(&image, access, "pull");
        let mut best = None;
        let read = |json: &[u8]| {
            let page: Page =
                serde_json::from_slice(json).map_err(|_| Error::transient("the answer is no list of tags"))?;
            let matching = page.tags.into_iter().flatten().filter_map(|tag| Some((version_in(&range, &tag)?, tag)));
            best = matching.chain(best.take()).max();
            Ok(())
        };
        let listed = self.registries.in_time(repository.with_permit(|| repository.pages("tags/list", read))).await;
        listed.map_err(|error| error.context(format!("cannot list the tags of {name}")))?;
        best.map(|(_, tag)| tag).ok_or_else(|| Error::transient(format!("no tag of {name} is a version in {range}")))
    }
}

/// Short tags such as `1.2` float, and a prerelease counts only if the range names one.
fn version_in(range: &Range, tag: &str) -> Option<Version> {
    // A tag cannot hold a plus, so Helm writes an underscore.
    let version = Version::parse(&tag.replace('_', "+")).ok()?;
    let release = tag.split('_').next()?;
    let is_whole = release.split('-').next()?.split('.').count() == 3;
    (is_whole && range.offers(&version)).then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_versions_count() {
        let counts = |range, tag| version_in(&Range::user(range).unwrap(), tag).is_some();
        assert!(counts(">=1", "v1.2.3") && counts("^1", "1.2.3_7") && counts(">=1.0.0-0", "1.2.3-rc.1"));
        for tag in ["latest", "1.2", "1234567", "1.2.3-rc.1", "0.9.0"] {
            assert!(!counts(">=1", tag) && !counts("1 - 2", tag), "{tag}");
        }
    }
}
