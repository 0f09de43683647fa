//! Why a node cannot be read. No cause quotes the input.

use crate::memory::allowance::Stop;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("nested more than {0} levels deep; flatten it, or raise --max-yaml-depth")]
    TooDeep(usize),
    #[error("the bundle's values need more than {0} MiB of memory; split it, or raise --max-bundle-mib")]
    TooLarge(u64),
    #[error("aliases expand to more than {0} values; use fewer, or raise --max-yaml-alias-nodes")]
    TooManyAliases(u64),
    #[error("aliases expand the bundle past {0} MiB; use fewer, or raise --max-bundle-mib")]
    AliasesTooLarge(u64),
    #[error(transparent)]
    Memory(#[from] Stop),
    #[error("an alias is inside its own anchor")]
    AliasCycle,
    #[error("an alias after `<<` must name a mapping")]
    MergedList,
    #[error("`<<` needs a mapping, or a list of mappings")]
    MergedScalar,
    #[error("!!binary needs base64")]
    NotBase64,
    #[error("!!binary must hold UTF-8; drop the tag to keep the base64")]
    NotText,
    #[error("the value is not of the type that its tag names")]
    WrongTag,
    #[error("JSON has no infinity or NaN; put the value in quotes")]
    NotFinite,
    #[error("a key is empty or reads as null; put it in quotes")]
    NullKey,
    #[error("a key reads as too large a number; put it in quotes")]
    HugeKey,
    #[error("a key is a list or a mapping; if this is a {{{{ template }}}}, render it first")]
    CollectionKey,
    #[error("a `?` inside [ ] or {{ }} needs quotes")]
    BareQuestionMark,
    #[error("kubectl knows no escape `\\/` in YAML; write `/`")]
    EscapedSlash,
    #[error("kubectl reads no surrogate pairs in YAML; write the character, or one `\\U` escape")]
    SurrogatePair,
}
