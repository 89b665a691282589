//! Function names as debuggers print them.

const ANONYMOUS: &str = "(anonymous namespace)";

/// The function's name alone, without return type, parameters or what follows them. Nothing for `??`.
pub fn function(text: &str) -> Option<String> {
    let (mut start, mut end, mut depth, mut skip_to) = (0, text.len(), 0usize, 0);
    for (at, c) in text.char_indices() {
        if at < skip_to {
            continue;
        }
        let (before, rest) = text.split_at(at);
        let operator = ["operator", "operator<", "operator>", "operator-"].iter().any(|end| before.ends_with(end));
        match c {
            '(' if rest.starts_with(ANONYMOUS) => skip_to = at + ANONYMOUS.len(),
            '(' if operator && rest.starts_with("()") && before.ends_with('r') => skip_to = at + 2,
            '<' | '>' if operator => {}
            '<' | '{' => depth += 1,
            '>' | '}' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            ' ' if operator && !rest.starts_with(" (") => {}
            ' ' if rest.starts_with(" <") || rest.starts_with(" [") => {}
            ' ' if !rest.starts_with(" (") || rest[1..].starts_with(ANONYMOUS) => start = at + 1,
            '(' | ' ' => {
                end = at;
                break;
            }
            _ => {}
        }
    }
    Some(text[start..end].trim()).filter(|name| !name.is_empty() && !name.starts_with("??")).map(Into::into)
}

/// `solver.c:9`, or with a column `solver.c:9:3`.
pub fn file_and_line(text: &str) -> Option<(String, u32)> {
    let (file, line) = text.rsplit_once(':')?;
    let line = line.parse().ok()?;
    let with_column = file.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = with_column.unwrap_or((file, line));
    Some((file.into(), line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_found_among_types_and_arguments() {
        for (text, name) in [
            ("main (argc=1) at a.c:1", "main"),
            ("std::condition_variable::wait(std::unique_lock<std::mutex>&) ()", "std::condition_variable::wait"),
            ("void a::b<void (*)(), int>(int) ()", "a::b<void (*)(), int>"),
            ("void (anonymous namespace)::f (x=1)", "(anonymous namespace)::f"),
            ("a::operator() (this=0x1)", "a::operator()"),
            ("operator new(unsigned long) ()", "operator new"),
            ("a::operator<< (x=1)", "a::operator<<"),
        ] {
            assert_eq!(function(text).as_deref(), Some(name));
        }
        assert_eq!(function("?? ()"), None);
    }
}
