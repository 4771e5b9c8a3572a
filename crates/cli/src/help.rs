//! The first page of `--help`: commands in groups, by what the user is doing.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &[&str]); 7] = [
    (
        "Get started",
        &["login", "catalog", "bind", "status", "check"],
    ),
    (
        "Manage what is bound",
        &[
            "suspend", "resume", "upgrade", "unbind", "recover", "prune", "mcp",
        ],
    ),
    (
        "Reach what you have ordered",
        &["port-forward", "logs", "call", "dev", "exec"],
    ),
    (
        "Manage the konnector",
        &["connect", "rbac", "cluster-key", "uninstall"],
    ),
    (
        "Your account",
        &["whoami", "clusters", "instances", "grants", "logout"],
    ),
    (
        "Offer a service",
        &["admin", "template", "package", "contract", "diff"],
    ),
    ("Other commands", &["crds", "completion", "version"]),
];

/// `tree` with its flat list of commands replaced.
pub fn grouped(tree: Command) -> Command {
    let styles = tree.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(page, "\n{heading}{title}:{heading:#}");
        for command in names.iter().filter_map(|name| tree.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            let _ = writeln!(page, "  {literal}{name:<12}{literal:#}  {about}");
        }
    }
    let _ = write!(
        page,
        "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    tree.help_template(page)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_page_lists_every_command_once() {
        let mut tree = crate::command::tree();
        let page = tree.render_help().to_string();
        for name in tree.get_subcommands().map(clap::Command::get_name) {
            let rows = page.matches(&format!("\n  {name:<14}")).count();
            assert_eq!(rows, usize::from(name != "help"), "{name} in:\n{page}");
        }
    }
}
