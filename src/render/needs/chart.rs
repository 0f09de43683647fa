//! The excluded files that a chart needs. Templates are searched, not run, since values decide what they read.

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::candidates::{Candidates, Exclusion, Need};
use crate::limits::Limits;
use crate::render::plain::is_hidden;
use crate::render::yaml::read_value;
use crate::text;

const METADATA: [&str; 5] =
    ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock", "values.schema.json"];
const VALUES: &str = "values.yaml";
const WILDCARDS: [char; 5] = ['*', '?', '{', '[', '%'];
const DEEPEST: usize = 10;

/// The texts by which a chart may name files for `.Files`.
#[derive(Default)]
struct Mentions {
    /// Quoted on a line that uses `.Files`.
    direct: BTreeSet<String>,
    /// Quoted elsewhere in a template, or in the default values.
    indirect: BTreeSet<String>,
}

/// `folder` ends in a slash, or is empty.
pub fn needs<'a>(all: &Candidates<'a>, folder: &str, depth: usize, limits: &Limits) -> Vec<(&'a str, Need)> {
    // If Chart.yaml is excluded too, the whole chart was generated or downloaded.
    let content = if all.is_excluded(&format!("{folder}Chart.yaml")) { Need::Certain } else { Need::Possible };
    let mentions = Mentions::of(all, folder, limits);
    let [direct, indirect] = [&mentions.direct, &mentions.indirect].map(patterns);
    let mut found = Vec::new();
    for (path, inner, exclusion) in all.under(folder) {
        let subchart = inner.strip_prefix("charts/").filter(|name| !name.starts_with(['.', '_']));
        if subchart.and_then(|name| name.split_once('/')).is_some_and(|(_, file)| file == "Chart.yaml")
            && depth < DEEPEST
        {
            found.extend(needs(all, path.trim_end_matches("Chart.yaml"), depth + 1, limits));
        }
        let Some(exclusion) = exclusion else { continue };
        let is_content = (inner.starts_with("templates/") || inner.starts_with("crds/")) && !is_hidden(inner);
        let need = match subchart {
            Some(name) => (name.ends_with(".tgz") && !name.contains('/')).then_some(Need::Certain),
            None if METADATA.contains(&inner) || mentions.direct.contains(inner) => Some(Need::Certain),
            None if inner == VALUES || is_content => Some(content),
            // A dotfile among the chart's data, such as files/.htaccess.
            None if direct.is_match(inner) && exclusion == Exclusion::Hidden && !inner.starts_with('.') => {
                Some(Need::Certain)
            }
            None if direct.is_match(inner) => Some(if is_hidden(inner) { Need::Possible } else { content }),
            None => (mentions.indirect.contains(inner) || indirect.is_match(inner)).then_some(Need::Possible),
        };
        found.extend(need.map(|need| (path, need)));
    }
    found
}

impl Mentions {
    fn of(all: &Candidates, folder: &str, limits: &Limits) -> Self {
        let (mut mentions, mut reads_files) = (Self::default(), false);
        let (templates, values) = (format!("{folder}templates/"), format!("{folder}{VALUES}"));
        let mut sources = Vec::from_iter(all.under(&templates).filter_map(|(path, ..)| (all.read)(path)));
        if let Some(data) = (all.read)(&values) {
            let values = read_value(&values, &data, limits).unwrap_or_default();
            mentions.indirect.extend(crate::json::texts(&values).into_iter().map(String::from));
            // `tpl` makes a template of a value.
            sources.push(data);
        }
        for text in sources.iter().filter_map(|data| text::decode(data).ok()) {
            for line in text.lines() {
                let is_direct = line.contains(".Files");
                reads_files |= is_direct;
                let quoted = line.split(['"', '`']).skip(1).filter(|text| !text.contains(char::is_whitespace));
                if is_direct { &mut mentions.direct } else { &mut mentions.indirect }.extend(quoted.map(String::from));
            }
        }
        // A library chart's helper can read this chart's files.
        let has_dependencies = all.under(&format!("{folder}charts/")).next().is_some();
        // Away from `.Files`, a pattern such as `*` or `%s.key` is rarely meant for paths.
        mentions.indirect.retain(|text| match starts_with_folder(text) {
            true => reads_files || has_dependencies,
            false => reads_files && !text.contains(WILDCARDS),
        });
        mentions
    }
}

fn starts_with_folder(text: &str) -> bool {
    text.split_once('/').is_some_and(|(folder, _)| !folder.is_empty() && !folder.contains(WILDCARDS))
}

/// The texts that stand for many paths: globs, `printf` formats, and folders to which a name is appended.
fn patterns(texts: &BTreeSet<String>) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for text in texts.iter().filter(|text| text.contains(WILDCARDS) || text.ends_with('/')) {
        // A format with no word of its own, such as `%s-%s`, tells nothing about a path.
        let glob = ["%s", "%v", "%d"].iter().fold(text.clone(), |text, verb| text.replace(verb, "**"));
        if text.contains('%') && !glob.contains(char::is_alphanumeric) {
            continue;
        }
        let glob = if glob.ends_with('/') { glob + "**" } else { glob };
        // Helm's `**` crosses folders wherever it stands, as globset's `*` does by default.
        if let Ok(glob) = GlobBuilder::new(&glob.replace("**", "*")).literal_separator(!glob.contains("**")).build() {
            set.add(glob);
        }
    }
    set.build().unwrap_or_default()
}
