//! Each misuse in `misuse/` is a compile error with a message of ours.
//!
//! A comment `//~ text` requires `text` in an error on the next line of code. An error on any other
//! line fails the test. The compiler's own wording, which changes between releases, is not checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{build_cargo_command, capture_stdout};

fn parse_json_lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line))
}

fn iterate(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The arguments with which rustc finds the compiled library and its dependencies.
fn build_library_arguments() -> BTreeSet<String> {
    let cargo = build_cargo_command(&["build", "--example=backfill", "--message-format=json"]);
    let mut arguments = BTreeSet::new();
    for artifact in parse_json_lines(&capture_stdout(cargo)) {
        for file in iterate(&artifact["filenames"]).filter_map(Value::as_str) {
            let directory = Path::new(file).parent().unwrap();
            arguments.insert(format!("-Ldependency={}", directory.display()));
            if artifact["target"]["name"] == "cuestream" {
                arguments.insert(format!("--extern=cuestream={file}"));
            }
        }
    }
    arguments
}

/// The messages, notes and labels of the errors in `file`, by line number.
fn collect_errors(file: &Path, library_arguments: &BTreeSet<String>) -> BTreeMap<u64, String> {
    let output = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--emit=metadata", "--error-format=json"])
        .args(["--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .args(library_arguments)
        .arg(file)
        .output()
        .unwrap();
    let mut errors = BTreeMap::<_, String>::new();
    let diagnostics = parse_json_lines(str::from_utf8(&output.stderr).unwrap());
    for error in diagnostics.filter(|diagnostic| diagnostic["level"] == "error") {
        // The closing count of errors has no span.
        let Some(span) = iterate(&error["spans"]).find(|span| span["is_primary"] == true) else {
            continue;
        };
        let notes = iterate(&error["children"]).map(|note| &note["message"]);
        let texts = [&error["message"], &span["label"]].into_iter().chain(notes);
        let line_errors = errors.entry(span["line_start"].as_u64().unwrap()).or_default();
        line_errors.extend(texts.filter_map(Value::as_str).flat_map(|text| [text, "\n"]));
    }
    errors
}

/// The texts of the `//~` comments, by the number of the line that they precede.
fn parse_expectations(source: &str) -> BTreeMap<u64, Vec<&str>> {
    let (mut expectations, mut texts) = (BTreeMap::new(), Vec::new());
    for (line_number, line) in (1..).zip(source.lines()) {
        match line.trim_start().strip_prefix("//~ ") {
            Some(text) => texts.push(text),
            None if texts.is_empty() => {}
            None => drop(expectations.insert(line_number, std::mem::take(&mut texts))),
        }
    }
    expectations
}

#[test]
fn each_misuse_is_a_compile_error_that_says_what_to_write() {
    let library_arguments = build_library_arguments();
    let files: Vec<_> = std::fs::read_dir("tests/interface/misuse").unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let file = file.unwrap().path();
        let source = std::fs::read_to_string(&file).unwrap();
        let expected = parse_expectations(&source);
        let errors = collect_errors(&file, &library_arguments);
        assert!(!expected.is_empty() && errors.keys().eq(expected.keys()), "{file:?}: {errors:#?}");
        for (line_number, texts) in expected {
            let actual = &errors[&line_number];
            for text in texts {
                assert!(actual.contains(text), "{file:?}:{line_number}: no {text:?} in:\n{actual}");
            }
        }
    }
}
