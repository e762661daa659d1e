//! The requests that manage ACL 1.0's accounts and ACL 2.0's users.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::acl::{AccessControl, Caller};
use crate::broker::turns::Turns;
use crate::config::Identity;
use crate::protocol::acl::{AclQuery, PlainAccountChange, PlainVersionReply, UserInfo, UserQuery};
use crate::protocol::{Frame, Refusal, request, response};
use crate::remoting::{Answer, Budget};

/// Of all the requests that wait for their turn.
const MAX_WAITING_BYTES: usize = 32 << 20;
const REQUEST_OVERHEAD_BYTES: usize = 4 << 10;

pub struct AccountAdmin {
    pub control: AccessControl,
    identity: Identity,
    address: String,
    waiting: Budget<MAX_WAITING_BYTES>,
    turn: Mutex<()>,
}

/// Java answers "none" with no body.
fn json_or_nothing(found: Option<impl Serialize>) -> Result<Frame<'static>, Refusal> {
    found.map_or(Ok(Frame::success()), |found| Frame::success().with_json(&found))
}

impl AccountAdmin {
    pub fn new(control: AccessControl, identity: Identity, address: String) -> Arc<Self> {
        Arc::new(Self {
            control,
            identity,
            address,
            waiting: Budget::default(),
            turn: Mutex::default(),
        })
    }

    pub fn answer(
        self: &Arc<Self>,
        frame: &Frame<'_>,
        caller: &Caller,
        turns: &Turns,
    ) -> Result<Answer, Refusal> {
        let fields = frame.fields.0.iter().map(|(name, value)| 64 + name.len() + value.len());
        let bytes =
            REQUEST_OVERHEAD_BYTES + frame.body.len() + frame.remark.len() + fields.sum::<usize>();
        let charge = self
            .waiting
            .charge(bytes)
            .ok_or_else(|| Refusal::system("too many requests about accounts are waiting"))?;
        let (this, frame, caller) = (Arc::clone(self), frame.clone().into_owned(), caller.clone());
        Ok(turns.answer(async move {
            let (_turn, admin) = (this.turn.lock().await, Arc::clone(&this));
            let answered = spawn_blocking(move || (admin.serve(&frame, &caller), charge).0);
            answered.await.map_err(Refusal::system)?
        }))
    }

    fn serve(&self, frame: &Frame<'_>, caller: &Caller) -> Result<Frame<'static>, Refusal> {
        let (plain, users) = (self.control.plain(), self.control.users());
        let (user, acl): (UserQuery, AclQuery) = (frame.header()?, frame.header()?);
        // The parser's own message could quote the password.
        let described = || {
            frame
                .json()
                .map(|info| UserInfo { username: user.name.to_owned(), ..info })
                .map_err(|_| Refusal::invalid("the body does not describe a user"))
        };
        let failed = |code| move |cause| Refusal::new(code, cause);
        match frame.code {
            request::UPDATE_AND_CREATE_ACL_CONFIG => {
                let mut change: PlainAccountChange = frame.header()?;
                // These can be set to nothing, which a header takes for absent.
                (change.white_address, change.topics, change.groups) = (
                    frame.fields.get("whiteRemoteAddress"),
                    frame.fields.get("topicPerms"),
                    frame.fields.get("groupPerms"),
                );
                plain?
                    .put_account(change)
                    .map_err(failed(response::UPDATE_AND_CREATE_ACL_CONFIG_FAILED))?;
            }
            request::DELETE_ACL_CONFIG => {
                let PlainAccountChange { access_key, .. } = frame.header()?;
                plain?
                    .delete_account(access_key)
                    .map_err(failed(response::DELETE_ACL_CONFIG_FAILED))?;
            }
            request::UPDATE_GLOBAL_WHITE_ADDRS_CONFIG => {
                plain?
                    .set_white_list(frame.header()?)
                    .map_err(failed(response::UPDATE_GLOBAL_WHITE_ADDRS_CONFIG_FAILED))?;
            }
            request::GET_BROKER_CLUSTER_ACL_INFO => return self.plain_versions(),
            request::AUTH_CREATE_USER => users?.create(caller, &described()?)?,
            request::AUTH_UPDATE_USER => users?.update(caller, &described()?)?,
            request::AUTH_DELETE_USER => users?.delete(caller, user.name)?,
            request::AUTH_GET_USER => return json_or_nothing(users?.get(caller, user.name)),
            request::AUTH_LIST_USER => {
                return json_or_nothing(
                    Some(users?.list(caller, user.filter)).filter(|all| !all.is_empty()),
                );
            }
            request::AUTH_CREATE_ACL | request::AUTH_UPDATE_ACL => {
                users?.put_acl(acl.subject, &frame.json()?)?
            }
            request::AUTH_DELETE_ACL => users?.delete_acl(acl)?,
            request::AUTH_GET_ACL => return json_or_nothing(users?.get_acl(acl.subject)?),
            request::AUTH_LIST_ACL => {
                return json_or_nothing(Some(users?.list_acls(acl)).filter(|all| !all.is_empty()));
            }
            code => return Err(Refusal::unknown_request(code)),
        }
        Ok(Frame::success())
    }

    fn plain_versions(&self) -> Result<Frame<'static>, Refusal> {
        let (main, all) = self.control.plain()?.versions();
        let all: BTreeMap<_, _> =
            all.iter().map(|(path, version)| (path.to_string_lossy(), version)).collect();
        Ok(Frame::success().with_header(&PlainVersionReply {
            version: &serde_json::to_string(&main).map_err(Refusal::system)?,
            of_all_files: &serde_json::to_string(&all).map_err(Refusal::system)?,
            broker_name: &self.identity.name,
            address: &self.address,
            cluster: &self.identity.cluster,
        }))
    }
}
