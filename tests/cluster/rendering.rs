//! `davit render` agrees with kubectl on what YAML and patches mean, and keeps its memory bounded.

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

/// Some of the numbers below `count`, in any order.
fn some(rng: &mut Rng, count: usize) -> Vec<usize> {
    let mut numbers = Vec::from_iter((0..count).filter(|_| rng.u8(..3) > 0));
    rng.shuffle(&mut numbers);
    numbers
}

/// Sets a keyed list in an object, and in its patch changes, additions, deletions and perhaps an order for it.
fn random_list(rng: &mut Rng, (object, patch): (&mut Value, &mut Value), [list, key, field]: [&str; 3]) {
    let id = |number: usize| if key.ends_with("ort") { json!(number + 1) } else { json!(format!("k{number}")) };
    object[list] = some(rng, 7).into_iter().map(|number| json!({key: id(number), field: "old"})).collect();
    let (mut changes, mut order) = (Vec::new(), Vec::new());
    for number in some(rng, 7) {
        let choice = rng.u8(..5);
        order.extend((choice > 0).then(|| json!({key: id(number)})));
        match choice {
            0 => changes.push(json!({key: id(number), "$patch": "delete"})),
            1 | 2 => changes.push(json!({key: id(number), field: "new"})),
            _ => {}
        }
    }
    if object[list] == json!([]) {
        object[list] = json!([{key: id(7)}]);
    }
    if rng.bool() {
        patch[format!("$setElementOrder/{list}")] = order.into();
    } else if rng.u8(..5) == 0 {
        changes.push(json!({"$patch": "replace"}));
    }
    if !changes.is_empty() {
        patch[list] = changes.into();
    }
}

#[track_caller]
fn assert_patched_alike(object: &Value, patch: &Value) {
    let scratch = Scratch::new();
    let (file, patch_file) =
        (scratch.write("manifests/a.json", object.to_string()), scratch.write("patch", patch.to_string()));
    let args = ["patch", "--local", "-o=json", "-f", &file, "--patch-file", &patch_file];
    let expected = Run::of(Command::new(tool("kubectl")).env_clear().args(args)).output();
    let patches = scratch.write("patches", json!([{"target": {}, "patch": patch}]).to_string());
    let rendered = Run::of(&mut davit(&["render", &scratch.join(""), "--patches", &patches])).output();
    let found = read_by_kubectl(&scratch.write("rendered.yaml", rendered)).remove(0);
    let expected: Value = serde_json::from_str(&expected).unwrap();
    // Container by container first, for a message of readable length.
    for (index, container) in expected["spec"]["containers"].as_array().into_iter().flatten().enumerate() {
        assert_eq!(&found["spec"]["containers"][index], container);
    }
    assert_eq!(found, expected);
}

#[test]
fn a_strategic_merge_gives_what_kubectl_patch_gives() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let (mut spec, mut patch) = (json!({}), json!({}));
        for list in [["initContainers", "name", "image"], ["volumes", "name", "note"], ["hostAliases", "ip", "note"]] {
            random_list(rng, (&mut spec, &mut patch), list);
        }
        let container = |index| {
            let name = format!("c{index}");
            let (mut container, mut patch) =
                (json!({"name": name, "args": ["a"]}), json!({"name": name, "args": ["b"]}));
            for list in
                [["env", "name", "value"], ["ports", "containerPort", "hostIP"], ["volumeMounts", "mountPath", "name"]]
            {
                random_list(rng, (&mut container, &mut patch), list);
            }
            (container, patch)
        };
        let (containers, mut changes): (Vec<_>, Vec<_>) = (0..50).map(container).unzip();
        rng.shuffle(&mut changes);
        (spec["containers"], patch["containers"]) = (containers.into(), changes[..40].into());
        let [old, new] =
            [(); 2].map(|()| Vec::from_iter(some(rng, 9).iter().map(|number| format!("a.example/{number}"))));
        assert_patched_alike(
            &object("v1", "Pod", "a").with(json!({"metadata": {"namespace": "a", "finalizers": old}, "spec": spec})),
            &json!({"metadata": {"finalizers": new}, "spec": patch}),
        );
    }
}

#[test]
fn what_kubectl_patch_replaces_is_replaced() {
    let with_spec = |object: Value, spec| object.with(json!({"metadata": {"namespace": "a"}, "spec": spec}));
    let selector = |key: &str| json!({"selector": {"matchLabels": {key: "1"}}});
    let budget = with_spec(object("policy/v1", "PodDisruptionBudget", "a"), selector("a"));
    assert_patched_alike(&budget, &json!({"spec": selector("b")}));
    let claims = |name| json!({"containers": [{"name": "c", "resources": {"claims": [{"name": name}]}}]});
    assert_patched_alike(&with_spec(object("v1", "Pod", "a"), claims("a")), &json!({"spec": claims("b")}));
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
