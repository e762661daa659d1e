//! ACL 1.0: accounts in YAML files, read again when they change.
//!
//! Invariant: the rules in force are those of the last set of files that was wholly good.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::account::Accounts;
use super::guard::Guard;
use super::plain_file::{PlainAccount, PlainFile, Version, items};
use crate::clock::now_ms;
use crate::config::PlainFiles;
use crate::disk::replace_secret_file;
use crate::protocol::acl::{PlainAccountChange, WhiteListChange};
use crate::protocol::response;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_DIRECTORY_DEPTH: usize = 8;

/// The files' bytes, in the order in which they count.
type Snapshot = Vec<(PathBuf, Vec<u8>)>;

pub struct PlainAcl {
    files: PlainFiles,
    guard: Arc<Guard>,
    /// What is in force. Whoever reads or writes the files holds this.
    loaded: Mutex<Vec<(PathBuf, PlainFile)>>,
}

fn find_yaml(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if directory.is_dir() && depth > 0 {
        let mut paths = fs::read_dir(directory)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            match path
                .extension()
                .is_some_and(|extension| extension == "yml" || extension == "yaml")
            {
                true => found.push(path),
                false => find_yaml(&path, depth - 1, found)?,
            }
        }
    }
    Ok(())
}

fn read(files: &PlainFiles) -> Result<Snapshot, String> {
    let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
    let mut paths = Vec::new();
    find_yaml(&files.directory, MAX_DIRECTORY_DEPTH, &mut paths)
        .map_err(|error| unreadable(&files.directory, error))?;
    if !paths.contains(&files.main) && (paths.is_empty() || files.main.exists()) {
        paths.push(files.main.clone());
    }
    paths
        .into_iter()
        .map(|path| {
            fs::read(&path).map_err(|error| unreadable(&path, error)).map(|bytes| (path, bytes))
        })
        .collect()
}

fn parse(snapshot: &Snapshot) -> Result<Vec<(PathBuf, PlainFile)>, String> {
    let parse = |(path, bytes): &(PathBuf, Vec<u8>)| {
        PlainFile::parse(bytes)
            .map(|file| (path.clone(), file))
            .map_err(|cause| format!("{}, {cause}", path.display()))
    };
    snapshot.iter().map(parse).collect()
}

fn compile(files: &[(PathBuf, PlainFile)]) -> Result<Accounts, String> {
    let (mut accounts, mut is_empty) = (Accounts::default(), true);
    for (path, file) in files {
        for pattern in items(&file.global_white_remote_addresses) {
            accounts.trusted.add_pattern(pattern).map_err(|cause| {
                format!("{}, globalWhiteRemoteAddresses: {cause}", path.display())
            })?;
            is_empty = false;
        }
        for (index, account) in file.accounts.iter().flatten().enumerate() {
            let compiled = account.compile().map_err(|cause| {
                format!(
                    "{}, account {} ({:?}): {cause}",
                    path.display(),
                    index + 1,
                    account.access_key
                )
            })?;
            // As in Java, the first of a repeated account wins.
            accounts.by_name.entry(compiled.name.clone()).or_insert(Arc::new(compiled));
        }
    }
    if is_empty && accounts.by_name.is_empty() {
        let paths: Vec<_> = files.iter().map(|(path, _)| path.display().to_string()).collect();
        return Err(format!(
            "{} would let nobody in: it has no accounts and no globalWhiteRemoteAddresses",
            paths.join(" with ")
        ));
    }
    Ok(accounts)
}

/// For a move to ACL 2.0.
pub fn read_accounts(files: &PlainFiles) -> Result<Vec<PlainAccount>, String> {
    Ok(parse(&read(files)?)?.into_iter().filter_map(|(_, file)| file.accounts).flatten().collect())
}

impl PlainAcl {
    pub fn load(files: PlainFiles, cluster: &str) -> io::Result<Arc<Self>> {
        let guard = Arc::new(Guard {
            accounts: Default::default(),
            cluster: cluster.to_owned(),
            authentication: Some(Vec::new()),
            authorization: Some(Vec::new()),
            refusal_code: response::SYSTEM_ERROR,
            last_logged: Default::default(),
        });
        let this = Self { files, guard, loaded: Mutex::default() };
        this.reload().map_err(io::Error::other)?;
        Ok(Arc::new(this))
    }

    pub fn guard(&self) -> Arc<Guard> {
        Arc::clone(&self.guard)
    }

    fn reload(&self) -> Result<(), String> {
        let mut loaded = self.loaded.lock();
        let files = parse(&read(&self.files)?)?;
        self.guard.accounts.store(Arc::new(compile(&files)?));
        *loaded = files;
        Ok(())
    }

    pub async fn watch(self: Arc<Self>, stop: CancellationToken) -> io::Result<()> {
        // What was seen last time, and what was last acted on.
        let (mut seen, mut handled) = (None, None);
        while stop.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await.is_some() {
            let this = Arc::clone(&self);
            let now = Some(spawn_blocking(move || read(&this.files)).await?);
            // A file counts only once it has stopped changing, or half of it could pass for all.
            if now == seen && now != handled {
                let this = Arc::clone(&self);
                match spawn_blocking(move || this.reload()).await? {
                    Ok(()) if handled.is_none() => {}
                    Ok(()) => tracing::info!("read the changed ACL files"),
                    Err(cause) => tracing::error!(cause, "keeping the last good ACL rules"),
                }
                handled.clone_from(&now);
            }
            seen = now;
        }
        Ok(())
    }

    /// Changes the first file for which `is_meant` holds, or else the main one. Blocks.
    fn edit(
        &self,
        is_meant: impl Fn(&Path, &PlainFile) -> bool,
        change: impl FnOnce(&mut PlainFile) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut loaded = self.loaded.lock();
        let mut files = parse(&read(&self.files)?)?;
        if !files.iter().any(|(path, _)| *path == self.files.main) {
            files.push((self.files.main.clone(), PlainFile::default()));
        }
        let meant = files.iter().position(|(path, file)| is_meant(path, file));
        let index = meant
            .or_else(|| files.iter().position(|(path, _)| *path == self.files.main))
            .unwrap_or(0);
        let file = &mut files[index].1;
        change(file)?;
        file.data_version = Some(vec![Version {
            counter: file.version().counter.wrapping_add(1),
            timestamp: now_ms(),
        }]);
        let (accounts, (path, file)) = (compile(&files)?, &files[index]);
        let text = serde_saphyr::to_string(file).map_err(|error| error.to_string())?;
        replace_secret_file(path, text.as_bytes()).map_err(|error| error.to_string())?;
        self.guard.accounts.store(Arc::new(accounts));
        *loaded = files;
        Ok(())
    }

    /// What the change leaves out stays as it is. Blocks.
    pub fn put_account(&self, change: PlainAccountChange<'_>) -> Result<(), String> {
        let is_it = |account: &PlainAccount| account.access_key == change.access_key;
        let list = |text: Option<&str>| {
            text.map(|text| {
                text.split(',')
                    .filter(|item| !item.trim().is_empty())
                    .map(|item| Some(item.to_owned()))
                    .collect()
            })
        };
        self.edit(
            |_, file| file.accounts.iter().flatten().any(is_it),
            |file| {
                let accounts = file.accounts.get_or_insert_default();
                let index = accounts.iter().position(is_it).unwrap_or(accounts.len());
                let old = accounts.get(index).cloned().unwrap_or_default();
                let new = PlainAccount {
                    access_key: change.access_key.to_owned(),
                    secret_key: if change.secret_key.is_empty() {
                        old.secret_key
                    } else {
                        change.secret_key.to_owned()
                    },
                    white_remote_address: change
                        .white_address
                        .map(str::to_owned)
                        .or(old.white_remote_address),
                    admin: Some(change.is_admin),
                    default_topic_perm: change
                        .default_topic
                        .map(str::to_owned)
                        .or(old.default_topic_perm),
                    default_group_perm: change
                        .default_group
                        .map(str::to_owned)
                        .or(old.default_group_perm),
                    topic_perms: list(change.topics).or(old.topic_perms),
                    group_perms: list(change.groups).or(old.group_perms),
                };
                accounts.splice(index..accounts.len().min(index + 1), [new]);
                Ok(())
            },
        )
    }

    /// Blocks.
    pub fn delete_account(&self, access_key: &str) -> Result<(), String> {
        let has_it = |file: &PlainFile| {
            file.accounts.iter().flatten().any(|account| account.access_key == access_key)
        };
        let delete = |file: &mut PlainFile| {
            has_it(file)
                .then_some(())
                .ok_or_else(|| format!("there is no account {access_key:?}"))?;
            file.accounts
                .iter_mut()
                .for_each(|accounts| accounts.retain(|account| account.access_key != access_key));
            Ok(())
        };
        self.edit(|_, file| has_it(file), delete)?;
        // A second account of the name, in another file, must not take its place.
        while self.guard.accounts.load().by_name.contains_key(access_key) {
            self.edit(|_, file| has_it(file), delete)?;
        }
        Ok(())
    }

    /// Blocks.
    pub fn set_white_list(&self, change: WhiteListChange<'_>) -> Result<(), String> {
        let meant = change.file.map_or(self.files.main.as_path(), Path::new);
        if meant != self.files.main && !self.loaded.lock().iter().any(|(path, _)| path == meant) {
            return Err(format!("{meant:?} is not one of this broker's ACL files"));
        }
        self.edit(
            |path, _| path == meant,
            |file| {
                let addresses =
                    change.addresses.split(',').filter(|address| !address.trim().is_empty());
                file.global_white_remote_addresses =
                    Some(addresses.map(|address| Some(address.trim().to_owned())).collect());
                Ok(())
            },
        )
    }

    /// Of the main file, and of each.
    pub fn versions(&self) -> (Version, BTreeMap<PathBuf, Version>) {
        let all: BTreeMap<_, _> =
            self.loaded.lock().iter().map(|(path, file)| (path.clone(), file.version())).collect();
        (all.get(&self.files.main).copied().unwrap_or_default(), all)
    }
}
