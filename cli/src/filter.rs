//! The flags that choose runs. They have no variables or defaults: `DECKHAND_MODEL` says what to run, and must not
//! quietly choose what is listed, cancelled or deleted.

use std::fs;

use anyhow::{bail, ensure};
use clap::{Args, builder::NonEmptyStringValueParser};
use deckhand_proto::{flags, v1};

use crate::{
    args::{self, ClientArgs},
    connection::Connection,
};

const PAGE_SIZE: u32 = 1000;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct FilterArgs {
    /// Only runs with this outcome.
    #[arg(long, value_parser = flags::choice(v1::RunOutcome::as_str_name))]
    pub outcome: Option<i32>,
    /// Only runs that have not stopped.
    #[arg(long)]
    active: bool,
    /// Only runs with this grade: passed, failed, not-scored or unchecked.
    #[arg(long, value_parser = flags::choice(v1::Grade::as_str_name))]
    grade: Option<i32>,
    /// Only runs with this label.
    #[arg(long, value_name = "NAME=VALUE", value_parser = args::label)]
    label: Vec<(String, String)>,
    /// Only runs of this batch: its id, its name or its file.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,
    /// Only runs of this model.
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Only runs that this token started.
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    owner: Option<String>,
    /// Only runs with these words in their task, keys or output.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
}

/// One run by its name, or several by a filter.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct RunsArgs {
    /// The run: its id, a prefix of that, or last.
    pub run: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

pub enum Targets {
    One(String),
    Many(Filter),
}

impl RunsArgs {
    pub async fn read(self, connection: &Connection) -> anyhow::Result<Targets> {
        let filter = self.filter.read(connection).await?;
        match (self.run, filter.is_empty()) {
            (Some(run_id), true) => Ok(Targets::One(run_id)),
            (None, false) => Ok(Targets::Many(filter)),
            (Some(_), false) => bail!("name a run or give a filter, but not both"),
            (None, true) => {
                bail!("name a RUN, such as last, or choose some with a filter such as --batch")
            }
        }
    }
}

/// The runs that the flags choose, in the service's terms.
#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    pub outcome: i32,
    pub rest: Option<v1::RunFilter>,
}

impl FilterArgs {
    pub async fn read(self, connection: &Connection) -> anyhow::Result<Filter> {
        let given_labels = self.label.len();
        let mut rest = v1::RunFilter {
            labels: self.label.into_iter().collect(),
            batch: String::new(),
            model: self.model.unwrap_or_default(),
            started_by: self.owner.unwrap_or_default(),
            search: self.search.unwrap_or_default(),
            active: self.active,
            grade: self.grade.unwrap_or_default(),
        };
        ensure!(
            rest.labels.len() == given_labels,
            "a run must have every --label, so each name can be given once"
        );
        if let Some(batch) = self.batch {
            rest.batch = batch_name(connection, batch).await?;
        }
        Ok(Filter {
            outcome: self.outcome.unwrap_or_default(),
            rest: (rest != v1::RunFilter::default()).then_some(rest),
        })
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub async fn page(
        &self,
        connection: &Connection,
        page_size: u32,
        page_token: String,
    ) -> anyhow::Result<v1::ListRunsResponse> {
        let request = v1::ListRunsRequest {
            run_outcome: self.outcome,
            filter: self.rest.clone(),
            page_size,
            page_token,
        };
        let page = connection.list(request).await?;
        ensure!(
            page.filtered || self.rest.is_none(),
            "the server is too old to filter runs by anything but --outcome; upgrade it"
        );
        Ok(page)
    }

    /// The ids of all the runs that pass the filter and are `wanted`, newest first.
    pub async fn ids(
        &self,
        connection: &Connection,
        wanted: impl Fn(&v1::Run) -> bool,
    ) -> anyhow::Result<Vec<String>> {
        let mut ids = Vec::new();
        let mut token = String::new();
        loop {
            let page = self.page(connection, PAGE_SIZE, token).await?;
            ids.extend(page.runs.into_iter().filter(&wanted).map(|run| run.run_id));
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(ids);
            }
        }
    }
}

/// A batch with no `--name` is named by its file's whole path, which any path to that file stands for.
pub async fn batch_name(connection: &Connection, given: String) -> anyhow::Result<String> {
    let Some(path) = fs::canonicalize(&given).ok().filter(|path| path.is_file()) else {
        return Ok(given);
    };
    let named = Filter {
        rest: Some(v1::RunFilter {
            batch: given.clone(),
            ..Default::default()
        }),
        ..Filter::default()
    };
    let is_a_name = !named
        .page(connection, 1, String::new())
        .await?
        .runs
        .is_empty();
    Ok(if is_a_name {
        given
    } else {
        path.display().to_string()
    })
}
