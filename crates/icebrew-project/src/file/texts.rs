//! The project's HOCON files: merged into one value, and searched for where a key was written.

use std::io::Read;
use std::path::Path;

use hocon::{DeserializeError, HoconValue};
use icebrew_actions::RawFile;
use icebrew_core::{Secret, Suggestion};
use icebrew_io::Storage;
use icebrew_table::decode_text;

use super::MAIN_FILE;
use super::settings::File;
use super::substitution::resolve;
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
        let read = |name: String| read_text(folder, &name).map(|text| (name, text));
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

    /// Also gives the variables of the environment that the files use, with their values.
    pub(super) fn merged(&self, folder: &Path) -> Result<(HoconValue, Vec<(String, Secret)>)> {
        let mut settings = Vec::new();
        self.0.iter().try_for_each(|(name, text)| File::new(name, folder).read(text, &mut settings))?;
        Ok(resolve(&settings)?)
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

pub(super) fn read_text(folder: &Path, name: &str) -> Result<String> {
    let mut text = String::new();
    match std::fs::File::open(folder.join(name)).and_then(|file| decode_text(file).read_to_string(&mut text)) {
        // A `\r` would stay inside triple-quoted SQL.
        Ok(_) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        Err(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
            Err(ProjectError::InvalidProject { place: name.to_owned(), problem: "the file is not UTF-8".to_owned() })
        }
        Err(cause) => Err(file_error("read", &folder.join(name))(cause)),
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
