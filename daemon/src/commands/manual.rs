//! `gpuwhy manual` and `gpuwhy completions`, both made from the definition of the command line.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const REST: &str = r".SH SIGNALS
.TP
.B SIGHUP
Reopens files, and reloads what has changed in the config. After a mistake, the old config keeps running.
.TP
.BR SIGTERM , \ SIGINT
Closes open incidents, flushes for at most 10 s, and exits 0.
.SH EXIT STATUS
0 on success, 1 for a failure at run time, and 2 for bad usage or config.
.SH FILES
.TP
.I /etc/gpuwhy/
The service's config: every file in it whose name ends in .toml.
.TP
.I /var/lib/gpuwhy/
The default data_dir.
.TP
.I /var/lib/gpuwhy/history.db
The service's store, which explain, export, query and mcp read.
.TP
.I /run/gpuwhy/top.sock
Where top finds the daemon.
";

/// One page for all the commands.
pub(crate) fn manual(command: Command) -> anyhow::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for one in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        writeln!(page, ".SS {}", one.get_name())?;
        let (man, mut part) = (Man::new(one.clone()), Vec::new());
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        for line in String::from_utf8(part)?.lines() {
            writeln!(
                page,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
    }
    page.extend(REST.bytes());
    Ok(io::stdout().write_all(&page)?)
}

pub(crate) fn completions(mut command: Command, shell: Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "gpuwhy", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
