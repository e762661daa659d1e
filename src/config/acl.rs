//! Settings of access control.

use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;

use super::{ConfigError, Environment, Settings};
use crate::fastjson;

/// Java's own classes for each job. Any other is a plug-in, whose rules we could not keep.
const STOCK_CLASSES: [(&str, &[&str]); 6] = [
    ("authenticationProvider", &["DefaultAuthenticationProvider"]),
    ("authenticationMetadataProvider", &["LocalAuthenticationMetadataProvider"]),
    (
        "authenticationStrategy",
        &["StatelessAuthenticationStrategy", "StatefulAuthenticationStrategy"],
    ),
    ("authorizationProvider", &["DefaultAuthorizationProvider"]),
    ("authorizationMetadataProvider", &["LocalAuthorizationMetadataProvider"]),
    ("authorizationStrategy", &["StatelessAuthorizationStrategy", "StatefulAuthorizationStrategy"]),
];

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Credentials {
    #[serde(rename = "accessKey", alias = "username")]
    pub access_key: String,
    #[serde(rename = "secretKey", alias = "password")]
    pub secret_key: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Credentials({:?})", self.access_key)
    }
}

#[derive(Debug, Clone)]
pub struct AclConfig {
    pub mode: AclMode,
    /// What this broker signs its own requests with.
    pub inner: Option<Credentials>,
}

#[derive(Debug, Clone)]
pub enum AclMode {
    Off,
    /// ACL 1.0.
    Plain(PlainFiles),
    /// ACL 2.0.
    Users(UsersConfig),
}

#[derive(Debug, Clone)]
pub struct PlainFiles {
    pub main: PathBuf,
    /// It may hold more of them.
    pub directory: PathBuf,
}

#[derive(Debug, Clone)]
pub struct UsersConfig {
    /// Each step that is on, with the request codes that are exempt from it.
    pub authentication: Option<Vec<i32>>,
    pub authorization: Option<Vec<i32>>,
    /// Super users that are made if they are missing.
    pub first_users: Vec<Credentials>,
    /// Accounts that are made users if they are missing.
    pub migrates: Option<PlainFiles>,
}

impl AclConfig {
    pub fn read(settings: &mut Settings, environment: &Environment) -> Result<Self, ConfigError> {
        for (key, classes) in STOCK_CLASSES {
            let class = settings.get(key, String::new())?;
            let is_stock = class.starts_with("org.apache.rocketmq.auth.")
                && classes.iter().any(|stock| class.ends_with(stock));
            if !class.is_empty() && !is_stock {
                return Err(settings.refuse(key, "an access control plug-in is not supported"));
            }
        }
        let inner = read_credentials(settings, "innerClientAuthenticationCredentials")?;
        let first_users = read_credentials(settings, "initAuthenticationUser")?
            .into_iter()
            .chain(inner.clone())
            .collect();
        let authentication =
            read_step(settings, "authenticationEnabled", "authenticationWhitelist")?;
        let authorization = read_step(settings, "authorizationEnabled", "authorizationWhitelist")?;
        let (is_plain, migrates) =
            (settings.get("aclEnable", false)?, settings.get("migrateAuthFromV1Enabled", false)?);
        let home = settings.get("rocketmqHome", environment.rocketmq_home.clone())?;
        let files =
            |settings: &Settings, key| match home.is_empty() {
                true => Err(settings
                    .refuse(key, "set ROCKETMQ_HOME, under which conf/plain_acl.yml is read")),
                false => {
                    let home = std::path::absolute(&home)
                        .map_err(|error| settings.refuse("rocketmqHome", error.to_string()))?;
                    Ok(PlainFiles {
                        main: home.join(environment.plain_acl_file.trim_start_matches('/')),
                        directory: home.join("conf/acl"),
                    })
                }
            };
        // With a provider named, Java lets users be managed before the checks are turned on.
        let has_users = authentication.is_some()
            || authorization.is_some()
            || settings.effective("authenticationMetadataProvider") != Some("");
        let mode = match (is_plain && authentication.is_none(), has_users) {
            (true, _) if authorization.is_some() => {
                return Err(settings.refuse(
                    "authorizationEnabled",
                    "beside aclEnable, this needs authenticationEnabled",
                ));
            }
            (true, _) => AclMode::Plain(files(settings, "aclEnable")?),
            (false, false) => AclMode::Off,
            (false, true) => {
                let migrates =
                    migrates.then(|| files(settings, "migrateAuthFromV1Enabled")).transpose()?;
                AclMode::Users(UsersConfig { authentication, authorization, first_users, migrates })
            }
        };
        Ok(Self { mode, inner })
    }
}

fn read_step(
    settings: &mut Settings,
    switch: &'static str,
    exempt: &'static str,
) -> Result<Option<Vec<i32>>, ConfigError> {
    let list = settings.get(exempt, String::new())?;
    // The list may also name gRPC methods, which are the proxy's.
    let codes = list.split(',').filter_map(|code| code.trim().parse().ok()).collect();
    Ok(settings.get(switch, false)?.then_some(codes))
}

fn read_credentials(
    settings: &mut Settings,
    key: &'static str,
) -> Result<Option<Credentials>, ConfigError> {
    let text = settings.get(key, String::new())?;
    // The parser's own message could quote the secret.
    let read = |text: String| {
        let credentials = fastjson::from_slice::<Credentials>(text.as_bytes()).ok();
        credentials.filter(|found| !found.access_key.is_empty() && !found.secret_key.is_empty()).ok_or_else(|| {
            settings.refuse(key, r#"expected {"username":"...","password":"..."} or {"accessKey":"...","secretKey":"..."}"#)
        })
    };
    Some(text).filter(|text| !text.is_empty()).map(read).transpose()
}
