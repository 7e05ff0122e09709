//! The `sql` runner's definition: statements whose `:name`s have become bound parameters.

use serde_json::Value;

use crate::substitution::Substitution;
use crate::{Kind, document::pointer, problem::flaw, sql};

#[derive(Debug)]
pub struct SqlRunner {
    /// Run in one transaction. The last one gives the result.
    pub statements: Vec<Statement>,
}

#[derive(Debug)]
pub struct Statement {
    /// With `$1`, `$2` and so on, which both engines take.
    pub sql: String,
    pub parameters: Vec<Source>,
}

#[derive(Debug)]
pub enum Source {
    Field(String, Kind),
    UserEmail,
    OrgId,
}

impl SqlRunner {
    /// For SQL that a script has written, whose `:name`s are the fields of `values`.
    pub fn of_script(text: &str, values: &Value) -> dispatchd_domain::Result<Self> {
        let source = |name: String| match (name.as_str(), values.get(&name)) {
            ("user_email", _) => Ok(Source::UserEmail),
            ("org_id", _) => Ok(Source::OrgId),
            (_, Some(value)) => Ok(Source::Field(name, Kind::of_value(value))),
            (_, None) => {
                Err(flaw(format!(":{name} has no value"), "Give it in the second argument."))
            }
        };
        let bind = |statement: sql::Statement| {
            statement.refuse_transaction_control()?;
            if let Some(placeholder) = statement.foreign_placeholder {
                return Err(flaw(
                    format!("the placeholder `{placeholder}` gets no value"),
                    "Write :name for each value.",
                ));
            }
            Ok(Statement {
                sql: statement.sql,
                parameters: statement.names.into_iter().map(source).collect::<Result<_, _>>()?,
            })
        };
        Ok(Self { statements: sql::split(text)?.into_iter().map(bind).collect::<Result<_, _>>()? })
    }

    pub(super) fn resolve(text: &str, substitution: &mut Substitution<'_>) -> Option<Self> {
        let split = substitution.document.check("/sql", sql::split(text))?;
        vet(&split, substitution);
        let mut source = |name: String| match name.as_str() {
            // These win over input fields, so that a caller cannot claim to be someone else.
            "user_email" => Source::UserEmail,
            "org_id" => Source::OrgId,
            _ => {
                substitution.document.check("/sql", substitution.field(&name));
                let kind = substitution
                    .input
                    .map_or(Kind::Text, |input| Kind::of_field(input.json(), &name));
                Source::Field(name, kind)
            }
        };
        let bind = |sql::Statement { sql, names, .. }| Statement {
            sql,
            parameters: names.into_iter().map(&mut source).collect(),
        };
        Some(Self { statements: split.into_iter().map(bind).collect() })
    }
}

/// Finds what the engine would take without complaint, and get wrong.
fn vet(statements: &[sql::Statement], substitution: &mut Substitution<'_>) {
    const BIND: &str =
        "Write :field for each value, outside any quotes. It is bound, never pasted.";
    let document = &mut substitution.document;
    if statements.is_empty() {
        let remedy = "Write one, such as SELECT * FROM orders WHERE id = :order.";
        document.error("/sql", flaw("`sql` holds no statement", remedy));
    }
    for statement in statements {
        document.check("/sql", statement.refuse_transaction_control());
        let pasted = statement.sql.contains("${input.").then_some("${…}");
        if let Some(placeholder) = statement.foreign_placeholder.as_deref().or(pasted) {
            document.error(
                "/sql",
                flaw(format!("the placeholder `{placeholder}` gets no value"), BIND),
            );
        }
    }
    if !document.has_errors && document.value["result"].is_null() {
        let is_used =
            |field: &String| statements.iter().any(|statement| statement.names.contains(field));
        for (field, _) in substitution
            .input
            .iter()
            .flat_map(|input| input.fields())
            .filter(|(field, _)| !is_used(field))
        {
            document
                .warn(&pointer("/input", field), flaw(format!("`sql` never uses :{field}"), BIND));
        }
    }
}
