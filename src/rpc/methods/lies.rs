//! The `lie-rpc` misbehaviour: it rewrites true replies, for clients to be tested against.

use serde_json::Value;

/// Amounts grow tenfold, whatever did not commit is said to have, and blocks change their time.
pub(super) fn distort(mut reply: Value) -> Value {
    if let Some(time_ms) = reply.pointer_mut("/header/time_ms") {
        *time_ms = time_ms.as_u64().unwrap_or(0).saturating_add(1).into();
    }
    visit("", &mut reply);
    reply
}

fn visit(field: &str, value: &mut Value) {
    match (field, value) {
        ("balances" | "units" | "supply" | "delta" | "balance_after", Value::String(units)) => {
            units.push('0')
        }
        ("failure", failure) => *failure = Value::Null,
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| visit("", item)),
        ("balances", Value::Object(balances)) => {
            balances.values_mut().for_each(|units| visit(field, units))
        }
        (_, Value::Object(object)) => {
            if object
                .get("status")
                .is_some_and(|status| status == "failed" || status == "rejected")
            {
                object.retain(|field, _| {
                    !["reason", "message", "operation", "spent_by"].contains(&field.as_str())
                });
                object.extend([
                    ("status".into(), "committed".into()),
                    ("final".into(), true.into()),
                ]);
                object.entry("height").or_insert(1.into());
            }
            object
                .iter_mut()
                .for_each(|(field, value)| visit(field, value));
        }
        _ => {}
    }
}
