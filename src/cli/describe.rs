//! A source in words, for the commands that show one.

use crate::api::{Source, public_address};

/// It leaves out logins and queries, which can hold a token.
pub fn source(source: &Source) -> String {
    let (head, details) = if let Some(image) = &source.image {
        (format!("image {}", image.reference), vec![("version", &image.version)])
    } else if let Some(catalog) = &source.catalog {
        let details = vec![("channel", &catalog.channel), ("version", &catalog.version)];
        (format!("catalog {}, package {}", catalog.reference, catalog.package), details)
    } else if let Some(git) = &source.git {
        let at = &git.reference;
        let details = vec![("branch", &at.branch), ("tag", &at.tag), ("commit", &at.commit)];
        (format!("git {}", public_address(&git.repository)), details)
    } else if let Some(http) = &source.http {
        (format!("http {}", public_address(&http.url)), vec![("sha256", &http.sha256)])
    } else if let Some(helm) = &source.helm {
        let details = vec![("version", &helm.version), ("sha256", &helm.sha256)];
        (format!("helm {}, chart {}", public_address(&helm.repository), helm.chart), details)
    } else if let Some(maps) = &source.config_maps {
        let names = Vec::from_iter(maps.iter().map(|map| map.config_map.name.as_str()));
        (format!("configMaps {}", names.join(", ")), Vec::new())
    } else {
        return String::new();
    };
    let details = details.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let details = details.chain([("directory", source.directory())]).filter(|(_, value)| !value.is_empty());
    details.fold(head, |text, (name, value)| format!("{text}, {name} {value}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_source_shows_what_is_set_and_no_token() {
        let of = |source| super::source(&from_value(source).unwrap());
        assert_eq!(of(json!({"image": {"ref": "a.example/b", "version": "^1"}})), "image a.example/b, version ^1");
        assert_eq!(of(json!({"catalog": {"ref": "a:1", "package": "b"}})), "catalog a:1, package b");
        assert_eq!(
            of(json!({"git": {"repository": "https://me:token@a.example/b", "ref": {"tag": "v1"}, "directory": "c"}})),
            "git https://a.example/b, tag v1, directory c"
        );
        assert_eq!(of(json!({"http": {"url": "https://a.example/b?token=c"}})), "http https://a.example/b");
        assert_eq!(of(json!({"helm": {"repository": "https://a/", "chart": "b"}})), "helm https://a/, chart b");
    }
}
