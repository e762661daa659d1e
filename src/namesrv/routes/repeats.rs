//! Brokers send all their topics every 30 seconds, mostly byte for byte as before. Such a
//! registration is known by its digest, and is not read again.
//!
//! Invariant: a member has a digest only while reading its registration would change no route.

use std::time::Instant;

use super::{BrokerGroup, Member, Registered, Routes};
use crate::protocol::routing::BrokerHeader;
use crate::remoting::ConnectionId;

impl BrokerGroup {
    fn member(&mut self, broker: &BrokerHeader<'_>) -> Option<&mut Member> {
        self.members.get_mut(&broker.id).filter(|member| member.address == broker.address)
    }

    pub(super) fn forget_digests(&mut self) {
        self.members.values_mut().for_each(|member| member.digest = None);
    }
}

impl Routes {
    /// For the registration that was just taken. `digest` covers its header, body and rules.
    pub fn note_digest(&mut self, broker: &BrokerHeader<'_>, digest: u64) {
        let member = self.groups.get_mut(broker.name).and_then(|group| group.member(broker));
        member.into_iter().for_each(|member| member.digest = Some(digest));
    }

    /// `None` if the registration must be read.
    pub fn register_again(
        &mut self,
        broker: &BrokerHeader<'_>,
        digest: u64,
        connection: ConnectionId,
        now: Instant,
    ) -> Option<Registered> {
        let group = self.groups.get_mut(broker.name).filter(|group| group.is_as_said_by(broker))?;
        let member = group.member(broker).filter(|member| member.digest == Some(digest))?;
        (member.connection, member.renewed) = (connection, now);
        Some(Registered { master: group.master_of(broker.id), change: None })
    }

    pub(super) fn forget_digests(&mut self) {
        self.groups.values_mut().for_each(BrokerGroup::forget_digests);
    }
}
