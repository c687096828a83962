//! The project's HOCON files: merged into one value, and searched for where a key was written.

use std::io::Read;
use std::path::Path;

use hocon::{DeserializeError, HoconError, HoconValue, ParseOptions, ScalarType};
use icebrew_actions::RawFile;
use icebrew_core::{Secret, Suggestion};
use icebrew_io::Storage;
use icebrew_table::decode_text;
use itertools::Itertools;

use super::MAIN_FILE;
use super::overlays::{Document, MAX_NESTING, nesting};
use crate::{ProjectError, Result, file_error};

/// Each file's name and text. Later files override earlier ones.
#[derive(Clone, Debug)]
pub(crate) struct Texts(Vec<(String, String)>);

impl Texts {
    pub(crate) async fn read(storage: &Storage, folder: &Path) -> Result<Self> {
        if !folder.join(MAIN_FILE).is_file() {
            return Err(ProjectError::NoProject(folder.join(MAIN_FILE)));
        }
        let definitions = RawFile::find(storage, folder, "definitions/**/*.conf").await?;
        let read = |name: String| {
            let mut text = String::new();
            match std::fs::File::open(folder.join(&name)).and_then(|file| decode_text(file).read_to_string(&mut text)) {
                // A `\r` would stay inside triple-quoted SQL.
                Ok(_) => Ok((name, text.replace("\r\n", "\n").replace('\r', "\n"))),
                Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                    Err(ProjectError::InvalidProject { place: name, problem: "the file is not UTF-8".to_owned() })
                }
                Err(cause) => Err(file_error("read", &folder.join(name))(cause)),
            }
        };
        let names = [MAIN_FILE.to_owned()].into_iter().chain(definitions.into_iter().map(|file| file.name));
        Ok(Self(names.map(read).collect::<Result<_>>()?))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, text)| text.as_str())
    }

    /// With a file under `definitions/` added or replaced.
    pub(crate) fn with(&self, name: &str, text: String) -> Self {
        let mut files = self.0.clone();
        files.retain(|(own, _)| own != name);
        files.insert(1 + files[1..].partition_point(|(own, _)| own.as_str() < name), (name.to_owned(), text));
        Self(files)
    }

    /// The variables of the environment that the files name, with their values.
    pub(crate) fn variables(&self) -> Vec<(String, Secret)> {
        let tokens = self.0.iter().filter(|(_, text)| text.contains("${")).flat_map(|(_, text)| hocon::tokenize(text));
        let names =
            tokens.flatten().filter_map(|token| Some(token.subst?.segments.iter().map(|it| &it.text).join(".")));
        names.unique().filter_map(|name| std::env::var(&name).ok().map(|value| (name, value.into()))).collect()
    }

    pub(super) fn merged(&self, folder: &Path) -> Result<HoconValue> {
        let options = || ParseOptions::defaults().with_base_dir(folder.to_owned());
        let mut document = Document::default();
        for (name, text) in &self.0 {
            let tokens = hocon::tokenize(text).map_err(|error| syntax_error(name, HoconError::Parse(error)))?;
            if nesting(&tokens) > MAX_NESTING {
                return Err(ProjectError::InvalidProject {
                    place: name.clone(),
                    problem: format!("it nests over {MAX_NESTING} deep"),
                });
            }
            // Parsed alone first, so that a syntax error names its own file and line.
            hocon::parse_string_with_options(text, options().with_resolve_substitutions(false))
                .map_err(|error| syntax_error(name, error))?;
            document.append(&tokens);
        }
        let resolved =
            hocon::parse_string_with_options(&document.into_text(), options()).map_err(|error| match error {
                HoconError::Resolve(error) => self.invalid(&error.path, error.message),
                other => syntax_error(MAIN_FILE, other),
            })?;
        let mut value = resolved
            .keys()
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), resolved.get(&format!("{key:?}"))?.clone())))
            .collect();
        keep_leading_zeros(&mut value);
        Ok(HoconValue::Object(value))
    }

    /// An error about `key`, such as `actions.search_v1.where`, with the file and line most likely to hold it.
    pub(crate) fn invalid(&self, key: &str, problem: impl ToString) -> ProjectError {
        let words: Vec<_> = key
            .split(|char| !is_word_char(char))
            .filter(|word| !word.is_empty() && word.parse::<u32>().is_err())
            .collect();
        // A key that a definition takes from a template stands elsewhere, so the last word is also sought alone.
        let attempts = [&words[..], &words[words.len().saturating_sub(1)..], &words[..words.len().min(2)]];
        let found = attempts
            .iter()
            .find_map(|words| self.0.iter().rev().find_map(|(name, text)| Some((name, line_of(text, words)?))));
        let file = found.map_or(MAIN_FILE.to_owned(), |(name, line)| format!("{name}:{line}"));
        ProjectError::InvalidProject {
            place: if key.is_empty() { file } else { format!("{file}: {key}") },
            problem: problem.to_string(),
        }
    }

    pub(super) fn explain(&self, error: &DeserializeError) -> ProjectError {
        // serde writes: unknown field `a`, expected one of `b`, `c`
        let quoted: Vec<_> = error.message.split('`').skip(1).step_by(2).collect();
        let Some((first, known)) = quoted.split_first() else {
            // The rest of such a message is a dump of the value, which may hold a secret from the environment.
            return self.invalid(&error.path, error.message.split(", got ").next().unwrap_or_default());
        };
        if error.message.starts_with("unknown field") {
            let path = error.path.strip_suffix(first).unwrap_or(&error.path).trim_end_matches('.');
            let key = if path.is_empty() { (*first).to_owned() } else { format!("{path}.{first}") };
            self.invalid(&key, format!("unknown key `{first}`{}", Suggestion::nearest(first, known)))
        } else if error.message.starts_with("unknown variant") {
            self.invalid(
                &error.path,
                format!("`{first}` is not one of {}{}", known.join(", "), Suggestion::nearest(first, known)),
            )
        } else {
            self.invalid(&error.path, error.message.replace("missing field", "missing key"))
        }
    }
}

fn syntax_error(name: &str, error: HoconError) -> ProjectError {
    let (place, problem) = match error {
        HoconError::Parse(error) => (format!("{name}:{}:{}", error.line, error.col), error.message),
        other => (name.to_owned(), other.to_string()),
    };
    ProjectError::InvalidProject { place, problem }
}

/// `007` is a code, not the number 7.
fn keep_leading_zeros(members: &mut indexmap::IndexMap<String, HoconValue>) {
    let reads_back = |text: &str| text.parse::<serde_json::Number>().is_ok_and(|number| number.to_string() == text);
    let mut unvisited: Vec<_> = members.values_mut().collect();
    while let Some(value) = unvisited.pop() {
        match value {
            HoconValue::Object(members) => unvisited.extend(members.values_mut()),
            HoconValue::Array(elements) => unvisited.extend(elements),
            HoconValue::Scalar(scalar) if scalar.value_type == ScalarType::Number && !reads_back(&scalar.raw) => {
                scalar.value_type = ScalarType::String;
            }
            _ => {}
        }
    }
}

fn is_word_char(char: char) -> bool {
    char.is_alphanumeric() || char == '_'
}

/// The line on which the last of `words` stands, after each of those before it.
fn line_of(text: &str, words: &[&str]) -> Option<usize> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#'));
    let mut found =
        lines.flat_map(|(line, number)| line.split(|char| !is_word_char(char)).map(move |word| (word, number)));
    words.iter().try_fold(None, |_, wanted| found.find(|(word, _)| word == wanted).map(|(_, number)| Some(number)))?
}
