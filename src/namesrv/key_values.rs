//! Key-value settings by namespace, saved as Java's `kvConfig.json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::disk::Table;
use crate::protocol::routing::{KeyValue, KeyValues};
use crate::protocol::{Frame, Refusal, response};
use crate::remoting::Answer;

/// Maps a topic to the fixed list of queues that its producers use.
pub const ORDER_TOPICS: &str = "ORDER_TOPIC_CONFIG";
const MAX_TOTAL_BYTES: usize = 16 << 20;
const NAMESPACE_OVERHEAD_BYTES: usize = 1024;
const PAIR_OVERHEAD_BYTES: usize = 128;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Namespaces {
    config_table: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Debug)]
pub struct KeyValueStore(Arc<Table<Namespaces>>);

impl KeyValueStore {
    pub fn new(table: Arc<Table<Namespaces>>) -> Self {
        Self(table)
    }

    pub fn value(&self, namespace: &str, key: &str) -> Option<String> {
        self.0.read().config_table.get(namespace)?.get(key).cloned()
    }

    pub fn namespace(&self, namespace: &str) -> Option<KeyValues> {
        self.0.read().config_table.get(namespace).cloned().map(|table| KeyValues { table })
    }

    pub fn get(&self, request: KeyValue<'_>) -> Result<Answer, Refusal> {
        let (namespace, key) = address(request)?;
        let value = self
            .value(namespace, key)
            .ok_or_else(|| not_found(format!("key {key:?} in namespace {namespace:?}")))?;
        Ok(Frame::success()
            .with_header(&KeyValue { value: Some(&value), ..KeyValue::default() })
            .into())
    }

    pub fn list(&self, request: KeyValue<'_>) -> Result<Answer, Refusal> {
        let namespace = request.namespace.unwrap_or_default();
        let values = self
            .namespace(namespace)
            .ok_or_else(|| not_found(format!("namespace {namespace:?}")))?;
        Ok(Frame::success().with_json(&values)?.into())
    }

    pub fn put(&self, request: KeyValue<'_>) -> Result<Answer, Refusal> {
        let ((namespace, key), value) = (address(request)?, request.value.unwrap_or_default());
        self.0.update(|Namespaces { config_table }| {
            let pairs = config_table.iter().map(|(name, values)| {
                NAMESPACE_OVERHEAD_BYTES
                    + name.len()
                    + values
                        .iter()
                        .map(|(key, value)| key.len() + value.len() + PAIR_OVERHEAD_BYTES)
                        .sum::<usize>()
            });
            if pairs.sum::<usize>() + namespace.len() + key.len() + value.len() > MAX_TOTAL_BYTES {
                return Err(Refusal::system(
                    "the key-value settings would exceed their limit of 16 MiB",
                ));
            }
            config_table
                .entry(namespace.to_owned())
                .or_default()
                .insert(key.to_owned(), value.to_owned());
            Ok(self.once_saved())
        })
    }

    pub fn delete(&self, request: KeyValue<'_>) -> Result<Answer, Refusal> {
        let (namespace, key) = address(request)?;
        self.0.update(|namespaces| {
            namespaces.config_table.get_mut(namespace).map(|values| values.remove(key))
        });
        Ok(self.once_saved())
    }

    fn once_saved(&self) -> Answer {
        let table = Arc::clone(&self.0);
        Answer::later(async move {
            table.saved().await.map(|()| Frame::success()).map_err(Refusal::system)
        })
    }
}

fn address(request: KeyValue<'_>) -> Result<(&str, &str), Refusal> {
    request
        .namespace
        .zip(request.key)
        .ok_or_else(|| Refusal::system("the request needs a namespace and a key"))
}

fn not_found(what: String) -> Refusal {
    Refusal::new(response::QUERY_NOT_FOUND, format!("there is no {what}"))
}
