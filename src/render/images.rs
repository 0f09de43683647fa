//! `spec.images`

use serde_json::Value;

use super::object::Object;
use super::report::Error;
use crate::api::ImageRule;
use crate::api::kinds::CRD;
use crate::json::string;
use crate::source::reference_parts;
use crate::text::quoted;

pub fn apply(objects: &mut [Object], rules: &[ImageRule]) -> Result<(), Error> {
    if rules.is_empty() {
        return Ok(());
    }
    let mut is_used = vec![false; rules.len()];
    let mut rewrite = |image: &mut Value| {
        if let Some(index) = rules.iter().position(|rule| matches(rule, string(image))) {
            (*image, is_used[index]) = (rewritten(&rules[index], string(image)).into(), true);
        }
    };
    objects.iter_mut().filter(|object| !object.key.is(CRD)).for_each(|object| visit(&mut object.body, &mut rewrite));
    for (index, rule) in rules.iter().enumerate() {
        let cause = match (&rule.new_name, &rule.new_tag, &rule.digest) {
            (None, None, None) => "needs a newName, a newTag or a digest",
            (Some(name), ..) if reference_parts(name).0 != name => {
                "has a tag or digest in its newName; use newTag or digest"
            }
            _ if !is_used[index] => "matches no image that an earlier rule does not; correct or remove it",
            _ => continue,
        };
        return Err(Error::at(&format!("images[{index}]"), format_args!("{} {cause}", quoted(&rule.name))));
    }
    Ok(())
}

/// Finds pods by their shape, so that those inside custom resources count too.
fn visit(value: &mut Value, rewrite: &mut impl FnMut(&mut Value)) {
    if let Value::Array(items) = value {
        return items.iter_mut().for_each(|item| visit(item, rewrite));
    }
    for (field, member) in value.as_object_mut().into_iter().flatten() {
        for item in member.as_array_mut().into_iter().flatten() {
            let pointer = match field.as_str() {
                "containers" | "initContainers" | "ephemeralContainers" => "/image",
                "volumes" => "/image/reference",
                "env" if string(&item["name"]).starts_with("RELATED_IMAGE_") => "/value",
                _ => continue,
            };
            item.pointer_mut(pointer).into_iter().for_each(&mut *rewrite);
        }
        visit(member, rewrite);
    }
}

fn matches(rule: &ImageRule, image: &str) -> bool {
    let (wanted, found) = (reference_parts(&rule.name), reference_parts(image));
    !image.is_empty() && wanted.0 == found.0 && wanted.1.or(found.1) == found.1 && wanted.2.or(found.2) == found.2
}

fn rewritten(rule: &ImageRule, image: &str) -> String {
    let (name, tag, digest) = reference_parts(image);
    let (tag, digest) = match (rule.new_tag.as_deref(), rule.digest.as_deref()) {
        (None, None) => (tag, digest),
        given => given,
    };
    let suffix = |mark, part: Option<&str>| part.map(|part| format!("{mark}{part}")).unwrap_or_default();
    format!("{}{}{}", rule.new_name.as_deref().unwrap_or(name), suffix(':', tag), suffix('@', digest))
}
