//! A revision's key, under which it is stored: its id, and a number where a chart was rendered again with the same id.

pub fn rendering_key(id: &str, rendering: u32) -> String {
    if rendering > 1 { format!("{id}-{rendering}") } else { id.into() }
}

/// What approvals and waivers name.
pub fn id_of(key: &str) -> &str {
    rendering_of(key).and(key.rsplit_once('-')).map_or(key, |(id, _)| id)
}

/// `None` for the first.
pub fn rendering_of(key: &str) -> Option<u32> {
    key.rsplit_once('-')?.1.parse().ok()
}
