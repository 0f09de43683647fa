use super::*;

fn git(site: &Site, line: &str) -> String {
    let mut git = command("git", &site.folder);
    git.args(["-c", "user.name=lab", "-c", "user.email=lab@lab.example", "-C", "shop.git"]);
    Run::of(git.args(line.split(' '))).output().trim().into()
}

pub(super) fn commit(site: &Site, path: &str, content: impl ToString) -> String {
    site.folder.write(&format!("shop.git/{path}"), content.to_string());
    for line in ["init --quiet --initial-branch=main", "add --all", "commit --quiet --message=change"] {
        git(site, line);
    }
    git(site, "rev-parse HEAD")
}

fn wait_for_commit(bd: &BundleDeployment, commit: &str) {
    eventually_eq(|| bd.status()["resolvedSource"]["git"]["ref"].clone(), json!({"commit": commit}));
    bd.ready();
}

#[test]
fn a_branch_is_followed_and_a_tag_or_commit_is_checked_out() {
    let (lab, site) = (Lab::shared(), Site::start());
    commit(&site, ".gitattributes", "deploy export-ignore");
    std::os::unix::fs::symlink("/nowhere", site.folder.join("shop.git/dangling")).unwrap();
    let first = commit(&site, "deploy/manifests/a.json", settings("1"));
    git(&site, "tag --annotate --message=one v1");
    let source = json!({
        "repository": site.url("shop.git"), "directory": "./deploy", "ref": {"branch": "main"},
        "auth": auth(&lab, &site, Site::PASSWORD),
    });
    let bd = deploy(&lab, json!({"git": source}));
    wait_for_commit(&bd, &first);
    let revision = bd.status()["installed"]["revision"].clone();

    wait_for_commit(&bd, &commit(&site, "README.md", "no part of the bundle"));
    assert_eq!(bd.status()["installed"]["revision"], revision);
    let second = commit(&site, "deploy/manifests/a.json", settings("2"));
    eventually_eq(|| lab.version(), "2");
    commit(&site, "deploy/manifests/a.json", settings("3"));

    bd.edit(json!({"source": {"git": {"ref": {"branch": null, "tag": "v1"}}}}));
    wait_for_commit(&bd, &first);
    assert_eq!((lab.version(), &bd.status()["installed"]["version"]), (json!("1"), &json!("v1")));
    bd.edit(json!({"source": {"git": {"ref": {"tag": null, "commit": second}}}}));
    wait_for_commit(&bd, &second);
    assert_eq!(lab.version(), "2");
}

#[test]
fn each_fault_is_named_and_no_password_is_shown() {
    let (lab, site) = (Lab::shared(), Site::start());
    commit(&site, "a.json", settings("1"));
    let bd = deploy(&lab, json!({"git": {"repository": site.url("shop.git"), "ref": {"branch": "main"}}}));
    let edit = |git: Value| bd.edit(json!({"source": {"git": git}}));
    bd.wait_for_message("Unpacked", "ca.crt");
    let with_login = format!("https://{}:{}@{}/shop.git", Site::USER, Site::PASSWORD_IN_URL, site.host);
    for (change, cause) in [
        (json!({"auth": {"insecureSkipVerify": true}}), "username and password"),
        (json!({"auth": auth(&lab, &site, "hunter2-wrong")}), "Authentication failed"),
        (json!({"repository": site.folder.join("shop.git")}), "must be an https://"),
        (json!({"repository": with_login, "auth": {"secret": null}, "ref": {"branch": "gone"}}), "no such ref"),
        (json!({"ref": {"branch": "main"}, "directory": "../up"}), "leaves the source"),
        (json!({"directory": "missing"}), "does not exist"),
    ] {
        edit(change);
        bd.wait_for_message("Unpacked", cause);
        assert_hidden(&lab, &bd, "hunter2");
    }
    edit(json!({"directory": "."}));
    bd.ready();
    assert_hidden(&lab, &bd, "hunter2");

    let stored = bd.stored("")[0].name().to_owned();
    edit(json!({"auth": {"secret": {"name": stored}}}));
    bd.wait_for_message("Unpacked", "own store");
}

#[test]
fn a_server_that_gives_no_single_commit_is_asked_for_all() {
    let (lab, site) = (Lab::shared(), Site::start());
    let first = commit(&site, "a.json", settings("1"));
    commit(&site, "a.json", settings("2"));
    git(&site, "clone --quiet --bare . ../plain");
    git(&site, "-C ../plain update-server-info");
    let auth = auth(&lab, &site, Site::PASSWORD);
    deploy(&lab, json!({"git": {"repository": site.url("plain"), "ref": {"commit": first}, "auth": auth}})).ready();
    assert_eq!(lab.version(), "1");
}

#[test]
fn a_refusal_in_jgits_words_leads_to_all_branches_too() {
    let (lab, site) = (Lab::shared(), Site::start());
    let first = commit(&site, "a.json", settings("1"));
    commit(&site, "a.json", settings("2"));
    site.folder.write(Site::UNADVERTISED, &first);
    let auth = auth(&lab, &site, Site::PASSWORD);
    let bd = deploy(&lab, json!({"git": {"repository": site.url("shop.git"), "ref": {"commit": first}, "auth": auth}}));
    bd.ready();
    assert_eq!(lab.version(), "1");
    bd.edit(json!({"source": {"git": {"ref": {"commit": "1".repeat(40)}}}}));
    bd.wait_for_message("Unpacked", "no branch or tag of the repository has this commit");
}

#[test]
fn a_submodule_or_an_lfs_pointer_is_refused_by_name_if_it_is_in_the_directory() {
    let (lab, site) = (Lab::shared(), Site::start());
    commit(
        &site,
        "large/b.yaml",
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 9\n", 0),
    );
    commit(&site, "parent/a.json", settings("2"));
    let chart = "{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{name: b, version: 1.0.0, repository: 'file://../large'}]}";
    commit(&site, "chart/Chart.yaml", chart);
    commit(&site, "target", "parent");
    let first = commit(&site, "deploy/a.json", settings("1"));
    git(&site, &format!("update-index --add --cacheinfo 160000,{first},parent/vendor"));
    git(
        &site,
        &format!("update-index --add --cacheinfo 120000,{},current", git(&site, "rev-parse HEAD:target").trim()),
    );
    git(&site, "commit --quiet --message=submodule");
    let (repository, auth) = (site.url("shop.git"), auth(&lab, &site, Site::PASSWORD));
    let source = json!({"repository": repository, "directory": "deploy", "ref": {"branch": "main"}, "auth": auth});
    let bd = deploy(&lab, json!({"git": source}));
    bd.ready();
    for (directory, cause) in [
        ("parent", r#""parent/vendor" is a submodule"#),
        ("large", r#""large/b.yaml" is stored in Git LFS"#),
        ("parent/vendor/deploy", r#""parent/vendor" is a submodule"#),
        ("current", r#""current/vendor" is a submodule"#),
        ("chart", r#""large/b.yaml" is stored in Git LFS"#),
    ] {
        bd.edit(json!({"source": {"git": {"directory": directory}}}));
        bd.wait_for_message("Unpacked", cause);
    }
    assert_eq!(lab.version(), "1");
}

#[test]
fn ssh_needs_the_key_and_a_known_host() {
    let (lab, site, ssh) = (Lab::shared(), Site::start(), Ssh::start());
    commit(&site, "a.json", settings("1"));
    git(&site, "tag --annotate --message=one v1");
    commit(&site, "a.json", settings("2"));
    let keys = |user, host| {
        system_secret(
            &lab,
            "ssh",
            json!({"ssh-privatekey": ssh.key(user).trim(), "ssh-knownhosts": ssh.known_as(host)}),
        )
    };
    let repository = format!("ssh://{}{}", ssh.address, site.folder.join("shop.git"));
    let auth = json!({"secret": {"name": keys("user", "other")}});
    let bd = deploy(&lab, json!({"git": {"repository": repository, "ref": {"tag": "v1"}, "auth": auth}}));
    bd.wait_for_message("Unpacked", "not in ssh-knownhosts");
    keys("other", "host");
    bd.wait_for_message("Unpacked", "Permission denied");
    keys("user", "host");
    bd.ready();
    assert_eq!(lab.version(), "1");

    keys("user", "other");
    bd.edit(json!({"source": {"git": {"ref": {"tag": null, "branch": "main"}, "auth": {"insecureSkipVerify": true}}}}));
    eventually_eq(|| lab.version(), "2");
}

#[test]
fn a_commit_past_the_limit_is_refused_and_no_folder_stays() {
    let (site, temporary) = (Site::start(), Scratch::new());
    let lab = Lab::private_with(&["--max-bundle-mib=1", &format!("TMPDIR={}", temporary.join(""))]);
    let huge = commit(&site, "huge.txt", "x".repeat(3 << 20));
    let auth = auth(&lab, &site, Site::PASSWORD);
    let bd = deploy(&lab, json!({"git": {"repository": site.url("shop.git"), "ref": {"commit": huge}, "auth": auth}}));
    bd.wait_for_message("Unpacked", "--max-bundle-mib");
    assert_eq!(temporary.path.read_dir().unwrap().count(), 0);
    bd.uninstall();
}

#[test]
fn a_chart_installs_from_a_directory_or_from_the_roots_only_folder() {
    let (lab, site) = (Lab::shared(), Site::start());
    commit(&site, "shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    commit(&site, "shop/templates/a.yaml", format!("{:#}", marker("{{ .Release.Name }}")));
    for directory in ["./shop", ""] {
        let (repository, auth) = (site.url("shop.git"), auth(&lab, &site, Site::PASSWORD));
        let source = json!({"repository": repository, "directory": directory, "ref": {"branch": "main"}, "auth": auth});
        let bd = deploy(&lab, json!({"git": source}));
        bd.ready();
        assert_eq!(bd.config_names(), [bd.name.as_str()]);
    }
}
