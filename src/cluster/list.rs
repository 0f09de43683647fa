//! Lists, read a page at a time.

use http::Method;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::{Request, parse};
use super::{ApiError, Client, Resource, View};
use crate::api::kinds::API_SERVICE;

const TRIES: usize = 3;

/// A list that is read one page at a time.
#[derive(Clone)]
pub struct List<'a> {
    resource: &'a Resource,
    namespace: &'a str,
    selector: &'a str,
    fields: &'a str,
    view: View,
    page_size: usize,
    /// `None` once the last page has been read.
    next: Option<String>,
    /// Where a watch can take over.
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl<'a> List<'a> {
    pub fn new(resource: &'a Resource, view: View, page_size: usize) -> Self {
        Self {
            resource,
            namespace: "",
            selector: "",
            fields: "",
            view,
            page_size,
            next: Some(String::new()),
            resource_version: String::new(),
        }
    }

    pub fn within(self, namespace: &'a str) -> Self {
        Self { namespace, ..self }
    }

    pub fn labelled(self, selector: &'a str) -> Self {
        Self { selector, ..self }
    }

    pub fn with_fields(self, fields: &'a str) -> Self {
        Self { fields, ..self }
    }

    /// The next page, with each item's JSON reduced by `read`; `None` after the last.
    pub async fn page<T>(&mut self, client: &Client, read: impl FnMut(&[u8]) -> T) -> Result<Option<Vec<T>>, ApiError> {
        let Some(token) = &self.next else { return Ok(None) };
        let request = Request::new(Method::GET, self.resource.collection(self.namespace))
            .param("labelSelector", self.selector)
            .param("fieldSelector", self.fields)
            .param("limit", &self.page_size.to_string())
            .param("continue", token)
            .list_view(self.view);
        let reply = client.call(request).await?;
        let page: Page = parse(&reply.body)?;
        // An aggregated API could hand out the same token for ever.
        self.next = Some(page.metadata.r#continue).filter(|next| !next.is_empty() && next != token);
        self.resource_version = page.metadata.resource_version;
        Ok(Some(page.items.into_iter().flatten().map(|item| item.get().as_bytes()).map(read).collect()))
    }

    pub async fn values(&mut self, client: &Client) -> Result<Option<Vec<Value>>, ApiError> {
        self.page(client, |json| parse(json)).await?.map(|items| items.into_iter().collect()).transpose()
    }

    /// All that `read` makes of the items. Discovery lags behind CRDs, so a kind that has gone since has no items, and
    /// one that has lost this version is read in another.
    pub async fn all<I: IntoIterator>(
        self,
        client: &Client,
        mut read: impl FnMut(&[u8]) -> I,
    ) -> Result<Vec<I::Item>, ApiError> {
        let (mut resource, mut tries) = (self.resource.clone(), 0);
        loop {
            tries += 1;
            let error = match (List { resource: &resource, ..self.clone() }).drain(client, &mut read).await {
                Err(error) if error.is_not_found() && !resource.kind.is_built_in() && tries < TRIES => error,
                outcome => return outcome,
            };
            match client.served_by_crd(&resource.crd_key()).await? {
                Some(current) => resource = current,
                // An aggregated API can answer 404 while it restarts.
                None if is_aggregated(client, &resource).await? => return Err(error),
                None => return Ok(Vec::new()),
            }
        }
    }

    pub async fn all_values(self, client: &Client) -> Result<Vec<Value>, ApiError> {
        self.all(client, |json| [parse(json)]).await?.into_iter().collect()
    }

    async fn drain<I: IntoIterator>(
        mut self,
        client: &Client,
        read: &mut impl FnMut(&[u8]) -> I,
    ) -> Result<Vec<I::Item>, ApiError> {
        let mut found = Vec::new();
        while let Some(page) = self.page(client, &mut *read).await? {
            found.extend(page.into_iter().flatten());
        }
        Ok(found)
    }
}

async fn is_aggregated(client: &Client, Resource { kind, version, .. }: &Resource) -> Result<bool, ApiError> {
    let services = Resource::known(API_SERVICE, "v1", "apiservices", false);
    let service = client.get_value(&services, &services.key("", &format!("{version}.{}", kind.group))).await?;
    Ok(service.is_some_and(|service| service["spec"]["service"].is_object()))
}
