//! Commands on another machine, through OpenSSH's client.

use std::process::Stdio;

use reqwest::Url;
use tokio::process::Command;

use crate::{Connection, HookError, Result};

/// sshd leaves a command running when its client is gone. So this ends it once its input closes.
const WATCHED: &str = r#"exec 3<&0
(trap '' TERM; read -r _ <&3; kill -s TERM 0; sleep 3; kill -s KILL 0) >/dev/null 2>&1 &
"${SHELL:-sh}" -c "$1" </dev/null 3<&-
code=$?; kill -s KILL $!; exit $code"#;

/// `text` as one word of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Connection {
    /// Runs `script` in the remote user's shell, for as long as the command's piped input stays open.
    /// A host whose key is unknown or has changed is refused.
    pub fn ssh_command(&self, script: &str) -> Result<Command> {
        let url = Url::parse(self.url.expose()).ok();
        let url = url.filter(|url| url.scheme() == "ssh" && url.has_host() && url.password().is_none());
        let url =
            url.ok_or_else(|| HookError::Invalid("`url` is not like ssh://USER@HOST:PORT, with no password".into()))?;
        let mut options = ["BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=10", "ServerAliveInterval=15"]
            .map(String::from)
            .to_vec();
        // Unquoted, a path with a space is two, and `%` starts a token.
        let file =
            |key: &str, path: &std::path::Path| format!("{key}=\"{}\"", path.to_string_lossy().replace('%', "%%"));
        if let Some(path) = &self.known_hosts {
            options.extend([
                file("UserKnownHostsFile", path),
                "GlobalKnownHostsFile=none".into(),
                "UpdateHostKeys=no".into(),
            ]);
        }
        if let Some(path) = &self.key_file {
            options.extend([file("IdentityFile", path), "IdentitiesOnly=yes".into()]);
        }
        let mut command = Command::new("ssh");
        command.args(options.iter().flat_map(|option| ["-o", option])).args([
            "-T",
            "--",
            url.as_str().trim_end_matches('/'),
        ]);
        command.arg(format!("exec sh -c {} sh {}", shell_word(WATCHED), shell_word(script)));
        command.stdin(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    pub(crate) async fn probe_ssh(&self) -> Result<String> {
        let failed = |cause| HookError::Unreachable("the `ssh` program".to_owned(), cause);
        let mut child =
            self.ssh_command("true")?.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(failed)?;
        let _input = child.stdin.take();
        let output = child.wait_with_output().await.map_err(failed)?;
        let problem = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        match output.status.success() {
            true => Ok("the host's key is known, and it runs commands".to_owned()),
            false => Err(HookError::Undelivered { problem, retry_after: None }),
        }
    }
}
