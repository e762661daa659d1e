//! Two mistakes that make a group skip messages without any error: its members subscribe to
//! different things, or share a client id.
//!
//! Two members are in conflict only once each has repeated itself since the later of them spoke
//! first. A connection that its client has replaced never does, nor does an outdated subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;

use crate::filter::Filter;
use crate::message::names::RETRY_PREFIX;
use crate::protocol::client::SubscriptionData;
use crate::remoting::ConnectionId;

const MAX_SUMMARY_BYTES: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConflictKind {
    Subscriptions,
    ClientId,
}

impl ConflictKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Subscriptions => "subscriptions_differ",
            Self::ClientId => "client_id_shared",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Party {
    pub address: SocketAddr,
    pub client_id: Arc<str>,
    /// `None` for a member that has named no topic.
    pub wish: Option<Wish>,
}

/// What a member subscribes to, apart from its retry topic.
#[derive(Debug, Clone)]
pub struct Wish {
    digest: u64,
    /// For people, and cut short if it is long.
    pub summary: Arc<str>,
}

impl Wish {
    pub fn of(subscriptions: &[SubscriptionData]) -> Option<Self> {
        let own = subscriptions.iter().filter(|data| !data.topic.starts_with(RETRY_PREFIX));
        let own: BTreeMap<_, _> = own.map(|data| (&data.topic, data)).collect();
        let (mut digest, mut parts) = (DefaultHasher::new(), Vec::new());
        for (topic, data) in own {
            let (kind, text) = (&data.expression_type, data.sub_string.trim());
            // Tags mean the same in any order, and with any spaces.
            match (kind != "SQL92").then(|| Filter::parse(kind, text)) {
                Some(Ok(Filter::All)) => topic.hash(&mut digest),
                Some(Ok(Filter::Tags(codes))) => {
                    (topic, BTreeSet::from_iter(codes)).hash(&mut digest);
                }
                _ => (topic, kind, text).hash(&mut digest),
            }
            parts.push(format!("{topic}: {text}"));
        }
        let summary = parts.join("; ");
        let summary = summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)].into();
        (!parts.is_empty()).then(|| Self { digest: digest.finish(), summary })
    }
}

impl Party {
    fn digest(&self) -> Option<u64> {
        self.wish.as_ref().map(|wish| wish.digest)
    }

    fn describe(&self) -> String {
        let wish = self.wish.as_ref().map_or("nothing", |wish| &wish.summary);
        format!("{} ({}) subscribes to {wish}", self.address, self.client_id)
    }
}

#[derive(Debug, Clone)]
pub struct Conflict {
    pub kind: ConflictKind,
    /// The two members that last showed it.
    pub parties: [Party; 2],
}

impl Conflict {
    pub fn log(&self, group: &str) {
        let [one, other] = self.parties.each_ref().map(Party::describe);
        let what = match self.kind {
            ConflictKind::Subscriptions => "disagree on their subscription",
            ConflictKind::ClientId => "share a client id",
        };
        tracing::warn!(group, one, other, "members of a group {what}, so messages are skipped");
    }
}

#[derive(Debug)]
struct Claim {
    party: Party,
    /// The first and the last heartbeat that said so.
    since: u64,
    heard: u64,
}

/// What each member of one group has said.
#[derive(Debug, Default)]
pub struct Claims {
    heartbeats: u64,
    claims: BTreeMap<ConnectionId, Claim>,
    conflicts: BTreeMap<ConflictKind, Conflict>,
}

impl Claims {
    pub fn wish_of(&self, connection: ConnectionId) -> Option<Wish> {
        self.claims.get(&connection)?.party.wish.clone()
    }

    /// Returns the conflicts that are new. An id matters only to a group that `shares_queues`.
    pub fn hear(
        &mut self,
        connection: ConnectionId,
        party: Party,
        shares_queues: bool,
    ) -> Vec<Conflict> {
        self.heartbeats += 1;
        let heard = self.heartbeats;
        let earlier = self.claims.remove(&connection).filter(|claim| {
            (&claim.party.client_id, claim.party.digest()) == (&party.client_id, party.digest())
        });
        let since = earlier.map_or(heard, |claim| claim.since);
        let mut found = BTreeMap::new();
        for other in self.claims.values().filter(|other| other.heard > since.max(other.since)) {
            let differs = party.digest().zip(other.party.digest()).is_some_and(|(a, b)| a != b);
            if differs {
                found.insert(ConflictKind::Subscriptions, other);
            }
            if shares_queues && party.client_id == other.party.client_id {
                found.insert(ConflictKind::ClientId, other);
            }
        }
        let mut new = Vec::new();
        for (kind, other) in found {
            let conflict = Conflict { kind, parties: [other.party.clone(), party.clone()] };
            if self.conflicts.insert(kind, conflict.clone()).is_none() {
                new.push(conflict);
            }
        }
        self.claims.insert(connection, Claim { party, since, heard });
        if since == heard {
            self.forget_settled();
        }
        new
    }

    pub fn leave(&mut self, connection: ConnectionId) {
        self.claims.remove(&connection);
        self.forget_settled();
    }

    pub fn conflicts(&self) -> impl Iterator<Item = &Conflict> {
        self.conflicts.values()
    }

    fn forget_settled(&mut self) {
        let parties = || self.claims.values().map(|claim| &claim.party);
        self.conflicts.retain(|kind, _| match kind {
            ConflictKind::Subscriptions => {
                BTreeSet::from_iter(parties().filter_map(Party::digest)).len() > 1
            }
            ConflictKind::ClientId => {
                BTreeSet::from_iter(parties().map(|party| &party.client_id)).len() < parties().len()
            }
        });
    }
}
