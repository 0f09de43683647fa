//! `davit render` agrees with kubectl on what YAML means, and keeps its memory bounded.

#[path = "../../src/render/yaml/tests/random.rs"]
mod random;

use std::process::Command;

use fastrand::Rng;

use crate::lab::*;

const HEAD: &str = "apiVersion: test.example/v1\nkind: Sample\nmetadata:\n  namespace: default\n";

fn read_by_kubectl(file: &str) -> Vec<Value> {
    let args = ["patch", "--local", "--type=merge", "--patch={}", "-o=json", "-f", file];
    let json = Run::of(Command::new(tool("kubectl")).env_clear().args(args)).output();
    serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
}

/// kubectl must read the same objects from the bundle's one file and from what davit makes of it.
#[track_caller]
fn assert_agree(manifests: &[String]) {
    let scratch = Scratch::new();
    let expected = read_by_kubectl(&scratch.write("manifests/all", manifests.concat()));
    let rendered = Run::of(&mut davit(&["render", &scratch.join("")])).output();
    let found = read_by_kubectl(&scratch.write("rendered.yaml", rendered));
    assert_eq!((found.len(), expected.len()), (manifests.len(), manifests.len()));
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
}

#[test]
fn kubectl_reads_back_random_values_unchanged() {
    let manifest = |seed| {
        let metadata = json!({"name": format!("seed-{seed}"), "namespace": "default"});
        let spec = random::value(&mut Rng::with_seed(seed), 4);
        json!({"apiVersion": "test.example/v1", "kind": "Sample", "metadata": metadata, "spec": spec}).to_string()
    };
    assert_agree(&Vec::from_iter((0..3000).map(manifest)));
}

#[test]
fn unquoted_values_and_keys_mean_the_same_to_both() {
    let rng = &mut Rng::with_seed(0);
    let parts = ["0", "0", "1", "7", "9", "_", ".", "-", "+", "e1", "0x", "0o", "0b", "F"];
    let numeric = (0..2000).map(|_| (0..rng.usize(2..6)).map(|_| rng.choice(parts).unwrap()).collect::<String>());
    let words = ["0644", "yes", "on", "Off", "N", "\"no\"", "=", "1:30", "2024-02-29"].map(String::from);
    let scalars = words.into_iter().chain(numeric).enumerate();
    let manifest = |(index, text)| format!("---\n{HEAD}  name: s{index}\nspec:\n  {text}: {text}\n");
    assert_agree(&Vec::from_iter(scalars.map(manifest)));
}

#[test]
fn files_that_expand_are_rendered_or_refused_in_bounded_memory() {
    let render_copies = |text: &dyn Fn(usize) -> String| {
        let folder = Scratch::new();
        (0..60).for_each(|index| drop(folder.write(&format!("{index}.json"), text(index))));
        let mut shell = Command::new("/bin/sh");
        // Each thread's stack counts, so their number must not depend on the machine.
        shell.env("TOKIO_WORKER_THREADS", "1").args(["-c", r#"ulimit -v 350000 && exec "$0" render "$1" >/dev/null"#]);
        Run::of(shell.arg(davit(&[]).get_program()).arg(folder.join("")))
    };
    // Each prints as 8 MB.
    let indented = (0..100).fold(json!("a\n".repeat(40_000)), |inner, _| json!({"a": inner}));
    let deep = |index| object("example.com/v1", "Deep", &format!("n{index}")).with(json!({"spec": indented}));
    render_copies(&|index| deep(index).to_string()).output();

    // Each item gets a copy of the type.
    let list =
        json!({"apiVersion": format!("{}/v1", "x".repeat(490)), "kind": "ItemList", "items": vec![json!({}); 9000]});
    let error = render_copies(&|_| list.to_string()).error();
    assert!(error.contains("more than 10000 objects"), "{error}");
}
