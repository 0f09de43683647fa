//! Builds one document from the parser's events, without recursion.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag};
use serde_json::{Map, Value};

use super::budget::{Budget, Cost};
use super::cause::Cause;
use super::dialect;
use super::piece::{Document, Fault, Piece};
use super::scalar::{Scalar, resolve};

const TAB: &str = "a tab cannot indent YAML; use spaces";
const REPEATED_KEY: &str = "this key comes more than once; the last is used";
const REPEATED_KIND: &str = "`kind` comes again, which drops the object before it; is a `---` line missing?";

#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    /// The `<<` of a merge, which is text anywhere but in a key.
    Merge,
    Collection(Value),
}

enum Key {
    Name(String),
    Merge,
}

enum Content {
    List(Vec<Value>),
    Map(Map<String, Value>, Option<Key>),
}

/// A collection whose end is yet to come.
struct Open {
    content: Content,
    anchor: usize,
    is_flow: bool,
    /// After a merge, a key may rightly come again.
    has_merged: bool,
    spent_before: Cost,
    /// The levels of nesting below it.
    below: usize,
}

struct Anchored {
    node: Node,
    cost: Cost,
    levels: usize,
}

struct Builder<'a> {
    piece: Piece<'a>,
    budget: &'a mut Budget,
    open: Vec<Open>,
    anchors: HashMap<usize, Anchored>,
    document: Document,
    /// The offset up to which the text has been checked for tabs. For a text without tabs it starts at the end.
    checked: usize,
    /// The line of the current event.
    line: usize,
    warn: &'a mut dyn FnMut(usize, &str),
}

/// `warn` hears of each line at which kubectl would silently drop something.
pub fn read(piece: Piece, budget: &mut Budget, warn: &mut dyn FnMut(usize, &str)) -> Result<Document, Fault> {
    let text = dialect::prepare(piece)?;
    let piece = Piece { text: &text, ..piece };
    let options = granit_parser::options! {
        emit_comments: false,
        bom_inside_document_as_content: true,
        flow_nesting_limit: budget.max_depth() + 1,
        block_nesting_limit: budget.max_depth() + 1,
    };
    let document = Document { value: Value::Null, line: piece.line, item_lines: Vec::new() };
    let (open, anchors) = (Vec::new(), HashMap::new());
    let checked = if memchr::memchr(b'\t', text.as_bytes()).is_some() { 0 } else { text.len() };
    let mut builder = Builder { piece, budget, open, anchors, document, checked, line: piece.line, warn };
    let mut parser = Parser::new_from_str_with_options(&text, options);
    while let Some(event) = parser.next() {
        let (event, span) = event.map_err(|error| builder.syntax_fault(&error))?;
        let line = builder.line(span.start.line());
        builder.line = line;
        builder.check_tabs(&event, span)?;
        if matches!(event, Event::DocumentEnd) {
            match parser.next() {
                None | Some(Ok((Event::StreamEnd, _))) => break,
                _ if span.slice(&text) == Some("...") => {
                    (builder.warn)(line, "text after `...` is ignored, as by kubectl; start a document with `---`");
                    break;
                }
                Some(Err(error)) => return Err(builder.syntax_fault(&error)),
                Some(Ok(_)) => {
                    return Err(Fault::new(line, "a second document needs a `---` line that ends in LF or CRLF"));
                }
            }
        }
        builder.take(event, span).map_err(|cause| Fault::new(line, cause.to_string()))?;
    }
    Ok(builder.document)
}

impl Builder<'_> {
    fn line(&self, line_in_piece: usize) -> usize {
        self.piece.line + line_in_piece.saturating_sub(1)
    }

    fn in_flow(&self) -> bool {
        self.open.last().is_some_and(|open| open.is_flow)
    }

    fn syntax_fault(&self, error: &ScanError) -> Fault {
        let cause = match error.kind() {
            ErrorKind::RecursionLimitExceeded => Cause::TooDeep(self.budget.max_depth()).to_string(),
            // The parser's message would show the character.
            ErrorKind::UnexpectedCharacter { .. } => {
                "invalid YAML: a value starts with a reserved character; put it in quotes".into()
            }
            ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => TAB.into(),
            _ if self.piece.text.contains('\u{a0}') => {
                format!("invalid YAML: {}; the document has no-break spaces, which YAML reads as letters", error.info())
            }
            _ => format!("invalid YAML: {}", error.info()),
        };
        Fault::new(self.line(error.marker().line()), cause)
    }

    fn check_tabs(&mut self, event: &Event, span: Span) -> Result<(), Fault> {
        let Some(range) = span.byte_range().filter(|_| self.checked < self.piece.text.len()) else { return Ok(()) };
        let between = self.piece.text.get(self.checked..range.start).filter(|_| !self.in_flow());
        if let Some(offset) = between.and_then(dialect::leading_tab) {
            return Err(Fault::new(self.piece.line_at(self.checked + offset), TAB));
        }
        self.checked = self.checked.max(if matches!(event, Event::Scalar(..)) { range.end } else { range.start });
        Ok(())
    }

    fn take(&mut self, event: Event, span: Span) -> Result<(), Cause> {
        if event.is_node() {
            self.note_line();
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                dialect::check_scalar(span.slice(self.piece.text).unwrap_or_default(), style, self.in_flow())?;
                let cost = Cost::scalar(text.len());
                self.budget.spend(cost)?;
                // The parser spells a missing value as `~`.
                let text = if style == ScalarStyle::Plain && text == "~" && span.slice(self.piece.text) != Some("~") {
                    String::new()
                } else {
                    text.into_owned()
                };
                self.complete(scalar(text, style, tag.as_deref())?, anchor, cost, 0)
            }
            Event::Alias(anchor) => self.expand(anchor),
            Event::SequenceStart(style, anchor, _) => self.start(Content::List(Vec::new()), Cost::LIST, style, anchor),
            Event::MappingStart(style, anchor, _) => {
                self.start(Content::Map(Map::new(), None), Cost::MAP, style, anchor)
            }
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            _ => Ok(()),
        }
    }

    fn note_line(&mut self) {
        match self.open.as_slice() {
            [] => self.document.line = self.line,
            [Open { content: Content::Map(_, Some(Key::Name(key))), .. }, rest @ ..] if key == "items" => match rest {
                [] => self.document.item_lines.clear(),
                [_] => self.document.item_lines.push(self.line),
                _ => {}
            },
            _ => {}
        }
    }

    fn start(&mut self, content: Content, cost: Cost, style: StructureStyle, anchor: usize) -> Result<(), Cause> {
        self.budget.check_depth(self.open.len() + 1)?;
        let is_flow = self.in_flow() || style == StructureStyle::Flow;
        let spent_before = self.budget.spent();
        self.open.push(Open { content, anchor, is_flow, has_merged: false, spent_before, below: 0 });
        self.budget.spend(cost)
    }

    fn end(&mut self) -> Result<(), Cause> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let value = match open.content {
            Content::List(items) => Value::Array(items),
            Content::Map(fields, _) => Value::Object(fields),
        };
        self.complete(Node::Collection(value), open.anchor, self.budget.spent() - open.spent_before, open.below + 1)
    }

    fn expand(&mut self, anchor: usize) -> Result<(), Cause> {
        let Anchored { node, cost, levels } = self.anchors.get(&anchor).ok_or(Cause::AliasCycle)?;
        self.budget.check_depth(self.open.len() + levels)?;
        self.budget.spend_on_alias(*cost)?;
        let is_merged = matches!(self.open.last(), Some(Open { content: Content::Map(_, Some(Key::Merge)), .. }));
        if is_merged && matches!(node, Node::Collection(Value::Array(_))) {
            return Err(Cause::MergedList);
        }
        self.attach(node.clone(), *levels)
    }

    fn complete(&mut self, node: Node, anchor: usize, cost: Cost, levels: usize) -> Result<(), Cause> {
        if anchor != 0 {
            self.budget.spend_on_anchor(cost)?;
            self.anchors.insert(anchor, Anchored { node: node.clone(), cost, levels });
        }
        self.attach(node, levels)
    }

    fn attach(&mut self, node: Node, levels: usize) -> Result<(), Cause> {
        let is_root = self.open.len() == 1;
        let Some(parent) = self.open.last_mut() else {
            self.document.value = node.into_value()?;
            return Ok(());
        };
        parent.below = parent.below.max(levels);
        match &mut parent.content {
            Content::List(items) => items.push(node.into_value()?),
            Content::Map(fields, pending) => match pending.take() {
                None => match pending.insert(node.into_key()?) {
                    Key::Merge => parent.has_merged = true,
                    Key::Name(key) if !parent.has_merged && fields.contains_key(key) => {
                        (self.warn)(self.line, if key == "kind" && is_root { REPEATED_KIND } else { REPEATED_KEY });
                    }
                    Key::Name(_) => {}
                },
                Some(Key::Name(key)) => drop(fields.insert(key, node.into_value()?)),
                Some(Key::Merge) => merge(fields, node.into_value()?)?,
            },
        }
        Ok(())
    }
}

impl Node {
    fn into_value(self) -> Result<Value, Cause> {
        match self {
            Self::Scalar(scalar) => scalar.into_value(),
            Self::Merge => Ok("<<".into()),
            Self::Collection(value) => Ok(value),
        }
    }

    fn into_key(self) -> Result<Key, Cause> {
        match self {
            Self::Scalar(scalar) => scalar.into_key().map(Key::Name),
            Self::Merge => Ok(Key::Merge),
            Self::Collection(_) => Err(Cause::CollectionKey),
        }
    }
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Result<Node, Cause> {
    let Some(tag) = tag else {
        return Ok(match style {
            ScalarStyle::Plain if text == "<<" => Node::Merge,
            ScalarStyle::Plain => Node::Scalar(resolve(&text).unwrap_or(Scalar::Text(text))),
            _ => Node::Scalar(Scalar::Text(text)),
        });
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("merge") if text == "<<" => Ok(Node::Merge),
        name => Scalar::tagged(text, name).map(Node::Scalar),
    }
}

/// Unlike the YAML specification, go-yaml lets a merge overwrite the keys written before it.
fn merge(fields: &mut Map<String, Value>, merged: Value) -> Result<(), Cause> {
    let sources = if let Value::Array(sources) = merged { sources } else { vec![merged] };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err(Cause::MergedScalar) };
        fields.extend(source);
    }
    Ok(())
}
