//! Writes the man pages and shell completions below the `share` directory that is its argument.

use anyhow::Context;
use clap_complete::Shell;
use std::fs;
use std::path::PathBuf;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/whyhung"),
    (Shell::Zsh, "zsh/site-functions/_whyhung"),
    (Shell::Fish, "fish/vendor_completions.d/whyhung.fish"),
];

/// Completions would offer the hidden commands too.
fn public_commands() -> clap::Command {
    let all = whyhung::definition();
    clap::Command::new("whyhung")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
        .subcommand_required(true)
}

fn main() -> anyhow::Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manuals SHARE_DIRECTORY")?);
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(public_commands(), pages)?;
    for (shell, name) in COMPLETIONS {
        let (path, mut script) = (share.join(name), Vec::new());
        clap_complete::generate(shell, &mut public_commands(), "whyhung", &mut script);
        fs::create_dir_all(path.parent().unwrap_or(&share))?;
        fs::write(path, script)?;
    }
    Ok(())
}
