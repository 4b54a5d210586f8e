//! A Kubernetes pod for each run, made from the operator's template.

use std::{collections::BTreeMap, error::Error, net::SocketAddr, time::Duration};

use anyhow::Context;
use deckhand_proto::flags;
use k8s_openapi::{
    api::core::v1::{Container, EnvVar, Pod},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use tokio::time::{sleep, timeout};
use wildmatch::WildMatch;

use crate::{
    journal::{self, Claim, Journal, random_name},
    refusal::Refusal,
};
use deckhand_core::{settings::TerminalSettings, terminal::Place, terminal::Pod as RunPod};

const RUN_LABEL: &str = "deckhand/run-id";
const CONTAINER: &str = "terminal";
const POLL: Duration = Duration::from_millis(400);

/// The only reasons for which a container waits that mean that all is well.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "A pod for each run")]
pub struct PodArgs {
    /// A Pod in JSON, whose container `terminal` runs an executor at its first port.
    #[arg(long, env = "DECKHAND_POD_TEMPLATE", value_name = "FILE", value_parser = flags::text_file, requires = "pod_images")]
    pod_template: Option<String>,
    /// The images that runs may ask for, with * for any text.
    #[arg(
        long,
        env = "DECKHAND_POD_IMAGES",
        value_name = "GLOBS",
        value_delimiter = ',',
        requires = "pod_template"
    )]
    pod_images: Vec<String>,
    /// How long a pod may take to start.
    #[arg(long, env = "DECKHAND_POD_START_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = flags::duration)]
    pod_start_timeout: Duration,
}

pub struct Pods {
    api: Api<Pod>,
    template: Pod,
    port: u16,
    args: PodArgs,
}

fn terminal(pod: &mut Pod) -> Option<&mut Container> {
    pod.spec
        .as_mut()?
        .containers
        .iter_mut()
        .find(|container| container.name == CONTAINER)
}

/// Each drive of a run has a name of its own, so a new pod never meets one that is still being deleted.
fn name(run_id: &str, epoch: u64) -> String {
    format!("deckhand-{run_id}-{epoch}")
}

fn words(error: &kube::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => format!(
            "cannot reach Kubernetes: {}",
            causes.last().unwrap_or(error)
        ),
    }
}

impl Pods {
    pub async fn connect(args: PodArgs) -> anyhow::Result<Option<Self>> {
        let Some(template) = &args.pod_template else {
            return Ok(None);
        };
        let mut template: Pod =
            serde_json::from_str(template).context("the pod template is not a Pod in JSON")?;
        let port = terminal(&mut template).and_then(|container| {
            u16::try_from(container.ports.as_ref()?.first()?.container_port).ok()
        });
        let port =
            port.context("the pod template needs a container named `terminal`, with a port")?;
        let client = kube::Client::try_default()
            .await
            .context("cannot find the Kubernetes cluster")?;
        let namespace = template
            .namespace()
            .unwrap_or_else(|| client.default_namespace().to_owned());
        Ok(Some(Self {
            api: Api::namespaced(client, &namespace),
            template,
            port,
            args,
        }))
    }

    pub fn check(&self, image: &str) -> Result<(), Refusal> {
        let allowed = &self.args.pod_images;
        let refusal = || {
            Refusal::NotAllowed(format!(
                "the image {image:?} is not among those allowed: {}",
                allowed.join(", ")
            ))
        };
        allowed
            .iter()
            .any(|glob| WildMatch::new(glob).matches(image))
            .then_some(())
            .ok_or_else(refusal)
    }

    /// Returns once the pod is ready. If it cannot start it is deleted, and the error is Kubernetes' own.
    pub async fn start(&self, hold: &Claim, settings: &TerminalSettings) -> Result<Place, String> {
        let own = RunPod {
            name: name(&hold.run_id, hold.epoch),
            token: random_name(),
        };
        let mut obstacle = "Kubernetes gave no reason".to_owned();
        let (pod, limit) = (
            self.pod(&hold.run_id, &own, settings),
            self.args.pod_start_timeout,
        );
        let started = timeout(limit, self.run(&pod, &mut obstacle)).await;
        match started.unwrap_or_else(|_| {
            Err(format!(
                "{obstacle}, after {}",
                humantime::format_duration(limit)
            ))
        }) {
            Ok(address) => Ok(Place {
                address: address.to_string(),
                host: None,
                pod: Some(own),
            }),
            Err(cause) => {
                self.delete(&own.name).await;
                Err(format!("the pod did not start: {cause}"))
            }
        }
    }

    fn pod(&self, run_id: &str, own: &RunPod, settings: &TerminalSettings) -> Pod {
        let mut pod = self.template.clone();
        pod.metadata.name = Some(own.name.clone());
        pod.labels_mut()
            .insert(RUN_LABEL.to_owned(), run_id.to_owned());
        if let Some(container) = terminal(&mut pod) {
            container.image.clone_from(&settings.image);
            let token = EnvVar {
                name: "DECKHAND_TOKEN".to_owned(),
                value: Some(own.token.clone()),
                value_from: None,
            };
            container.env.get_or_insert_default().push(token);
            let asked = [("cpu", &settings.cpu), ("memory", &settings.memory)];
            let asked: BTreeMap<_, _> = asked
                .into_iter()
                .filter_map(|(name, amount)| Some((name.to_owned(), Quantity(amount.clone()?))))
                .collect();
            let resources = container.resources.get_or_insert_default();
            resources
                .requests
                .get_or_insert_default()
                .extend(asked.clone());
            resources.limits.get_or_insert_default().extend(asked);
        }
        pod
    }

    /// `obstacle` is kept up to date with what the pod is waiting for.
    async fn run(&self, pod: &Pod, obstacle: &mut String) -> Result<SocketAddr, String> {
        while let Err(error) = self.api.create(&PostParams::default(), pod).await {
            match &error {
                kube::Error::Api(status) if status.reason == "AlreadyExists" => break,
                kube::Error::Api(status)
                    if matches!(status.code, 400..=404 | 422)
                        && !status.message.contains("exceeded quota") =>
                {
                    return Err(words(&error));
                }
                _ => *obstacle = words(&error),
            }
            sleep(POLL * 5).await;
        }
        loop {
            sleep(POLL).await;
            let status = match self.api.get_opt(&pod.name_any()).await {
                Ok(found) => found.ok_or("it was deleted")?.status.unwrap_or_default(),
                Err(error) => {
                    *obstacle = words(&error);
                    continue;
                }
            };
            let both = |reason: &Option<String>, message: &Option<String>| {
                [reason, message]
                    .into_iter()
                    .flatten()
                    .map(|text| text.trim())
                    .collect::<Vec<_>>()
                    .join(": ")
            };
            let containers = status
                .init_container_statuses
                .iter()
                .chain(&status.container_statuses)
                .flatten();
            for state in containers.filter_map(|container| container.state.as_ref()) {
                if let Some(waiting) = state.waiting.as_ref().filter(|why| {
                    why.reason
                        .as_deref()
                        .is_some_and(|why| !STARTING.contains(&why))
                }) {
                    *obstacle = both(&waiting.reason, &waiting.message);
                    // The kubelet's limit on pulls a second, which a batch soon meets.
                    if !obstacle.contains("QPS exceeded") {
                        return Err(obstacle.clone());
                    }
                }
                if let Some(ended) = state
                    .terminated
                    .as_ref()
                    .filter(|ended| ended.exit_code != 0)
                {
                    return Err(both(&ended.reason, &ended.message));
                }
            }
            if has_ended(status.phase.as_deref()) {
                return Err(both(&status.reason.or(status.phase), &status.message));
            }
            let conditions = status.conditions.unwrap_or_default();
            let is_ready = conditions
                .iter()
                .any(|condition| condition.type_ == "Ready" && condition.status == "True");
            if let Some(ip) = status
                .pod_ip
                .and_then(|ip| ip.parse().ok())
                .filter(|_| is_ready)
            {
                return Ok(SocketAddr::new(ip, self.port));
            }
            if let Some(unmet) = conditions
                .iter()
                .find(|condition| condition.status == "False" && condition.reason.is_some())
            {
                *obstacle = both(&unmet.reason, &unmet.message);
            }
        }
    }

    /// A failure is left to the next sweep.
    pub async fn delete(&self, name: &str) {
        match self.api.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => tracing::warn!("cannot delete the pod {name}: {}", words(&error)),
            Ok(_) => {}
        }
    }

    /// Deletes the pods that no run needs, such as those of an agent that crashed.
    pub async fn sweep(&self, journal: &Journal) -> anyhow::Result<()> {
        let labels = self
            .template
            .labels()
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let selector = labels
            .chain([RUN_LABEL.to_owned()])
            .collect::<Vec<_>>()
            .join(",");
        for pod in self
            .api
            .list(&ListParams::default().labels(&selector))
            .await
            .map_err(|error| anyhow::anyhow!(words(&error)))?
        {
            let (pod_name, phase) = (
                pod.name_any(),
                pod.status
                    .as_ref()
                    .and_then(|status| status.phase.as_deref()),
            );
            let is_needed = match journal
                .row(pod.labels().get(RUN_LABEL).map_or("", String::as_str))
                .await
            {
                Ok(row) if row.is_stopped => row.pod == pod_name && !has_ended(phase),
                Ok(row) => row.pod == pod_name || name(&row.id, row.epoch) == pod_name,
                Err(journal::Error::NoSuchRun(_)) => false,
                Err(error) => return Err(error.into()),
            };
            if !is_needed && pod.metadata.deletion_timestamp.is_none() {
                self.delete(&pod_name).await;
            }
        }
        Ok(())
    }
}

fn has_ended(phase: Option<&str>) -> bool {
    matches!(phase, Some("Succeeded" | "Failed"))
}
