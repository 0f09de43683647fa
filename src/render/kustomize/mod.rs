//! A folder with a kustomization, through `kustomize build`.

mod reach;

use super::manifest::Collector;
use super::object::Object;
use super::plain;
use super::program::{Answer, FOLDER, Program};
use super::report::{Error, Warnings};
use crate::limits::Limits;
use crate::source::Files;

pub use reach::{join, reached};

/// The digest of the files that the kustomization reaches, so that a change elsewhere in the source makes no new revision.
pub fn digest(files: &Files, limits: &Limits) -> Result<String, Error> {
    let reach = reach::of(files, limits)?;
    let files = Files::from_iter(reach.files.into_iter().map(|(path, file)| (path, file.original)));
    Ok(format!("{} {}", files.digest(), reach.root))
}

pub fn read(files: &Files, limits: &Limits, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
    let reach = reach::of(files, limits)?;
    let reached = reach.files.iter().map(|(path, file)| (path.as_str(), &file.checked[..]));
    let program = Program::with_files("kustomize", reached, limits)?;
    // Every path has been checked, and Kustomize's own rule would refuse `../common.yaml`.
    let args = ["build", "--load-restrictor=LoadRestrictionsNone", &format!("./{FOLDER}/{}", reach.root)];
    let output = match program.run(&args.map(String::from), &[])? {
        Answer::Output(output) => output,
        Answer::Complaint(text) => return Err(Error::new(format_args!("kustomize build failed: {}", gist(&text)))),
    };
    let mut collector = Collector::new(limits);
    collector.add("the output of kustomize", &output, warnings)?;
    plain::identify(collector.into_manifests(), warnings)
}

/// Kustomize lists every folder that it went through before the cause, and can quote a whole object, even a Secret.
fn gist(complaint: &str) -> String {
    let cause = complaint.rsplit("recursed accumulation of path ").next().unwrap_or(complaint);
    let quotes = ["map[", "{\"", "[]byte", "stringData:", " data:", "invalid utf8 bytes", "`"];
    match quotes.iter().filter_map(|start| cause.find(start)).min() {
        Some(at) => format!("{}[the rest quotes the files, and is hidden]", &cause[..at]),
        None => cause.into(),
    }
}
