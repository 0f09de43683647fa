//! `make e2e`: davit's image and `deploy/` on a real node. The pods run tests/fixtures/operator.rs.

use std::process::Command;
use std::time::Instant;

use crate::lab::*;

/// A pod that answers behind the Service `app`, and asks the API server about itself each time.
fn app(node: &Node, version: &str) -> Vec<Value> {
    app_of(&node.image_of("operator"), version)
}

fn app_of(image: &str, version: &str) -> Vec<Value> {
    let container = json!({
        "image": image,
        "args": ["caller"],
        "env": [{"name": "VERSION", "value": version}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    let pod = json!({"serviceAccountName": "app", "terminationGracePeriodSeconds": 1});
    let reader = role("app", read_rules("pods"));
    vec![
        account("app"),
        binding("app", &reader, "app"),
        reader,
        service("app").with(json!({"spec": {"ports": [{"port": 80, "targetPort": 8080}]}})),
        deployment_with("app", container).with(json!({"spec": {"template": {"spec": pod}}})),
    ]
}

/// Waits for that version to answer and to reach the API server, and returns the name of its pod.
#[track_caller]
fn answering(node: &Node, version: &str) -> Value {
    eventually_some(&format!("version {version} answers"), || {
        let answer = node.ask(&service("app"));
        (answer["version"] == version && answer["api"] == "ok").then(|| answer["pod"].clone())
    })
}

/// Shows how long something took. The machine's load decides that, so nothing is asserted.
fn timed(what: &str, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    eprintln!("{what} after {:.1?}", start.elapsed());
}

#[test]
fn a_bundles_pods_run_upgrade_and_go() {
    let node = Node::with_davit();
    let bd = node.run(&node.push(&app(&node, "1")), json!({}));
    answering(&node, "1");
    bd.upgrade(&app(&node, "2"));
    answering(&node, "2");
    bd.uninstall();
    eventually("the pods have ended", || node.pods(&deployment("app", "")).is_empty());

    let log = node.davit_log();
    assert!(log.contains(&bd.name) && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
}

#[test]
fn pods_reach_the_api_again_after_their_account_is_deleted() {
    let node = Node::with_davit();
    node.run(&node.push(&app(&node, "1")), json!({}));
    let first = answering(&node, "1");
    timed("a new pod reached the API server", || {
        node.assert_repaired(&account("app"));
        // The API server remembers the old token for some seconds, so the old pod's answer proves nothing.
        eventually("another pod answers", || answering(&node, "1") != first);
    });
}

#[test]
fn a_broken_image_rolls_back() {
    let node = Node::with_davit();
    let (bd, workload) = (node.run(&node.push(&app(&node, "1")), json!({})), deployment("app", ""));
    let first = answering(&node, "1");
    let missing = format!("{}/never-pushed:2", node.image_of("operator").split('/').next().unwrap());
    bd.change_to(&app_of(&missing, "2"));
    eventually("the kubelet cannot pull", || json!(node.pods(&workload)).to_string().contains("ImagePull"));

    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.held("RolledBack");
    eventually_eq(|| node.image(&workload), node.image_of("operator"));
    bd.wait("Healthy", true, "Healthy");
    node.rolled_out(&workload);
    assert_eq!(answering(&node, "1"), first);
}

#[test]
fn the_standby_finishes_an_upgrade_when_the_leader_is_killed() {
    let node = Node::with_davit();
    let bundle = |version, extra| [app(&node, version), vec![settings(version), marker(extra)]].concat();
    let bd = node.run(&node.push(&bundle("1", "dropped")), json!({}));
    let denial = node.deny("CREATE", &marker("added"));
    bd.change_to(&bundle("2", "added"));
    eventually_eq(|| node.version(), "2");
    answering(&node, "1");

    // Stopped first, so that it cannot hand over before the kubelet kills it.
    let leader = node.leader();
    timed("another pod led", || {
        node.signal(&leader, "SIGSTOP");
        node.call("DELETE", &format!("{}?gracePeriodSeconds=1", node.path(&leader)), None).ok();
        assert_ne!(node.leader().name(), leader.name());
    });
    assert!(node.exists(&marker("dropped")) && !node.exists(&marker("added")));
    node.delete(&denial);
    bd.ready();
    answering(&node, "2");
    assert!(node.exists(&marker("added")) && !node.exists(&marker("dropped")));

    let leader = node.leader();
    timed("a leader that was told to end had handed over", || {
        node.delete(&leader);
        assert_ne!(node.leader().name(), leader.name());
    });
    node.assert_repaired(&marker("added"));
}

fn widget_operator(node: &Node) -> Operator {
    let mut crd = node.widgets_in(&["v1", "v1alpha1"]);
    let old = node.widgets_with(json!({"count": {"type": "integer"}}));
    crd["spec"]["versions"][1]["schema"] = old["spec"]["versions"][0]["schema"].clone();
    let mut operator = node.operator("op", "1.0.0").owning(&crd);
    let pod = &mut operator.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
    // It ignores SIGTERM, and so serves until the API server has stopped calling it.
    pod["terminationGracePeriodSeconds"] = 10.into();
    pod["containers"] = json!([{
        "name": "main",
        "image": node.image_of("operator"),
        "args": ["webhooks"],
        "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
    }]);
    let hook = |kind: &str, path: &str| {
        json!({
            "type": kind, "generateName": format!("{path}.{}", node.group()), "webhookPath": format!("/{path}"),
            "deploymentName": operator.package, "containerPort": 443, "targetPort": 9443,
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        })
    };
    let rules = json!({"rules": [
        {"apiGroups": [node.group()], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]},
    ]});
    let hooks = [
        hook("MutatingAdmissionWebhook", "mutate").with(rules.clone()),
        hook("ValidatingAdmissionWebhook", "validate").with(rules),
        hook("ConversionWebhook", "convert").with(json!({"conversionCRDs": [crd.name()]})),
    ];
    operator.spec(json!({"webhookdefinitions": hooks}))
}

/// Has the API server call all three webhooks, and returns the certificate that the mutating one served.
#[track_caller]
fn call_webhooks(node: &Node) -> Value {
    assert_mentions(&node.dry_run(&node.sized_widget("large", 11)).refusal(), &["the widget is too large"]);
    assert_eq!(node.field(&node.widget_in("v1alpha1", "stored"), "/spec"), json!({"count": 7}));
    node.dry_run(&node.widget("small")).ok()["metadata"]["annotations"]["certificate"].clone()
}

#[test]
fn an_operators_webhooks_answer_throughout_a_rotation() {
    let node = Node::with_davit();
    let operator = widget_operator(&node);
    let bd = node.run(&node.push_operator(&operator), json!({}));
    let issued = || node.field(&object("v1", "Secret", &node.unique("op-service-cert")), "/data/tls.crt");
    eventually("the API server knows both admission webhooks", || {
        node.dry_run(&node.widget("small")).body["metadata"]["annotations"]["certificate"] == issued()
            && !node.dry_run(&node.sized_widget("large", 11)).is_ok()
    });
    node.apply(&node.sized_widget("stored", 7));
    let first = call_webhooks(&node);

    let flag =
        r#"[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--certificate-lifetime=90s"}]"#;
    node.shell(&format!("kubectl -n davit-system patch deployment davit --type json -p '{flag}'")).output();
    let mut calls = 0;
    eventually("only a pod with the next certificate is left", || {
        calls += 1;
        let served = call_webhooks(&node);
        served != first && served == issued() && node.pods(&operator.deployment()).len() == 1
    });
    assert_ne!(call_webhooks(&node), first);
    eprintln!("{calls} rounds of calls to the three webhooks, and none failed");
    bd.event("CertificateRotated");
    node.delete(&node.widget("stored"));
    bd.uninstall();
}

#[test]
fn the_multi_tenant_controller_installs_as_the_tenant() {
    let node = Node::with_davit();
    node.install_davit(&["multi-tenant"]);
    node.apply(&account("installer"));
    let spec = json!({"serviceAccountName": "installer", "source": {"image": {"plainHTTP": true}}});
    let bd = node.deploy_with(&node.push(&app(&node, "1")), spec);
    assert_mentions(&bd.held("Forbidden"), &["deployments"]);
    node.apply(&binding("installer", &object("", "ClusterRole", "admin"), "installer"));
    bd.ready();
    answering(&node, "1");
    bd.uninstall();
    node.delete(&object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "davit-tenants"));
}

#[test]
fn upgrading_and_removing_davit_leaves_what_it_installed() {
    let node = Node::with_davit();
    let objects = app(&node, "1");
    let bd = node.run(&node.push(objects.iter().chain([&marker("probe")])), json!({}));
    let state = || (answering(&node, "1"), objects.iter().map(|one| node.uid(one)).collect::<Vec<_>>());
    let before = state();

    node.shell("kubectl -n davit-system rollout restart deployment davit").output();
    node.rolled_out(&node.davit());
    node.assert_repaired(&marker("probe"));
    assert_eq!(state(), before);

    // All at once, so the controller may or may not see its CRD go. docs/install.md has the remedy for the latter.
    node.shell(&format!("kubectl delete --wait=false -f {}", node.manifest(&[]))).output();
    node.wait_gone(&namespace(&node.system_namespace));
    node.shell(r#"kubectl get bd -o name | while read -r bd; do kubectl patch "$bd" --type merge -p '{"metadata":{"finalizers":null}}'; done"#);
    node.wait_gone(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "bundledeployments.core.rukpak.io"));
    assert_eq!(state(), before);

    node.install_davit(&[]);
    node.apply(&bd.manifest);
    bd.ready();
    assert_eq!(state(), before);
}

#[test]
fn the_images_git_ssh_helm_and_kustomize_work_in_the_pod() {
    let (node, site, ssh) = (Node::with_davit(), Site::start(), Ssh::start());
    for (path, content) in [
        ("chart/Chart.yaml", json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"})),
        ("chart/templates/a.yaml", marker("from-{{ .Chart.Name }}")),
        ("overlay/kustomization.yaml", json!({"namePrefix": "from-", "resources": ["a.yaml"]})),
        ("overlay/a.yaml", marker("overlay")),
    ] {
        site.folder.write(&format!("shop.git/{path}"), content.to_string());
    }
    for line in
        ["init --initial-branch=main", "add --all", "-c user.name=lab -c user.email=lab@lab.example commit -m one"]
    {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(site.folder.join("shop.git"));
        Run::of(git.args(line.split(' '))).output();
    }
    let (web, shell) = (node.expose(site.host.parse().unwrap()), node.expose(ssh.address));
    let login = json!({"username": Site::USER, "password": Site::PASSWORD});
    let known = ssh.known_as("host").replacen("127.0.0.1", &shell.address.ip().to_string(), 1);
    let keys = json!({"ssh-privatekey": ssh.key("user"), "ssh-knownhosts": known});
    for (repository, directory, data, made) in [
        (format!("https://{}/shop.git", web.address), "chart", login, "from-shop"),
        (format!("ssh://{}{}", shell.address, site.folder.join("shop.git")), "overlay", keys, "from-overlay"),
    ] {
        node.apply(&secret(&node.unique(directory), data).in_namespace(&node.system_namespace));
        // The site's certificate names only loopback.
        let auth =
            json!({"secret": {"name": node.unique(directory)}, "insecureSkipVerify": repository.starts_with("https")});
        let git = json!({"repository": repository, "directory": directory, "ref": {"branch": "main"}, "auth": auth});
        node.deploy_with("", json!({"source": {"image": null, "git": git}})).ready();
        assert!(node.exists(&marker(made)));
    }
}
