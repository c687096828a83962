//! The pages under `docs/reference`: from the command's help, and from the types that the project file is read into.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use syn::{Attribute, Expr, Field, Fields, GenericArgument, Item, Lit, LitStr, Meta, PathArguments, Type};

use crate::Workspace;

const NOTICE: &str = "`cargo xtask reference` writes this page.";

/// With `only_checks`, it fails on a page that is out of date.
pub(crate) fn write(workspace: &Workspace, only_checks: bool) -> Result<()> {
    let commands = format!("# Every command\n\n{NOTICE}\n{}", help(&workspace.build("icebrew", false)?, &[])?);
    let keys = format!(
        "# Every key of the project file\n\n{NOTICE} The [manual](../project-file.md) has defaults and examples.\n{}",
        keys(&workspace.root)?
    );
    for (name, text) in [("commands.md", commands), ("project-file.md", keys)] {
        let page = workspace.root.join("docs/reference").join(name);
        if only_checks {
            ensure!(
                std::fs::read_to_string(&page)? == text,
                "docs/reference/{name} is out of date; run `cargo xtask reference`"
            );
        } else {
            std::fs::write(page, text)?;
        }
    }
    Ok(())
}

/// Of a command and all below it. The options that all share stand only at the top.
fn help(icebrew: &Path, words: &[&str]) -> Result<String> {
    let text = String::from_utf8(Command::new(icebrew).args(words).arg("-h").output()?.stdout)?;
    let is_shared = |line: &&str| {
        !words.is_empty()
            && ["-C ", "--json", "--cluster", "-h,"].iter().any(|flag| line.trim_start().starts_with(flag))
    };
    let own = text.lines().filter(|line| !is_shared(line)).map(str::trim_end).collect::<Vec<_>>().join("\n");
    let mut page = format!(
        "\n## {}\n\n```text\n{}\n```\n",
        [&["icebrew"], words].concat().join(" "),
        own.trim_end_matches("Options:").trim_end()
    );
    let listed =
        text.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    for name in listed.filter(|name| *name != "help") {
        page += &help(icebrew, &[words, &[name]].concat())?;
    }
    Ok(page)
}

fn keys(root: &Path) -> Result<String> {
    let is_read =
        |field: &&Field| ["skip", "skip_deserializing"].iter().all(|skip| serde(&field.attrs, skip).is_none());
    let mut types = BTreeMap::new();
    read_types(&root.join("crates"), &mut types)?;
    let (mut page, mut sections, mut shown) =
        (String::new(), VecDeque::from([(String::new(), "ProjectFile".to_owned())]), BTreeMap::new());
    let mut without_text = Vec::new();
    while let Some((path, name)) = sections.pop_front() {
        let Some(Item::Struct(section)) = types.get(&name) else { continue };
        page += &format!("\n## {}\n\n", if path.is_empty() { "The top level".to_owned() } else { format!("`{path}`") });
        if let Some(first) = shown.get(&name) {
            page += &format!("As `{first}`.\n");
            continue;
        }
        page += "| Key | Takes | Meaning |\n| --- | --- | --- |\n";
        for field in section.fields.iter().filter(is_read) {
            let key = serde(&field.attrs, "rename")
                .or(field.ident.as_ref().map(ToString::to_string))
                .context("a field has no name")?;
            let takes = match serde(&field.attrs, "deserialize_with") {
                Some(function) => read_by(&function)?.to_owned(),
                None => describe(&field.ty, format!("{path}.{key}").trim_start_matches('.'), &types, &mut sections),
            };
            ensure!(!takes.is_empty(), "say in xtask/src/reference.rs what `{name}.{key}` takes");
            let meaning = doc(&field.attrs).replace('|', "\\|");
            without_text.extend(meaning.is_empty().then(|| format!("{name}.{key}")));
            let alias = serde(&field.attrs, "alias").map(|alias| format!(" or `{alias}`")).unwrap_or_default();
            page += &format!("| `{key}`{alias} | {takes} | {meaning} |\n");
        }
        shown.insert(name, path);
    }
    ensure!(without_text.is_empty(), "these keys of the project file need a doc comment: {}", without_text.join(", "));
    Ok(page)
}

/// The structs with named fields, and the enums of plain words, that can be deserialised.
fn read_types(folder: &Path, types: &mut BTreeMap<String, Item>) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("tests") {
            read_types(&path, types)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for item in syn::parse_file(&std::fs::read_to_string(&path)?)?.items {
                let item = match item {
                    Item::Macro(call) if call.mac.path.is_ident("task_keys") => {
                        syn::parse_str(&format!("#[serde(deny_unknown_fields)] struct Task {{ {} }}", call.mac.tokens))?
                    }
                    other => other,
                };
                let name = match &item {
                    Item::Struct(it) if serde(&it.attrs, "deny_unknown_fields").is_some() => &it.ident,
                    Item::Enum(it)
                        if serde(&it.attrs, "rename_all").is_some()
                            && it.variants.iter().all(|word| matches!(word.fields, Fields::Unit)) =>
                    {
                        &it.ident
                    }
                    _ => continue,
                };
                types.insert(name.to_string(), item);
            }
        }
    }
    Ok(())
}

/// What a key at `path` takes. The sections within it are added to `sections`.
fn describe(
    of: &Type,
    path: &str,
    types: &BTreeMap<String, Item>,
    sections: &mut VecDeque<(String, String)>,
) -> String {
    let Some(last) = (if let Type::Path(named) = of { named.path.segments.last() } else { None }) else {
        return match of {
            Type::Array(pair) => format!("a pair, each {}", describe(&pair.elem, path, types, sections)),
            _ => String::new(),
        };
    };
    let inner = if let PathArguments::AngleBracketed(all) = &last.arguments { all.args.last() } else { None };
    let mut within = |path: &str| match inner {
        Some(GenericArgument::Type(inner)) => describe(inner, path, types, sections),
        _ => String::new(),
    };
    let name = last.ident.to_string();
    match (name.as_str(), types.get(&name)) {
        ("Option" | "Box" | "NonZero", _) => within(path),
        ("Vec", _) => format!("a list, each {}", within(&format!("{path}[]"))),
        ("Map", _) | ("IgnoredAny" | "Value", _) => "anything".to_owned(),
        ("IndexMap" | "BTreeMap", _) => format!("names, each with {}", within(&format!("{path}.NAME"))),
        (_, Some(Item::Enum(words))) => {
            let words = words
                .variants
                .iter()
                .map(|word| serde(&word.attrs, "rename").unwrap_or_else(|| snake_case(&word.ident.to_string(), '_')));
            format!("one of `{}`", words.collect::<Vec<_>>().join("`, `"))
        }
        (_, Some(_)) => {
            sections.push_back((path.to_owned(), name));
            "a section".to_owned()
        }
        ("String" | "Secret" | "PathBuf" | "Literal", _) => "text".to_owned(),
        ("bool", _) => "`true` or `false`".to_owned(),
        ("Span" | "Length" | "Every", _) => "a length of time".to_owned(),
        ("Names", _) => "a name, or a list of them".to_owned(),
        ("Slot", _) => "a day".to_owned(),
        ("Zone", _) => "a time zone".to_owned(),
        ("NaiveTime", _) => "a time of day".to_owned(),
        ("ValueType", _) => "a type".to_owned(),
        ("PythonFunction", _) => "a Python function".to_owned(),
        _ if name.starts_with(char::is_lowercase) || name.starts_with("NonZero") => "a number".to_owned(),
        _ => format!("a {}", snake_case(&name, ' ')),
    }
}

/// What a key takes that is read by a function of its own, as its type does not tell.
fn read_by(function: &str) -> Result<&'static str> {
    Ok(match function {
        "memory_limit" => "a size, such as `4GiB`",
        "text_or_list" => "text, or a list of texts",
        "crate::json::one_or_more_literals" => "paths, each with a value or a list of them",
        _ => bail!("say in xtask/src/reference.rs what a key takes that `{function}` reads"),
    })
}

fn snake_case(name: &str, separator: char) -> String {
    let letters = name.chars().enumerate().flat_map(|(at, letter)| {
        [(at > 0 && letter.is_uppercase()).then_some(separator), Some(letter.to_ascii_lowercase())]
    });
    letters.flatten().collect()
}

/// The text of an option of `#[serde]`, which is empty if it has none.
fn serde(attributes: &[Attribute], option: &str) -> Option<String> {
    let mut found = None;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("serde")) {
        let _ = attribute.parse_nested_meta(|meta| {
            let text = meta.value().and_then(|value| value.parse::<LitStr>()).map(|text| text.value());
            found = found.take().or(meta.path.is_ident(option).then(|| text.unwrap_or_default()));
            Ok(())
        });
    }
    found
}

fn doc(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair)
            if let Expr::Lit(text) = &pair.value
                && let Lit::Str(text) = &text.lit =>
        {
            Some(text.value())
        }
        _ => None,
    };
    attributes.iter().filter_map(line).collect::<String>().trim().to_owned()
}
