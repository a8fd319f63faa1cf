//! `${NAME}` in string values.

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum VariableError {
    #[error("the environment variable {0} is not set")]
    Unset(String),
    #[error("`${{` must start a `${{NAME}}` of letters, digits and `_`; write `$${{` for the text")]
    Malformed,
}

/// Replaces each `${NAME}`. What a variable holds is not expanded again.
pub(crate) fn expand(mut text: &str, environment: Environment) -> Result<String, VariableError> {
    let mut expanded = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (name, rest) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or(VariableError::Malformed)?;
        expanded.push_str(&environment(name).ok_or_else(|| VariableError::Unset(name.into()))?);
        text = rest;
    }
    Ok(expanded + text)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
