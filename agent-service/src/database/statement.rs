//! A query whose text is put together at run time. Only text of the program can be a part of it; values are bound.

use sqlx::AssertSqlSafe;

use super::{Query, without_nul};

#[derive(Default)]
pub struct Statement {
    sql: String,
    values: Vec<Value>,
}

enum Value {
    Number(i64),
    Text(String),
}

impl Statement {
    pub fn new(sql: &'static str) -> Self {
        let mut statement = Self::default();
        statement.sql(sql);
        statement
    }

    pub fn sql(&mut self, sql: &'static str) -> &mut Self {
        self.sql.push_str(sql);
        self
    }

    pub fn number(&mut self, number: i64) -> &mut Self {
        self.value(Value::Number(number))
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.value(Value::Text(without_nul(text)))
    }

    /// With commas between them.
    pub fn texts<'a>(&mut self, texts: impl IntoIterator<Item = &'a String>) -> &mut Self {
        for (index, text) in texts.into_iter().enumerate() {
            if index > 0 {
                self.sql(", ");
            }
            self.text(text);
        }
        self
    }

    /// It is not kept prepared, so that PostgreSQL plans it for these very values.
    pub fn query(&self) -> Query<'_> {
        let mut query = sqlx::query(AssertSqlSafe(self.sql.clone())).persistent(false);
        for value in &self.values {
            query = match value {
                Value::Number(number) => query.bind(*number),
                Value::Text(text) => query.bind(text),
            };
        }
        query
    }

    fn value(&mut self, value: Value) -> &mut Self {
        self.values.push(value);
        self.sql += &format!("${}", self.values.len());
        self
    }
}
