//! The files of a repository that its GitLab pipeline is made of.

use serde_json::Value;

use crate::workflows::yaml_options;

/// Where a pipeline starts.
pub const PIPELINE_FILE: &str = ".gitlab-ci.yml";
/// What is taken to be included where that cannot be told.
const ANY_YAML: [&str; 2] = ["*.yml", "*.yaml"];

/// A pattern for each file of the same repository that `text` includes, in a pipeline or in a child
/// pipeline that it triggers. One that starts with `/` is a path from the top, where `*` stands for
/// a part of a name, and covers all below it. Any other is a name at any depth.
///
/// It errs on the side of more: a folder stands for what `**` or a variable may name in it, and
/// every YAML file for what a text that cannot be read (`None`) includes.
pub fn local_includes(text: Option<&str>) -> Vec<String> {
    // A file with a `spec:` header has two documents.
    let documents = text.and_then(|text| {
        serde_saphyr::from_multiple_with_options::<Value>(text, yaml_options()).ok()
    });
    let Some(documents) = documents else {
        return ANY_YAML.map(str::to_owned).into();
    };
    let mut paths = Vec::new();
    for document in &documents {
        find_includes(document, &mut paths);
    }
    paths.into_iter().flat_map(patterns_for).collect()
}

/// Looks under every key `include`, since anchors and `extends` can bring one to where it counts.
fn find_includes<'a>(value: &'a Value, paths: &mut Vec<&'a str>) {
    let Some(fields) = value.as_object() else {
        return;
    };
    for (key, field) in fields {
        if key == "include" {
            add_local(field, paths);
        } else {
            find_includes(field, paths);
        }
    }
}

fn add_local<'a>(include: &'a Value, paths: &mut Vec<&'a str>) {
    match include {
        Value::String(path) if !path.contains("://") => paths.push(path),
        Value::Array(items) => items.iter().for_each(|item| add_local(item, paths)),
        Value::Object(fields) => paths.extend(fields.get("local").and_then(Value::as_str)),
        _ => {}
    }
}

fn patterns_for(path: &str) -> Vec<String> {
    let mut pattern = String::new();
    for name in path.split('/').map(str::trim) {
        if matches!(name, "" | ".") {
            continue;
        }
        if name == ".." {
            pattern.clear();
            break;
        }
        if name.contains("**") || name.contains(['$', '%']) {
            break;
        }
        pattern += &format!("/{name}");
    }
    if pattern.is_empty() {
        return ANY_YAML.map(str::to_owned).into();
    }
    vec![pattern]
}

#[cfg(test)]
mod tests {
    use super::local_includes;

    #[test]
    fn each_way_to_include_a_local_file_is_found() {
        for (text, patterns) in [
            ("include: ci/a.yml", &["/ci/a.yml"][..]),
            ("include: {local: ./a.yml}", &["/a.yml"]),
            (
                "include: [/a.yml, {local: 'ci/*.yml'}]",
                &["/a.yml", "/ci/*.yml"],
            ),
            ("job: {trigger: {include: child.yml}}", &["/child.yml"]),
            ("spec: {}\n---\ninclude: a.yml", &["/a.yml"]),
            (
                "include: a.yml\njob: {script: !reference [.a, script]}",
                &["/a.yml"],
            ),
        ] {
            assert_eq!(local_includes(Some(text)), patterns, "{text}");
        }
    }

    #[test]
    fn what_comes_from_elsewhere_is_no_local_file() {
        let text =
            "include: ['https://h.test/a.yml', {template: A.yml}, {project: a/b, file: c.yml}]";
        assert_eq!(local_includes(Some(text)), [""; 0]);
    }

    #[test]
    fn what_cannot_be_told_counts_as_included() {
        assert_eq!(local_includes(Some("include: ci/**.yml")), ["/ci"]);
        assert_eq!(local_includes(Some("include: ci/$TEAM/a.yml")), ["/ci"]);
        for text in [None, Some("include: $FILE"), Some("include: [")] {
            assert_eq!(local_includes(text), ["*.yml", "*.yaml"]);
        }
    }
}
