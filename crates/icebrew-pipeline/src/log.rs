//! What a try prints, without secrets.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use icebrew_core::Secret;
use itertools::Itertools;
use tokio::sync::Notify;

/// Of a longer log, about this much of the start is kept, and of the end.
pub(crate) const KEPT_BYTES: usize = 8 << 20;
/// Masking a shorter text would show where it is, and garble all else.
const SHORTEST_SECRET: usize = 4;
const SECRET_WORDS: [&str; 9] =
    ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "TOKEN", "API_KEY", "APIKEY", "ACCESS_KEY", "PRIVATE_KEY"];

#[derive(Clone, Default)]
pub(crate) struct Masker(Arc<[Secret]>);

/// The log of one try.
#[derive(Clone)]
pub struct Log(Arc<Unsaved>);

struct Unsaved {
    masker: Masker,
    text: Mutex<String>,
    written: Notify,
}

impl Masker {
    /// It also masks the variables of the environment whose names speak of a secret.
    pub(crate) fn of(secrets: impl Iterator<Item = Secret>) -> Self {
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
        let variables = std::env::vars_os().filter(|(name, _)| is_secret(&name.to_string_lossy()));
        let secrets = secrets.chain(variables.map(|(_, value)| value.to_string_lossy().into())).collect_vec();
        let lines = secrets.iter().flat_map(|secret| secret.expose().lines());
        let lines = lines.filter(|line| line.len() >= SHORTEST_SECRET).sorted_by_key(|line| line.len()).rev();
        Self(lines.map(Secret::from).collect())
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let shown = self.0.iter().map(Secret::expose).filter(|secret| text.contains(secret));
        // PostgreSQL stores no NUL.
        shown.fold(text.replace('\0', "\u{fffd}"), |text, secret| text.replace(secret, "***"))
    }
}

impl Log {
    pub(crate) fn new(masker: Masker) -> Self {
        Self(Arc::new(Unsaved { masker, text: Mutex::default(), written: Notify::new() }))
    }

    pub fn line(&self, line: &str) {
        let (line, mut text) = (self.0.masker.mask(line), self.text());
        text.extend([line.trim_end_matches(['\r', '\n']), "\n"]);
        if text.len() > 3 * KEPT_BYTES {
            let cut = text.floor_char_boundary(KEPT_BYTES)..text.floor_char_boundary(text.len() - KEPT_BYTES);
            text.replace_range(cut, "\n[lines left out]\n");
        }
        self.0.written.notify_one();
    }

    /// Logs a line that goes on, but for its end, which may be the start of a secret or of a character. Returns that end.
    pub(crate) fn start_of_line(&self, start: &[u8]) -> Vec<u8> {
        let cut_character = start.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let (start, cut_character) = start.split_at(start.len() - cut_character);
        let text = self.0.masker.mask(&String::from_utf8_lossy(start));
        let longest_secret = self.0.masker.0.first().map_or(0, |secret| secret.expose().len());
        let (logged, end) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(longest_secret)));
        self.line(logged);
        [end.as_bytes(), cut_character].concat()
    }

    pub(crate) async fn written(&self) {
        self.0.written.notified().await;
    }

    pub(crate) fn take(&self) -> String {
        std::mem::take(&mut self.text())
    }

    fn text(&self) -> MutexGuard<'_, String> {
        self.0.text.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
