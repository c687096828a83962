use std::time::Duration;

use icebrew::project::{Progress, Work};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// One bar on stderr, shown only on a terminal.
pub(crate) struct Bars(ProgressBar);

impl Default for Bars {
    fn default() -> Self {
        Self(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }
}

impl Progress for Bars {
    fn start(&self, task: &str, work: Work) {
        let (total, amounts) = match work {
            Work::Bytes(bytes) => (bytes, "{decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}"),
            Work::Days(days) => (days, "{pos}/{len} days"),
        };
        let style = ProgressStyle::with_template(&format!("{{spinner}} {{msg}} {{wide_bar}} {amounts}"));
        self.0.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.0.reset();
        self.0.set_length(total);
        self.0.set_message(task.to_owned());
        self.0.enable_steady_tick(Duration::from_millis(100));
    }

    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }

    fn message(&self, text: &str) {
        self.0.suspend(|| eprintln!("{}", crate::output::printable(text)));
    }
}
