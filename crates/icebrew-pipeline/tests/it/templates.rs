use std::sync::Arc;

use icebrew_pipeline::{Interval, Quoting, Variables};
use rand::prelude::*;
use serde_json::json;

use super::*;

fn render(quoting: Quoting, template: &str, value: Value) -> Result<String, String> {
    let variables = Variables {
        dag: "d".into(),
        task: "t".into(),
        try_number: 1,
        interval: Interval { start: at("2026-02-28T23:00:00Z"), end: at("2026-03-01T23:00:00Z") },
        zone: "Europe/Berlin".parse().unwrap(),
        params: [("v".to_owned(), value)].into_iter().collect(),
        pull: Arc::new(|_| Ok(Value::Null)),
    };
    variables.render(quoting, &template.replace('§', "{{ params.v }}"))
}

#[test]
fn dates_are_those_of_the_dags_zone() {
    let template = "{{ ds }} {{ ds_nodash }} {{ ts }} {{ data_interval_end }} {{ data_interval_end | ds }} \
                    {{ macros.ds_add(ds, -1) }} {{ macros.ds_format(ds, '%Y-%m-%d', '%Y/%j') }} {{ dag.dag_id }}";
    assert_eq!(
        render(Quoting::None, template, json!(0)).unwrap(),
        "2026-03-01 20260301 2026-03-01T00:00:00+01:00 2026-03-02 00:00:00+01:00 2026-03-02 2026-02-28 2026/060 d"
    );
    assert!(render(Quoting::None, "{{ logical_date.strftime('%Q') }}", json!(0)).unwrap_err().contains("unknown `%`"));
}

#[test]
fn a_value_reaches_a_shell_command_as_it_is_within_any_quotes() {
    let mut random = StdRng::seed_from_u64(8);
    let pieces = ["'", "\"", " ", "$HOME", "$(echo x)", "`", "\\", ";", "*", "\n", "é", "#", "a", "-", "{", "~", "!"];
    let script = "# it's a comment\nprintf '<%s>' § \"§\" '§' \"$(printf '%s.' § '§')\" \"it's §\" \\'§ $((1+(2))) §";
    for _ in 0..60 {
        let value: String = (0..random.random_range(0..6)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let command = render(Quoting::Shell, script, value.as_str().into()).unwrap();
        let output = std::process::Command::new("bash").args(["-c", &command]).output().unwrap();
        let expected = "<§><§><§><§.§.><it's §><'§><3><§>".replace('§', &value);
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected, "{command}");
    }
    for script in ["echo $(( § ))", "cat <<E\n§\nE", "echo $'§'", "echo \\§"] {
        assert!(
            render(Quoting::Shell, script, "a b".into()).unwrap_err().contains("cannot be kept as text"),
            "{script}"
        );
        assert_eq!(render(Quoting::Shell, script, 7.into()).unwrap(), script.replace('§', "7"));
    }
    assert_eq!(render(Quoting::Shell, "ls {{ params.v | safe }}", "-l *".into()).unwrap(), "ls -l *");
    assert!(render(Quoting::Shell, "rm -r /tmp/§", Value::Null).unwrap_err().contains("none"));
}

#[test]
fn a_value_stays_a_value_in_sql_addresses_and_patterns() {
    for (quoting, template, value, expected) in [
        (Quoting::Sql, "§ '§' E'§' \"§\"", json!("a'\\\""), r#"'a''\"' 'a''\"' E'a''\\"' "a'\""""#),
        (Quoting::Redshift, "§ '§'", json!("\\'"), r"'\\''' '\\'''"),
        (
            Quoting::Sql,
            "-- it's\n/* ' /* */ */ $a$'$a$ 'x''' §",
            json!("v"),
            "-- it's\n/* ' /* */ */ $a$'$a$ 'x''' 'v'",
        ),
        (Quoting::Sql, "IN (§)", json!([1, "a", null]), "IN (1, 'a', NULL)"),
        (Quoting::Sql, "1 -§", json!(-2), "1 -(-2)"),
        (Quoting::Sql, "t_{{ ds_nodash }} DATE {{ ds }}", json!(0), "t_20260301 DATE '2026-03-01'"),
        (Quoting::Sql, "{% set x %}a§{% endset %}{{ x }}", json!("'"), "'a'''"),
        (Quoting::Url, "a/§?b=§", json!("x/y&z"), "a/x%2Fy%26z?b=x%2Fy%26z"),
        (Quoting::Glob, "§/*", json!("a*"), "a[*]/*"),
    ] {
        assert_eq!(render(quoting, template, value).unwrap(), expected);
    }
    for template in ["t_§", "DO $$ § $$", "-- §", "E'\\§'"] {
        assert!(render(Quoting::Sql, template, "a b".into()).is_err(), "{template}");
    }
}
