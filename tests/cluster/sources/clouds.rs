//! `provider`, with real tokens of ServiceAccounts. The exchanges of each cloud are tested beside their code.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::*;

/// Stands in for STS and ECR's API. It gives a login only for a token that is meant for STS and names `holder`.
fn aws(lab: &Lab, holder: String) -> Front {
    let front = Front::of(lab.registry);
    front.set_rule(move |seen| {
        if seen.headers.contains_key("x-amz-target") {
            let token = STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
            return Reply::Body(
                json!({"authorizationData": [{"authorizationToken": token, "expiresAt": 4e9}]}).to_string().into(),
            );
        }
        let token = seen.body.split("WebIdentityToken=").nth(1).and_then(|token| token.split('.').nth(1));
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.unwrap()).unwrap()).unwrap();
        if claims["aud"] != json!(["sts.amazonaws.com"]) || claims["sub"] != holder {
            return Reply::Status(403, "Server", "sts".into());
        }
        Reply::Body(
            "<AccessKeyId>i</AccessKeyId><SecretAccessKey>k</SecretAccessKey><SessionToken>t</SessionToken>".into(),
        )
    });
    front
}

#[test]
fn an_account_logs_in_as_itself_and_the_controller_only_where_accounts_are_optional() {
    let (lab, registry, folder) = (Lab::private(), Registry::with_login(), Scratch::new());
    let image = registry.push("shop", "v1", &[Layer::of([&settings("1")])]).replace(&registry.host, Registry::ECR);
    let aws = aws(&lab, format!("system:serviceaccount:{}:installer", lab.namespace));
    // Only the proxy knows the registry's name.
    let proxy = Proxy::to(registry.host.parse().unwrap(), registry.host.parse().unwrap());
    lab.apply(&account("installer"));
    let own_token =
        lab.kubectl(&["create", "token", "installer", "-n", &lab.namespace, "--audience=sts.amazonaws.com"]).output();
    let flags = [
        format!("--ca-file={}", folder.write("ca.crt", &registry.authority)),
        format!("--registry-mirror=mirrored.invalid={}", Registry::ECR),
        format!("HTTPS_PROXY={}", proxy.url),
        "NO_PROXY=".into(),
        "no_proxy=".into(),
        format!("AWS_ENDPOINT_URL_STS=http://{}", aws.host),
        format!("AWS_ENDPOINT_URL_ECR=http://{}", aws.host),
        format!("AWS_WEB_IDENTITY_TOKEN_FILE={}", folder.write("token", &own_token)),
        "AWS_ROLE_ARN=controller".into(),
    ];
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let source = |image: &str| json!({"source": {"image": {"ref": image, "provider": "aws"}}});

    lab.start_controller(&[&flags[..], &["--require-service-account"]].concat());
    let bd = lab.deploy_with("", source(&image));
    bd.wait_for_message("Unpacked", "--require-service-account");
    bd.edit(json!({"serviceAccountName": "installer"}));
    bd.wait_for_message("Unpacked", "eks.amazonaws.com/role-arn");
    assert_eq!(aws.seen().len(), 0);
    lab.patch(&account("installer"), json!({"metadata": {"annotations": {"eks.amazonaws.com/role-arn": "shop"}}}));
    bd.refresh();
    bd.held("Forbidden");
    assert_mentions(&aws.seen()[0].body, &["RoleArn=shop"]);

    lab.start_controller(&flags);
    let mirrored = image.replace(Registry::ECR, "mirrored.invalid");
    bd.edit(json!({"source": {"image": {"ref": mirrored}}, "serviceAccountName": null}));
    bd.ready();
    assert!(aws.seen().iter().any(|seen| seen.body.contains("RoleArn=controller")));
    bd.edit(source(&lab.push([&settings("2")])));
    bd.wait_for_message("Unpacked", "is not a registry of the provider aws");
    for secret in [Registry::PASSWORD, own_token.trim()] {
        assert_hidden(&lab, &bd, secret);
    }
}
