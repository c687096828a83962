//! HOCON files as one list of settings, in the order written. An object is a setting for each of its members.

use std::path::Path;
use std::rc::Rc;

use hocon::parser::{AstField, AstNode, parse_tokens};
use hocon::{HoconValue, ParseError, ScalarType, Token, TokenKind};

use super::texts::read_text;
use crate::ProjectError;

pub(super) const MAX_NESTING: usize = 64;
const MAX_INCLUDE_DEPTH: usize = 16;

pub(super) struct Setting {
    pub(super) key: Vec<String>,
    pub(super) value: Written,
    pub(super) effect: Effect,
    /// How many settings come before its field. A substitution of its own key sees only those.
    pub(super) earlier: usize,
    pub(super) place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// An object merges into an object, and any other value replaces what was there.
    Set,
    /// As `Set`, for a value that must be an object.
    Merge,
    /// `+=`
    Append,
}

pub(super) enum Written {
    Plain(HoconValue),
    /// Between values that are joined. It counts only within text.
    Space(HoconValue),
    List(Vec<Written>),
    /// One within a list, whose members have no key of their own to be found by.
    Object(Vec<Setting>),
    Joined(Vec<Written>),
    Substitution(Substitution),
}

pub(super) struct Substitution {
    pub(super) key: Vec<String>,
    /// The object that its file was included in, which is searched before the root.
    pub(super) within: Vec<String>,
    pub(super) is_optional: bool,
    /// `${NAME[]}` is the variables `NAME_0`, `NAME_1` and so on.
    pub(super) is_list: bool,
}

#[derive(Clone)]
pub(super) struct Place {
    file: Rc<str>,
    line: usize,
}

#[derive(Clone)]
pub(super) struct Mistake {
    place: String,
    problem: String,
}

impl From<Mistake> for ProjectError {
    fn from(Mistake { place, problem }: Mistake) -> Self {
        Self::InvalidProject { place, problem }
    }
}

impl Place {
    pub(super) fn mistake(&self, problem: impl ToString) -> Mistake {
        Mistake { place: format!("{}:{}", self.file, self.line), problem: problem.to_string() }
    }
}

/// A file that is being read.
pub(super) struct File<'a> {
    name: Rc<str>,
    project: &'a Path,
    /// Where its includes are sought, from the project's folder.
    folder: &'a Path,
    included_in: &'a [String],
    depth: usize,
}

impl<'a> File<'a> {
    pub(super) fn new(name: &str, project: &'a Path) -> Self {
        Self { name: name.into(), project, folder: Path::new(""), included_in: &[], depth: 0 }
    }

    pub(super) fn read(&self, text: &str, settings: &mut Vec<Setting>) -> Result<(), ProjectError> {
        let syntax = |error: ParseError| Mistake {
            place: format!("{}:{}:{}", self.name, error.line, error.col),
            problem: error.message,
        };
        let tokens = hocon::tokenize(text).map_err(syntax)?;
        if let Some(token) = too_deep(&tokens) {
            return Err(self.at(token.line).mistake(format!("it nests over {MAX_NESTING} deep")).into());
        }
        match parse_tokens(&tokens).map_err(syntax)? {
            AstNode::Object { fields, .. } => self.add_fields(self.included_in, fields, settings),
            _ => Err(self.at(1).mistake("the file is a list, and must hold keys").into()),
        }
    }

    fn at(&self, line: usize) -> Place {
        Place { file: Rc::clone(&self.name), line }
    }

    fn add_fields(
        &self,
        outer: &[String],
        fields: Vec<AstField>,
        settings: &mut Vec<Setting>,
    ) -> Result<(), ProjectError> {
        for AstField { key, value, append, pos } in fields {
            let (key, place, earlier) = ([outer, &key].concat(), self.at(pos.line), settings.len());
            if key.len() > MAX_NESTING {
                return Err(place.mistake(format!("it nests over {MAX_NESTING} deep")).into());
            }
            let is_object = |node: &AstNode| matches!(node, AstNode::Object { .. });
            let (parts, effect) = match value {
                AstNode::Include { path, required, is_file, .. } => {
                    let path = if is_file { path.into() } else { self.folder.join(path) };
                    self.include(&path, required, &key, &place, settings)?;
                    continue;
                }
                value if append => (vec![value], Effect::Append),
                AstNode::Concat { nodes, .. } if nodes.iter().any(is_object) => (nodes, Effect::Merge),
                value => (vec![value], Effect::Set),
            };
            for part in parts {
                let (value, members) = match part {
                    AstNode::Scalar { separator: true, .. } => continue,
                    AstNode::Object { fields, .. } if !append => (Written::Object(Vec::new()), fields),
                    part => (self.written(part)?, Vec::new()),
                };
                settings.push(Setting { key: key.clone(), value, effect, earlier, place: place.clone() });
                self.add_fields(&key, members, settings)?;
            }
        }
        Ok(())
    }

    fn written(&self, node: AstNode) -> Result<Written, ProjectError> {
        let each = |nodes: Vec<_>| nodes.into_iter().map(|node| self.written(node)).collect::<Result<_, _>>();
        Ok(match node {
            AstNode::Scalar { value, separator: true, .. } => Written::Space(HoconValue::Scalar(value)),
            AstNode::Scalar { mut value, .. } => {
                // `007` is a code, not the number 7.
                let reads_back = || value.raw.parse::<serde_json::Number>().is_ok_and(|it| it.to_string() == value.raw);
                if value.value_type == ScalarType::Number && !reads_back() {
                    value.value_type = ScalarType::String;
                }
                Written::Plain(HoconValue::Scalar(value))
            }
            AstNode::Array { items, .. } => Written::List(each(items)?),
            AstNode::Concat { nodes, .. } => Written::Joined(each(nodes)?),
            AstNode::Substitution { segments, optional, list_suffix, .. } => Written::Substitution(Substitution {
                key: segments.into_iter().map(|segment| segment.text).collect(),
                within: self.included_in.to_vec(),
                is_optional: optional,
                is_list: list_suffix,
            }),
            AstNode::Object { fields, .. } => {
                let mut members = Vec::new();
                self.add_fields(&[], fields, &mut members)?;
                Written::Object(members)
            }
            AstNode::Include { pos, .. } => return Err(self.at(pos.line).mistake("`include` is no value").into()),
        })
    }

    /// A path with no extension stands for both a `.json` and a `.conf` file.
    fn include(
        &self,
        path: &Path,
        is_required: bool,
        included_in: &[String],
        place: &Place,
        settings: &mut Vec<Setting>,
    ) -> Result<(), ProjectError> {
        let mut paths = match path.extension() {
            Some(_) => vec![path.to_owned()],
            None => vec![path.with_extension("json"), path.with_extension("conf")],
        };
        paths.retain(|path| self.project.join(path).exists());
        if paths.is_empty() && is_required {
            return Err(place.mistake(format!("there is no file `{}` to include", path.display())).into());
        } else if self.depth == MAX_INCLUDE_DEPTH {
            return Err(place.mistake(format!("includes go in a circle, or over {MAX_INCLUDE_DEPTH} deep")).into());
        }
        paths.iter().try_for_each(|path| {
            let (name, folder) = (path.to_string_lossy(), path.parent().unwrap_or(self.folder));
            let file = File { folder, included_in, depth: self.depth + 1, ..File::new(&name, self.project) };
            file.read(&read_text(self.project, &name)?, settings)
        })
    }
}

fn too_deep(tokens: &[Token]) -> Option<&Token> {
    let mut depth = 0_usize;
    tokens.iter().find(|token| {
        match token.kind {
            TokenKind::LBrace | TokenKind::LBracket => depth += 1,
            TokenKind::RBrace | TokenKind::RBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING
    })
}
