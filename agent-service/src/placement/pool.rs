//! The executors that an operator named, and how much room each has.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use deckhand_core::terminal::Place;
use deckhand_proto::{
    address::Address,
    dial::{self, Credentials, ExecutorClient},
    v1,
};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

use crate::{
    metrics::{self, Room},
    terminal::connect,
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// While runs wait for room.
const SHORTEST_SURVEY_INTERVAL: Duration = Duration::from_millis(200);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("the executors refuse this service's token; check --executor-token")]
pub struct TokenRefused;

pub struct Pool {
    shared: Arc<Shared>,
    _surveys: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    /// By address.
    members: Mutex<BTreeMap<String, Member>>,
    /// A run waits for room, so the next survey should come soon.
    wanted: Notify,
    surveyed: Notify,
    /// Each team has one run at a time in `queue`, so teams get places in turn, and a team's runs in order.
    teams: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    queue: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Member {
    place: Place,
    client: ExecutorClient,
    capacity: Result<v1::GetCapacityResponse, Status>,
    /// The places given out since it was last asked, which its answer may not count yet.
    reserved: u32,
}

impl Pool {
    pub fn start(addresses: Vec<Address>, credentials: Credentials) -> Self {
        let shared = Arc::<Shared>::default();
        let surveys = tokio::spawn(shared.clone().keep_surveying(addresses, credentials));
        Self {
            shared,
            _surveys: AbortOnDropHandle::new(surveys),
        }
    }

    /// The least loaded executor that has room, once there is one.
    pub async fn place(&self, team: &str) -> Result<Place, TokenRefused> {
        let own = self
            .shared
            .teams
            .lock()
            .entry(team.to_owned())
            .or_default()
            .clone();
        metrics::queued(Room::Terminal, async {
            let _first_of_team = own.lock().await;
            let _turn = self.shared.queue.lock().await;
            loop {
                let surveyed = self.shared.surveyed.notified();
                if let Some(place) = self.shared.reserve()? {
                    return Ok(place);
                }
                self.shared.wanted.notify_one();
                surveyed.await;
            }
        })
        .await
    }

    /// Passes an executor over until the next survey.
    pub fn avoid(&self, place: &Place) {
        let mut members = self.shared.members.lock();
        if let Some(member) = members.get_mut(&place.address)
            && let Ok(capacity) = &mut member.capacity
        {
            capacity.draining = true;
        }
    }
}

impl Member {
    fn refuses_token(&self) -> bool {
        matches!(&self.capacity, Err(status) if status.code() == Code::Unauthenticated)
    }

    /// Its next answer will count them, and so replace them.
    fn count_reserved_as_open(&mut self) {
        let reserved = mem::take(&mut self.reserved);
        if let Ok(capacity) = &mut self.capacity {
            capacity.open_sessions += reserved;
        }
    }

    /// The share of its sessions that is in use, if it has room for another.
    fn load(&self) -> Option<f64> {
        let capacity = self.capacity.as_ref().ok()?;
        let taken = capacity.open_sessions + self.reserved;
        let has_room = !capacity.draining && taken < capacity.max_sessions;
        has_room.then(|| f64::from(taken) / f64::from(capacity.max_sessions))
    }
}

impl Shared {
    fn reserve(&self) -> Result<Option<Place>, TokenRefused> {
        let mut members = self.members.lock();
        if !members.is_empty() && members.values().all(Member::refuses_token) {
            return Err(TokenRefused);
        }
        let least_loaded = members
            .values_mut()
            .filter_map(|member| Some((member.load()?, member)))
            .min_by(|(a, _), (b, _)| a.total_cmp(b));
        let Some((_, member)) = least_loaded else {
            return Ok(None);
        };
        member.reserved += 1;
        Ok(Some(member.place.clone()))
    }

    /// Takes a survey's answers, and keeps the places that were given out while it went on.
    fn update(&self, answers: impl Iterator<Item = Member>) {
        let mut members = self.members.lock();
        let earlier = mem::take(&mut *members);
        for mut member in answers {
            let address = member.place.address.clone();
            member.reserved = earlier.get(&address).map_or(0, |earlier| earlier.reserved);
            members.insert(address, member);
        }
    }

    async fn keep_surveying(self: Arc<Self>, addresses: Vec<Address>, credentials: Credentials) {
        let mut were_found = vec![true; addresses.len()];
        loop {
            let found = join_all(addresses.iter().map(look_up)).await;
            for (index, address) in addresses.iter().enumerate() {
                let is_found = !found[index].is_empty();
                if were_found[index] && !is_found {
                    tracing::warn!(
                        "the name {address} stands for no executor; runs queue until it does"
                    );
                }
                were_found[index] = is_found;
            }
            let places = found.into_iter().flatten();
            let members = join_all(places.map(|place| self.survey(place, &credentials))).await;
            self.update(members.into_iter().flatten());
            self.surveyed.notify_waiters();
            tokio::time::sleep(SHORTEST_SURVEY_INTERVAL).await;
            let _ = timeout(SURVEY_INTERVAL, self.wanted.notified()).await;
        }
    }

    async fn survey(&self, place: Place, credentials: &Credentials) -> Option<Member> {
        let known = self.members.lock().get_mut(&place.address).map(|member| {
            member.count_reserved_as_open();
            member.clone()
        });
        let mut client = match &known {
            Some(member) => member.client.clone(),
            None => connect(&place, credentials)
                .inspect_err(|error| tracing::error!("{error}"))
                .ok()?,
        };
        let asked = timeout(
            SURVEY_TIMEOUT,
            client.get_capacity(v1::GetCapacityRequest {}),
        )
        .await;
        let capacity = asked
            .unwrap_or_else(|_| Err(Status::deadline_exceeded("it does not answer")))
            .map(tonic::Response::into_inner);
        match (known.map(|member| member.capacity.is_ok()), &capacity) {
            (None | Some(false), Ok(_)) => {
                tracing::info!("the executor at {} is in the pool", place.address)
            }
            (None | Some(true), Err(status)) => {
                tracing::warn!(
                    "the executor at {} cannot be used: {}",
                    place.address,
                    dial::explain(status)
                );
            }
            _ => {}
        }
        Some(Member {
            place,
            client,
            capacity,
            reserved: 0,
        })
    }
}

/// A name stands for every address that it has now.
async fn look_up(address: &Address) -> Vec<Place> {
    let Address::Tcp(name) = address else {
        return vec![Place {
            address: address.to_string(),
            ..Place::default()
        }];
    };
    let host = name
        .rsplit_once(':')
        .map(|(host, _)| host.trim_matches(['[', ']']).to_owned());
    let found = timeout(SURVEY_INTERVAL * 2, tokio::net::lookup_host(name))
        .await
        .ok()
        .and_then(Result::ok);
    found
        .into_iter()
        .flatten()
        .map(|found| Place {
            address: found.to_string(),
            host: host.clone(),
            pod: None,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::iter::once;

    use super::*;

    fn idle_member_with_one_place() -> Member {
        let place = Place {
            address: "unix:never-dialled.sock".to_owned(),
            ..Place::default()
        };
        Member {
            client: connect(&place, &Credentials::default()).unwrap(),
            place,
            capacity: Ok(v1::GetCapacityResponse {
                max_sessions: 1,
                ..Default::default()
            }),
            reserved: 0,
        }
    }

    #[tokio::test]
    async fn a_place_that_is_given_out_during_a_survey_is_not_given_again() {
        let pool = Shared::default();
        pool.update(once(idle_member_with_one_place()));
        assert!(pool.reserve().unwrap().is_some());
        pool.update(once(idle_member_with_one_place()));
        assert!(pool.reserve().unwrap().is_none());
    }
}
