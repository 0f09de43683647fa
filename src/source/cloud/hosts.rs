//! Which hosts are a cloud's registries. A cloud's token goes to no other, so each pattern matches the whole host.

use crate::api::CloudProvider;
use crate::source::defaults::Defaults;
use crate::source::error::Error;
use crate::source::reference::ImageRef;

/// The domain of a registry, and that of the APIs in its partition.
const AWS_DOMAINS: [(&str, &str); 9] = [
    ("amazonaws.com", "amazonaws.com"),
    ("on.aws", "amazonaws.com"),
    ("amazonaws.com.cn", "amazonaws.com.cn"),
    ("on.amazonwebservices.com.cn", "amazonaws.com.cn"),
    ("amazonaws.eu", "amazonaws.eu"),
    ("c2s.ic.gov", "c2s.ic.gov"),
    ("sc2s.sgov.gov", "sc2s.sgov.gov"),
    ("csp.hci.ic.gov", "csp.hci.ic.gov"),
    ("cloud.adc-e.uk", "cloud.adc-e.uk"),
];

/// In lower case, and without a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CloudRegistry {
    Aws(Ecr),
    Gcp,
    Azure { host: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ecr {
    pub region: String,
    pub api_domain: &'static str,
    pub fips: bool,
}

impl CloudRegistry {
    pub fn of(provider: CloudProvider, reference: &str) -> Option<Self> {
        let host = ImageRef::parse(reference).ok()?.host().to_ascii_lowercase();
        let (first, rest) = host.split_once('.')?;
        match provider {
            CloudProvider::Aws => Ecr::of(first, rest).map(Self::Aws),
            CloudProvider::Gcp => {
                let is_artifact_registry = rest == "pkg.dev" && first.ends_with("-docker");
                (is_artifact_registry || host == "gcr.io" || rest == "gcr.io").then_some(Self::Gcp)
            }
            CloudProvider::Azure => {
                // A replica has a login server of its own, NAME.REGION.geo.azurecr.io.
                let domain =
                    rest.split_once(".geo.").filter(|(region, _)| !region.contains('.')).map_or(rest, |it| it.1);
                matches!(domain, "azurecr.io" | "azurecr.cn" | "azurecr.us").then(|| Self::Azure { host: host.clone() })
            }
        }
    }
}

impl Ecr {
    fn of(account: &str, rest: &str) -> Option<Self> {
        let rest = rest.strip_prefix("dkr.").or_else(|| rest.strip_prefix("dkr-"))?;
        let (service, rest) = rest.split_once('.')?;
        let (region, domain) = rest.split_once('.')?;
        let (_, api_domain) = AWS_DOMAINS.into_iter().find(|(registry, _)| *registry == domain)?;
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        // The shape of a region keeps out the names under which customers host content, such as s3-us-west-1.
        let (words, number) = region.rsplit_once('-')?;
        let is_region = is_number(number) && words.contains('-') && !words.contains(|c: char| c.is_ascii_digit());
        let is_registry = account.len() == 12 && is_number(account) && matches!(service, "ecr" | "ecr-fips");
        (is_registry && is_region).then(|| Self { region: region.into(), api_domain, fips: service == "ecr-fips" })
    }
}

/// Whether the image is in a registry of that cloud.
fn provider_serves(provider: CloudProvider, reference: &str) -> bool {
    CloudRegistry::of(provider, reference).is_some()
}

/// Refuses a provider that would have no effect on the image or on any of its mirrors.
pub fn check_provider(provider: CloudProvider, reference: &str, defaults: &Defaults) -> Result<(), Error> {
    let image = ImageRef::parse(reference)?;
    let mirrors = defaults.mirrors_of(reference);
    if provider_serves(provider, reference) || mirrors.iter().any(|(mirror, _)| provider_serves(provider, mirror)) {
        return Ok(());
    }
    let expected = match provider {
        CloudProvider::Aws => "aws, such as ACCOUNT.dkr.ecr.REGION.amazonaws.com",
        CloudProvider::Gcp => "gcp, such as LOCATION-docker.pkg.dev or gcr.io",
        CloudProvider::Azure => "azure, such as NAME.azurecr.io",
    };
    Err(Error::permanent(format!(
        "{} is not a registry of the provider {expected}, so it gets no cloud token; remove provider, or use a pullSecret",
        image.registry()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_must_match_its_own_cloud_in_full() {
        let real = [
            (CloudProvider::Aws, "123456789012.dkr.ecr.eu-west-1.amazonaws.com 123456789012.dkr-ecr.us-east-1.on.aws"),
            (CloudProvider::Aws, "123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com"),
            (CloudProvider::Aws, "123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn"),
            (CloudProvider::Gcp, "gcr.io eu.gcr.io europe-west1-docker.pkg.dev"),
            (CloudProvider::Azure, "Shop.azurecr.io shop-a1b2.azurecr.cn shop.eastus.geo.azurecr.io"),
        ];
        let alike = "123456789012.dkr.ecr.s3.amazonaws.com 123456789012.dkr.ecr.s3-us-west-1.amazonaws.com \
            123456789012.dkr.ecr.eu-west-1.s3.amazonaws.com 12345.dkr.ecr.eu-west-1.amazonaws.com public.ecr.aws \
            123456789012.dkr.ecr.eu-west-1.amazonawsxcom notgcr.io gcr.io.example eu-docker.notpkg.dev eu-npm.pkg.dev \
            azurecr.io shop.eastus.data.azurecr.io shop.azurecr.io.geo.example \
            shop.notazurecr.io shopazurecr.io shop.azurecr.example example.test/shop.azurecr.io";
        for provider in [CloudProvider::Aws, CloudProvider::Gcp, CloudProvider::Azure] {
            let serves = |host: &str| provider_serves(provider, &format!("{host}/shop:v1"));
            for (owner, host) in real.iter().flat_map(|(owner, hosts)| hosts.split(' ').map(move |host| (owner, host)))
            {
                assert_eq!(serves(host), *owner == provider, "{host}");
                for changed in [format!("{host}.example"), format!("{host}:8443"), format!("a.b.{host}")] {
                    assert!(!serves(&changed), "{changed}");
                }
            }
            for host in alike.split_whitespace() {
                assert!(!serves(host), "{host}");
            }
        }
    }
}
