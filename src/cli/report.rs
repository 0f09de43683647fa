//! What `davit diff` found, for a terminal and for a pull request.

use jiff::Timestamp;
use serde::Serialize;

use super::output::{Page, Tone, rounded_span};
use crate::api::{Hold, HoldReason};
use crate::diff::{Action, Change, Comparison};
use crate::preflight;
use crate::text;

/// GitHub takes comments of 65,536 characters.
const MARKDOWN_BYTES: usize = 60_000;
const REMARK_BYTES: usize = 130;
/// How many shares of a comment a held report gets, where another gets one.
const HELD_SHARES: usize = 8;
const SECTION_BYTES: usize = 8000;
/// What a block takes besides its lines: its heading, its fences and the remark that it is cut.
const FRAME_BYTES: usize = 130;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    pub holds: Vec<Hold>,
    pub unchecked: Vec<String>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub comparison: Comparison,
}

/// A line for each hold, or a list if it has several findings. `approve` takes the place of the kubectl command that
/// the controller suggests.
pub fn holds(holds: &[Hold], approve: Option<&str>) -> Vec<String> {
    holds_at(holds, approve, None)
}

/// With `now`, a hold that time ends says how long that takes.
pub fn holds_at(holds: &[Hold], approve: Option<&str>, now: Option<Timestamp>) -> Vec<String> {
    let lines = |hold: &Hold| match (label(hold, now), &preflight::with_command(hold, approve)[..]) {
        (reason, [line]) => vec![format!("{reason}: {line}")],
        (reason, lines) => {
            [format!("{reason}:")].into_iter().chain(lines.iter().map(|line| format!("  - {line}"))).collect()
        }
    };
    holds.iter().flat_map(lines).collect()
}

fn label(hold: &Hold, now: Option<Timestamp>) -> String {
    let left = hold.end().zip(now).map(|(end, now)| end / 1000 - now.as_second()).filter(|left| *left > 0);
    let left = left.map(|left| format!(", for {} more", rounded_span(left))).unwrap_or_default();
    format!("{}{left}", hold.reason.as_str())
}

impl Report {
    pub fn differs(&self) -> bool {
        !self.comparison.changes.is_empty() || !self.holds.is_empty()
    }

    fn summary(&self) -> Vec<String> {
        let count = |action| self.comparison.changes.iter().filter(|change| change.action == action).count();
        let [create, change, delete, keep] = [Action::Create, Action::Change, Action::Delete, Action::Keep].map(count);
        let counts = match keep {
            _ if self.comparison.changes.is_empty() => "No object changes".into(),
            0 => format!("{create} to create, {change} to change, {delete} to delete"),
            _ => format!("{create} to create, {change} to change, {delete} to delete, {keep} to let go and keep"),
        };
        let folded = self.comparison.changes.len() - self.shown().count();
        let folded =
            (folded > 0).then(|| format!("{folded} of them have only the repeated changes; --full shows each"));
        self.revision.iter().map(|id| format!("Revision {id}")).chain([counts]).chain(folded).collect()
    }

    fn sections(&self) -> [(&'static str, Tone, Vec<String>); 7] {
        let Comparison { risks, rights_gained, crd_losses, repeated, .. } = &self.comparison;
        let others = |lines: &[String]| {
            Vec::from_iter(lines.iter().filter(|line| !risks.iter().any(|risk| risk.detail == **line)).cloned())
        };
        // The risks that call for approval have their own section.
        let brief = |hold: &Hold| match hold.findings.last().filter(|_| hold.reason == HoldReason::ApprovalRequired) {
            Some(demand) => Hold::new(hold.reason, demand.clone()),
            None => hold.clone(),
        };
        [
            ("Risks", Tone::Red, risks.iter().map(ToString::to_string).collect()),
            (
                if risks.is_empty() { "RBAC rights gained" } else { "Other RBAC rights gained" },
                Tone::Plain,
                others(rights_gained),
            ),
            ("CRD versions and fields lost", Tone::Red, others(crd_losses)),
            ("Holds", Tone::Yellow, holds(&Vec::from_iter(self.holds.iter().map(brief)), None)),
            ("Warnings", Tone::Plain, self.warnings.clone()),
            ("Not checked", Tone::Faint, self.unchecked.clone()),
            ("Repeated changes", Tone::Cyan, repeated.clone()),
        ]
    }

    /// All but the objects whose every change is among the repeated ones.
    fn shown(&self) -> impl Iterator<Item = &Change> {
        self.comparison.changes.iter().filter(|change| !change.diff.is_empty() || change.note.is_some())
    }

    pub fn write(&self, page: &mut Page) {
        page.section(&self.title, Tone::Plain, &self.summary());
        self.sections().iter().for_each(|(heading, tone, lines)| page.section(heading, *tone, lines));
        for change in self.shown() {
            page.heading(&heading(change));
            for line in &change.diff {
                let tone = match line.chars().next() {
                    Some('+') => Tone::Green,
                    Some('-') => Tone::Red,
                    Some('@') => Tone::Cyan,
                    _ => Tone::Plain,
                };
                page.line(tone, line);
            }
        }
    }

    /// Every word that is not davit's own stands in a code block. The blocks are cut to fit `bytes`.
    fn markdown(&self, bytes: usize) -> String {
        let head: Vec<_> = [self.title.clone()].into_iter().chain(self.summary()).collect();
        let mut text = format!("### davit diff\n\n{}", block("text", &head, SECTION_BYTES));
        let sections: Vec<_> = self.sections().into_iter().filter(|(.., lines)| !lines.is_empty()).collect();
        let left = |text: &str| bytes.saturating_sub(text.len());
        let room = (left(&text) / (sections.len() + 1)).saturating_sub(FRAME_BYTES).min(SECTION_BYTES);
        for (heading, _, lines) in &sections {
            text += &format!("#### {heading}\n\n{}", block("text", lines, room));
        }
        let lines =
            self.shown().flat_map(|change| [format!("# {}", heading(change))].into_iter().chain(change.diff.clone()));
        let lines: Vec<_> = lines.collect();
        if !lines.is_empty() {
            let diff = block("diff", &lines, left(&text).saturating_sub(FRAME_BYTES));
            text += &format!("<details><summary>Objects</summary>\n\n{diff}</details>\n\n");
        }
        text
    }
}

/// One Markdown comment. If even the headings do not fit, reports are left out: the unchanged first, the held last.
pub fn comment(reports: &[Report]) -> String {
    let mut ranked: Vec<_> = reports.iter().collect();
    let (mut text, mut shown) = (fitted(&ranked, MARKDOWN_BYTES), reports.len());
    ranked.sort_by_key(|report| (report.holds.is_empty(), !report.differs()));
    while text.len() > MARKDOWN_BYTES && shown > 1 {
        shown = shown * 3 / 4;
        let (kept, rest) = ranked.split_at(shown);
        text = fitted(kept, MARKDOWN_BYTES - REMARK_BYTES);
        text += &format!(
            "Left out: {} BundleDeployments, of which {} differ or are held; run davit diff without -o for all.\n",
            rest.len(),
            rest.iter().filter(|report| report.differs()).count()
        );
    }
    text
}

/// The short reports take their room first, so that the long ones get what those leave.
fn fitted(reports: &[&Report], mut bytes: usize) -> String {
    let shares = |report: &Report| if report.holds.is_empty() { 1 } else { HELD_SHARES };
    let mut texts: Vec<_> = reports.iter().map(|report| report.markdown(bytes)).collect();
    let mut open: usize = reports.iter().map(|report| shares(report)).sum();
    let mut by_need: Vec<_> = reports.iter().zip(&mut texts).collect();
    by_need.sort_by_key(|(report, text)| text.len() / shares(report));
    for (report, text) in by_need {
        let room = bytes * shares(report) / open;
        if text.len() > room {
            *text = report.markdown(room);
        }
        (bytes, open) = (bytes.saturating_sub(text.len()), open - shares(report));
    }
    texts.concat()
}

fn heading(Change { object, action, note, .. }: &Change) -> String {
    let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    format!("{action:?} {object}{note}")
}

/// Its fence is longer than any run of backticks inside, so nothing can end it early.
fn block(language: &str, lines: &[String], bytes: usize) -> String {
    let (mut content, mut ticks) = (String::new(), 0_usize);
    for (index, line) in lines.iter().enumerate() {
        let line = text::bounded(line, SECTION_BYTES / 2);
        let longest = line.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(ticks);
        if content.len() + line.len() + 2 * longest > bytes {
            content += &format!("… and {} more lines; run davit diff without -o for all\n", lines.len() - index);
            break;
        }
        ticks = longest;
        content += &(line + "\n");
    }
    let fence = "`".repeat(ticks.max(2) + 1);
    format!("{fence}{language}\n{content}{fence}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_breaks_out_of_a_block_and_a_long_one_is_cut() {
        assert_eq!(block("text", &["````\n@all".into()], 100), "`````text\n````\\n@all\n`````\n\n");
        assert!(block("diff", &vec!["+line".into(); 100], 20).contains("and 97 more lines"));
    }

    #[test]
    fn a_file_too_long_for_one_comment_keeps_what_is_held_and_counts_the_rest() {
        let mut reports: Vec<_> =
            (0..2000).map(|index| Report { title: format!("app-{index}: 1.0.0"), ..Report::default() }).collect();
        reports[1999].holds.push(Hold::new(HoldReason::Rejected, "no way ".repeat(100)));
        let text = comment(&reports);
        let left_out = reports.len() - text.matches("### davit diff").count();
        assert!(text.len() <= MARKDOWN_BYTES && text.contains("Rejected: no way"), "{} bytes", text.len());
        assert!(text.contains(&format!("Left out: {left_out} BundleDeployments, of which 0 differ")));

        reports[1998].comparison.rights_gained = vec!["all on secrets".into(); 200];
        let text = comment(&reports[1900..]);
        assert!(text.contains("Rejected: no way") && !text.contains("Left out") && !text.contains("more lines"));
    }

    #[test]
    fn the_reports_of_one_file_fit_one_comment() {
        for line in ["+a".to_owned(), "é".repeat(40), "`".repeat(5000)] {
            let lines = vec![line.clone(); 100_000 / line.len()];
            let change =
                Change { object: "ConfigMap a/b".into(), action: Action::Change, note: None, diff: lines.clone() };
            let report = Report {
                title: "shop: 1.0.0 → 1.1.0".into(),
                revision: Some("0".repeat(32)),
                holds: vec![Hold::new(HoldReason::Rejected, line)],
                unchecked: lines.clone(),
                warnings: lines.clone(),
                comparison: Comparison {
                    rights_gained: lines.clone(),
                    crd_losses: lines,
                    changes: vec![change],
                    ..Comparison::default()
                },
            };
            for share in [60, 10, 2, 1] {
                let text = report.markdown(MARKDOWN_BYTES / share);
                assert!(text.len() * share <= MARKDOWN_BYTES, "{share} reports of {} bytes", text.len());
                assert!(text.contains("#### Holds") && text.contains("more lines") && text.ends_with("</details>\n\n"));
            }
        }
    }
}
