//! GitLab runs a line such as `/merge` or `/approve` in a description or a comment as a command of
//! whoever posts it.

/// `text` with a backslash before each line that GitLab could take for a quick action. Markdown
/// shows such a line as it was. A code block gets them too, since to tell where one ends would take
/// GitLab's own parser.
pub fn without_quick_actions(text: &str) -> String {
    // GitLab deletes carriage returns before it looks, which could join a command together.
    let text = text.replace('\r', "");
    let mut escaped = String::new();
    for line in text.split_inclusive('\n') {
        let words = line.trim_start();
        escaped += &line[..line.len() - words.len()];
        if is_command(words) {
            escaped.push('\\');
        }
        escaped += words;
    }
    escaped
}

/// Whether `line` starts with a slash and one word. A path such as `/usr/bin` is no command.
fn is_command(line: &str) -> bool {
    let Some(rest) = line.strip_prefix('/') else {
        return false;
    };
    let name = rest.split(char::is_whitespace).next().unwrap_or_default();
    !name.is_empty() && !name.contains(['/', '*'])
}

#[cfg(test)]
mod tests {
    use super::without_quick_actions;

    #[test]
    fn every_line_that_could_be_a_command_is_escaped() {
        for (text, escaped) in [
            ("/merge", "\\/merge"),
            ("a\r\n/Approve now\nb", "a\n\\/Approve now\nb"),
            ("\r/clo\rse", "\\/close"),
            ("  /label ~x", "  \\/label ~x"),
            ("```\n/close\n", "```\n\\/close\n"),
        ] {
            assert_eq!(without_quick_actions(text), escaped);
            assert_eq!(without_quick_actions(escaped), escaped);
        }
    }

    #[test]
    fn paths_and_comments_stay_as_they_are() {
        let text = "/usr/bin/env\n// a comment\n/* another */\nuse /merge\n/\n";
        assert_eq!(without_quick_actions(text), text);
    }
}
