//! Runs a command in a process group that cannot outlive its task, or the scheduler.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::{Context, Log, Outcome, TaskError};

/// It leads the group, and ends it once its input closes, which also happens if the scheduler is killed.
const GUARD: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 3; kill -s KILL 0";
const SKIP_CODE: i32 = 99;
const LONGEST_LINE: u64 = 1 << 20;

pub(crate) struct Exit {
    code: Option<i32>,
    last_line: String,
    last_complaint: String,
}

impl Exit {
    pub(crate) fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The last line of the output, if it succeeded.
    pub(crate) fn outcome(self) -> Outcome<String> {
        let complaint =
            if self.last_complaint.is_empty() { String::new() } else { format!(": {}", self.last_complaint) };
        match self.code {
            Some(0) => Ok(self.last_line),
            Some(SKIP_CODE) => Err(TaskError::Skip(format!("exit code {SKIP_CODE}{complaint}"))),
            Some(code) => Err(TaskError::Error(format!("exit code {code}{complaint}"))),
            None => Err(TaskError::Error(format!("a signal ended it{complaint}"))),
        }
    }
}

/// Hands over its guard when it is dropped, so that the try can wait for the group's end.
struct Group<'a>(Option<Child>, &'a Context);

impl Drop for Group<'_> {
    fn drop(&mut self) {
        if let Some(mut guard) = self.0.take() {
            guard.stdin.take();
            self.1.ending_groups().push(guard);
        }
    }
}

/// The command's input gets `input` and stays open. With none, it is empty.
pub(crate) async fn execute(mut command: Command, input: Option<&[u8]>, context: &Context) -> Outcome<Exit> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let unstarted = |cause| TaskError::Error(format!("could not start `{program}`: {cause}"));
    let mut guard = Command::new("/bin/sh");
    guard.args(["-c", GUARD]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let guard = guard.spawn().map_err(unstarted)?;
    command.process_group(guard.id().unwrap_or_default().cast_signed()).current_dir(context.folder());
    command.stdin(input.map_or_else(Stdio::null, |_| Stdio::piped())).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group(Some(guard), context);
    let mut child = command.spawn().map_err(unstarted)?;
    let (mut stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some((stdin, input)) = stdin.as_mut().zip(input) {
            // If it does not read, its exit code tells why.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let (last_line, last_complaint, (), status) =
        tokio::try_join!(copy_lines(stdout, context.log()), copy_lines(stderr, context.log()), feed, child.wait())?;
    if let Some(mut guard) = group.0.take() {
        guard.kill().await?;
    }
    Ok(Exit { code: status.code(), last_line, last_complaint })
}

/// Returns the last line, or of one that is too long its start, which no XCom holds either.
async fn copy_lines(output: Option<impl AsyncRead + Unpin>, log: &Log) -> std::io::Result<String> {
    let Some(mut output) = output.map(BufReader::new) else { return Ok(String::new()) };
    let (mut piece, mut last, mut starts_line) = (Vec::new(), Vec::new(), true);
    while (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut piece).await? > 0 {
        if starts_line {
            piece.trim_ascii_end().clone_into(&mut last);
        }
        starts_line = piece.ends_with(b"\n");
        if starts_line || output.fill_buf().await?.is_empty() {
            log.line(&String::from_utf8_lossy(std::mem::take(&mut piece).trim_ascii_end()));
        } else {
            piece = log.start_of_line(&piece);
        }
    }
    Ok(String::from_utf8_lossy(&last).into_owned())
}
