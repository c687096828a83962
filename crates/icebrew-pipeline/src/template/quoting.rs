//! Keeps rendered values text. Rendering marks each value, and the text before it then tells how to quote it.

use icebrew_hooks::shell_word;
use icebrew_io::Glob;
use minijinja::Value;
use minijinja::value::ValueKind;

/// The language that a template is in. The `safe` filter lets a value through as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quoting {
    None,
    Shell,
    Sql,
    /// SQL in which a backslash escapes.
    Redshift,
    Url,
    Glob,
}

// Unicode keeps these for a program's own use.
const TEXT: char = '\u{fdd0}';
const LITERAL: char = '\u{fdd1}';
const END: char = '\u{fdd2}';

impl Quoting {
    pub(super) fn mark(self, value: &Value) -> Result<String, String> {
        let is_sql = matches!(self, Self::Sql | Self::Redshift);
        let marked = |mark: char, text: &str| format!("{mark}{}{END}", text.replace([TEXT, LITERAL, END], ""));
        Ok(match value.kind() {
            _ if self == Self::None || value.is_safe() => value.to_string(),
            ValueKind::None if is_sql => marked(LITERAL, "NULL"),
            ValueKind::None => return Err("a value is none; give it a stand-in with `or`".to_owned()),
            ValueKind::Bool | ValueKind::Number => marked(LITERAL, &value.to_string()),
            ValueKind::Seq if is_sql && value.len() > Some(0) => {
                let values = value.try_iter().into_iter().flatten().map(|value| self.mark(&value));
                values.collect::<Result<Vec<_>, _>>()?.join(", ")
            }
            _ => marked(TEXT, &value.to_string()),
        })
    }

    pub(super) fn quote(self, marked: &str) -> Result<String, String> {
        if self == Self::None {
            return Ok(marked.to_owned());
        }
        let (mut text, mut rest, mut shell, mut sql) = (String::new(), marked, Shell::default(), Sql::default());
        while let Some((code, value)) = rest.split_at_checked(rest.find([TEXT, LITERAL]).unwrap_or(usize::MAX)) {
            let (is_literal, value) = (value.starts_with(LITERAL), &value[TEXT.len_utf8()..]);
            let (value, after) = value.split_once(END).unwrap_or((value, ""));
            text += code;
            let quoted = match self {
                Self::Shell => shell.quote(code, value),
                Self::Sql | Self::Redshift => sql.quote(code, value, is_literal, after, self == Self::Redshift),
                Self::Url => (!matches!(value, "." | "..")).then(|| percent_encoded(value)),
                Self::Glob | Self::None => Some(Glob::escape(value)),
            };
            let refused = || format!("the value `{value}` cannot be kept as text where the template puts it");
            text += &quoted.filter(|_| !value.contains('\0')).ok_or_else(refused)?;
            rest = after;
        }
        Ok(shell.assignments + &text + rest)
    }
}

fn is_word(char: char) -> bool {
    char.is_ascii_alphanumeric() || char == '_'
}

/// Whether no shell or SQL gives any of its characters a meaning.
fn is_plain(value: &str) -> bool {
    !value.is_empty() && !value.contains("--") && value.chars().all(|char| is_word(char) || "-.:/@".contains(char))
}

fn percent_encoded(value: &str) -> String {
    let encode = |byte: u8| match char::from(byte) {
        char if is_word(char) || "-.~".contains(char) => char.to_string(),
        _ => format!("%{byte:02X}"),
    };
    value.bytes().map(encode).collect()
}

/// Values reach a script through variables, so that misjudged quotes could garble one, but never run it.
#[derive(Default)]
struct Shell {
    assignments: String,
    /// The characters that close what is open.
    open: Vec<char>,
    /// Past a here-document or `$'`, quotes follow other rules.
    is_lost: bool,
}

/// Stands for the inside of `((`, where a variable's text is evaluated.
const ARITHMETIC: char = '+';

impl Shell {
    fn quote(&mut self, code: &str, value: &str) -> Option<String> {
        let is_escaped = self.read(code);
        if is_plain(value) {
            return Some(value.to_owned());
        } else if self.is_lost || is_escaped || self.open.contains(&ARITHMETIC) {
            return None;
        }
        let name = format!("icebrew_{}", self.assignments.len());
        self.assignments += &format!("{name}={}; ", shell_word(value));
        Some(match self.open.last() {
            Some('\'') => format!("'\"${{{name}}}\"'"),
            Some('"') => format!("${{{name}}}"),
            _ => format!("\"${{{name}}}\""),
        })
    }

    /// Returns whether `code` ends in a backslash that escapes.
    fn read(&mut self, code: &str) -> bool {
        let mut escaped = None;
        for (at, char) in code.char_indices() {
            let (before, rest, open) = (&code[..at], &code[at..], self.open.last().copied());
            match char {
                _ if escaped.take().is_some() => {}
                _ if open == Some(char) && char != ARITHMETIC || open == Some(ARITHMETIC) && char == ')' => {
                    self.open.pop();
                }
                _ if matches!(open, Some('\'' | '\n')) => {}
                '\\' => escaped = Some(()),
                '`' => self.open.push('`'),
                '(' if before.ends_with('(') && open == Some(')') => self.open.push(ARITHMETIC),
                '(' if open != Some('"') || before.ends_with('$') => self.open.push(')'),
                _ if open == Some('"') => {}
                '\'' | '"' => {
                    self.is_lost |= char == '\'' && before.ends_with('$');
                    self.open.push(char);
                }
                '#' if before.chars().next_back().map_or(self.assignments.is_empty(), char::is_whitespace) => {
                    self.open.push('\n');
                }
                '<' => self.is_lost |= rest.starts_with("<<") && !rest.starts_with("<<<") && !before.ends_with('<'),
                _ => {}
            }
        }
        escaped.is_some()
    }
}

#[derive(Default)]
struct Sql {
    /// What closes the string, name or comment that is open.
    closer: Option<String>,
    /// Within `E'…'`.
    has_escapes: bool,
    comments: usize,
}

impl Sql {
    fn quote(&mut self, code: &str, value: &str, is_literal: bool, after: &str, is_redshift: bool) -> Option<String> {
        let is_escaped = self.read(code, is_redshift);
        let escaped =
            |has_escapes: bool| value.replace('\'', "''").replace('\\', if has_escapes { r"\\" } else { r"\" });
        let is_in_name = code.ends_with(is_word) || after.starts_with(is_word);
        Some(match self.closer.as_deref() {
            _ if is_escaped => return None,
            None if is_in_name => value.chars().all(is_word).then(|| value.to_owned())?,
            // After a minus, a negative number would start a comment.
            None if is_literal && value.starts_with('-') => format!("({value})"),
            None if is_literal => value.to_owned(),
            None => format!("'{}'", escaped(is_redshift)),
            Some(_) if is_literal && value == "NULL" => return None,
            Some("'") => escaped(self.has_escapes),
            Some("\"") => value.replace('"', "\"\""),
            Some(_) => (is_plain(value) && !value.starts_with(['-', '/']) && !value.ends_with('/'))
                .then(|| value.to_owned())?,
        })
    }

    /// Returns whether `code` ends in a backslash that escapes.
    fn read(&mut self, code: &str, is_redshift: bool) -> bool {
        let mut at = 0;
        while let Some(char) = code.get(at..).and_then(|rest| rest.chars().next()) {
            let (before, rest) = code.split_at(at);
            at += match self.closer.as_deref() {
                Some("'") if rest.starts_with("''") => 2,
                Some("'") if self.has_escapes && char == '\\' => 1 + rest[1..].chars().next().map_or(1, char::len_utf8),
                None | Some("*/") if rest.starts_with("/*") => {
                    (self.closer, self.comments) = (Some("*/".to_owned()), self.comments + 1);
                    2
                }
                Some(closer) if rest.starts_with(closer) => {
                    let length = closer.len();
                    self.comments = self.comments.saturating_sub(1);
                    self.closer.take_if(|_| self.comments == 0);
                    length
                }
                None if rest.starts_with("--") => self.open("\n"),
                None if char == '\'' => {
                    let prefix = before.strip_suffix(['e', 'E']);
                    self.has_escapes = is_redshift || prefix.is_some_and(|before| !before.ends_with(is_word));
                    self.open("'")
                }
                None if char == '"' => self.open("\""),
                None if char == '$' && !before.ends_with(is_word) => {
                    let tag = 1 + rest[1..].find(|char| !is_word(char)).unwrap_or_default();
                    if rest[tag..].starts_with('$') { self.open(&rest[..=tag]) } else { 1 }
                }
                _ => char.len_utf8(),
            };
        }
        at > code.len()
    }

    fn open(&mut self, closer: &str) -> usize {
        self.closer.insert(closer.to_owned()).len()
    }
}
