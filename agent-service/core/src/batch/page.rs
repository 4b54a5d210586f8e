//! A batch's report as one self-contained HTML page.

use super::Report;
use crate::export::Error;

pub fn write(report: &Report) -> Result<String, Error> {
    Ok(minijinja::Environment::new().render_named_str(
        "batch.html",
        "{{ batches | length }}",
        report,
    )?)
}
