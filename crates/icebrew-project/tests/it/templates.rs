//! HOCON's merging and substitutions, seen through the free-form `params` of a DAG.

use std::sync::Arc;

use icebrew_core::describe;
use icebrew_project::Project;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::Shop;

const DAG: &str = "dags.d { tasks.a.bash = \"true\", params = ${templates.p} }\n";

async fn params_of(shop: &Shop) -> Result<Value, String> {
    let project = Project::open(shop.0.path()).await.map_err(|error| describe(&error))?;
    Ok(Arc::new(project).pipeline().await.unwrap().dags["d"].params.clone().into())
}

/// In `text`, `@` stands for the key of the params.
async fn params(text: &str) -> Result<Value, String> {
    params_of(&Shop::with(&(DAG.to_owned() + &text.replace('@', "templates.p")))).await
}

#[tokio::test]
async fn substitutions_follow_the_specification() {
    for (text, expected) in [
        ("@.t.l = [a], @.u = ${@.t}, @.u.l += b", json!({ "t": { "l": ["a"] }, "u": { "l": ["a", "b"] } })),
        ("@.t.l = [a], @.u = ${@.t} { l += b }", json!({ "t": { "l": ["a"] }, "u": { "l": ["a", "b"] } })),
        ("@.t.a = 1, @.u = ${@.t} { b = ${@.u.a} }", json!({ "t": { "a": 1 }, "u": { "a": 1, "b": 1 } })),
        ("@.a = ${@.l}, @.l += 1, @.l = ${@.l} [2]", json!({ "a": [1, 2], "l": [1, 2] })),
        ("@.a = x, @.a = ${@.a} y${?NO_SUCH_VARIABLE}, @.a = ${?NO_SUCH_VARIABLE}", json!({ "a": "x y" })),
        ("@.a = ${NO_SUCH_VARIABLE}, @.a = 1", json!({ "a": 1 })),
        ("@.a { b = 1 }, @.a = null, @.a { c = 2 }", json!({ "a": { "c": 2 } })),
        ("@.a.b = 1, @.a = { b = 2, c = 3 } ${@.a}", json!({ "a": { "b": 1, "c": 3 } })),
        (
            "@.a { x = ${@.b.y}, z = 1 }, @.b { y = 2, w = ${@.a.z} }",
            json!({ "a": { "x": 2, "z": 1 }, "b": { "y": 2, "w": 1 } }),
        ),
        (
            "@.n = 007, @.l = [{ a.b = ${@.n}, a.c += 1 }, ${?NO_SUCH_VARIABLE}]",
            json!({ "n": "007", "l": [{ "a": { "b": "007", "c": [1] } }] }),
        ),
        ("@.a = ${CARGO_PKG_NAME}", json!({ "a": "icebrew-project" })),
    ] {
        assert_eq!(params(text).await.unwrap().to_string(), expected.to_string(), "{text}");
    }
}

#[tokio::test]
async fn mistakes_and_limits_name_their_line() {
    let chain =
        |link: fn(usize) -> String| "@.k0 = x, @.k1000 = x, ".to_owned() + &(1..1000).map(link).collect::<String>();
    for (text, expected) in [
        ("@.a = ${@.b}, @.b = ${@.a}".to_owned(), "its substitutions go in a circle"),
        ("@.a.b = ${@.a}".to_owned(), "its substitutions go in a circle"),
        ("@.a = x, @.a += y".to_owned(), "`+=` needs a list"),
        ("@.a = x, @.b = ${@.a} { c = 1 }".to_owned(), "it joins values of different kinds"),
        ("@.a = [1] x".to_owned(), "it joins values of different kinds"),
        ("include required(\"gone.conf\")".to_owned(), "there is no file `gone.conf`"),
        (format!("@{} = 1", ".a".repeat(100_000)), "it nests over 64 deep"),
        (chain(|n| format!("@.k{n} = ${{@.k{}}}, ", n + 1)), "its substitutions lead over"),
        (chain(|n| format!("@.k{n} = [${{@.k{}}}], ", n - 1)), "nests over 64 deep"),
        (chain(|n| format!("@.k{n} = ${{@.k{0}}}${{@.k{0}}}, ", n - 1)), "substitutions copy over 256"),
    ] {
        let error = params(&text).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert!(error.contains("definitions/more.conf:2: "), "{error}");
    }
}

#[tokio::test]
async fn a_chain_of_substitutions_resolves_up_to_its_limit() {
    let chain = |links: usize| {
        let chain: String = (0..links).map(|n| format!("templates.c.k{n} = ${{templates.c.k{}}}, ", n + 1)).collect();
        format!("@.a = ${{templates.c.k0}}, {chain}templates.c.k{links} = x")
    };
    // The DAG's params and `a` are the first two of 128.
    assert_eq!(params(&chain(126)).await.unwrap(), json!({ "a": "x" }));
    assert!(params(&chain(127)).await.unwrap_err().contains("lead over 128 deep"));
}

#[tokio::test]
async fn an_included_file_sets_keys_where_it_is_included() {
    let shop = Shop::with(&format!("{DAG}templates.p {{ a = 1, include \"parts/outer\", include \"gone\", d = 4 }}"));
    shop.write("parts/outer.conf", "b = ${a}\r\ninclude \"inner.json\"\r\ne = ${templates.event.source}");
    shop.write("parts/inner.json", r#"{ "c": 3, "d": 0 }"#);
    assert_eq!(params_of(&shop).await.unwrap(), json!({ "a": 1, "b": 1, "c": 3, "d": 4, "e": "web" }));
    shop.write("parts/inner.json", "include \"outer\"");
    assert!(params_of(&shop).await.unwrap_err().contains("includes go in a circle"));
}

fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(name, value)| merge(old.entry(name).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}

/// With dots, braces and quotes at random.
fn spelled(random: &mut StdRng, key: &[&str], assignment: &str) -> String {
    let (dotted, rest) = key.split_at(random.random_range(1..=key.len()));
    let names: Vec<_> =
        dotted.iter().map(|&name| if random.random() { name.to_owned() } else { format!("{name:?}") }).collect();
    let rest =
        if rest.is_empty() { assignment.to_owned() } else { format!("{{ {} }}", spelled(random, rest, assignment)) };
    format!("{} {rest}", names.join("."))
}

#[tokio::test]
async fn any_order_of_keys_and_templates_merges_as_a_model_does() {
    let templates = json!({ "one": { "x": 1, "list": [1] }, "two": { "y": 2, "x": 2 }, "three": { "z": 3 } });
    for seed in 0..200 {
        let (mut random, mut lines, mut model) = (StdRng::seed_from_u64(seed), Vec::new(), json!({}));
        for number in 10..random.random_range(12..20) {
            let mut pick = |names: &[&'static str]| *names.choose(&mut random).unwrap();
            let (outer, member, template) = (pick(&["a", "b"]), pick(&["x", "y", "z"]), pick(&["one", "two", "three"]));
            let (key, taken) = (["templates", "p", outer], templates[template].clone());
            let mut list = model[outer]["list"].as_array().cloned().unwrap_or_default();
            list.push(number.into());
            let (last, assignment, values) = match random.random_range(0..5) {
                0 => (Some(member), format!("= {number}"), vec![json!({ member: number })]),
                1 => (Some("list"), format!("+= {number}"), vec![json!({ "list": list })]),
                2 => (None, format!("= ${{templates.{template}}}"), vec![taken]),
                3 => (
                    None,
                    format!(": ${{templates.{template}}} {{ {member} = {number} }}"),
                    vec![taken, json!({ member: number })],
                ),
                _ => (
                    None,
                    format!("= {{ {member} = {number} }} ${{templates.{template}}}"),
                    vec![json!({ member: number }), taken],
                ),
            };
            lines.push(spelled(&mut random, &[&key[..], last.as_slice()].concat(), &assignment));
            values.into_iter().for_each(|value| merge(&mut model, json!({ outer: value })));
        }
        lines.insert(random.random_range(0..=lines.len()), format!("templates {templates}"));
        let text = lines.join("\n");
        // As text, since the order of keys is that of a table's columns.
        assert_eq!(params(&text).await.unwrap().to_string(), model.to_string(), "{text}");
    }
}
