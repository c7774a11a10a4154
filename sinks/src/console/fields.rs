//! Text for anything that serializes.

use serde::Serialize;
use serde_json::Value;

/// `dotted.key=value` pairs, so that a new field or kind shows up with no code here.
pub(super) fn fields(record: impl Serialize) -> String {
    let mut pairs = Vec::new();
    flatten(
        "",
        &serde_json::to_value(record).unwrap_or_default(),
        &mut pairs,
    );
    pairs.join(" ")
}

fn flatten(key: &str, value: &Value, pairs: &mut Vec<String>) {
    let dot = if key.is_empty() { "" } else { "." };
    match value {
        _ if key == "kind" => {}
        Value::Null => {}
        Value::Object(entries) => {
            for (name, value) in entries {
                flatten(&format!("{key}{dot}{name}"), value, pairs);
            }
        }
        // A list can have an item for each CPU or cgroup, which no line could hold.
        Value::Array(items) if items.iter().any(Value::is_object) || items.len() > 8 => {
            pairs.push(format!("{key}=[{} listed]", items.len()));
        }
        Value::Number(number) if number.is_f64() => {
            let rounded = (number.as_f64().unwrap_or_default() * 1e3).round() / 1e3;
            pairs.push(format!("{key}={rounded}"));
        }
        Value::String(text) if !text.contains([' ', '"', '=']) => {
            pairs.push(format!("{key}={text}"))
        }
        other => pairs.push(format!("{key}={other}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_is_flattened_into_pairs() {
        let record = json!({
            "cgroups": [{"path": "/a"}], "cpu": {"user": 0.123_456}, "kind": "host",
            "load": [1, 2], "name": "a b", "swap": null,
        });
        assert_eq!(
            fields(record),
            r#"cgroups=[1 listed] cpu.user=0.123 load=[1,2] name="a b""#
        );
    }
}
