//! The id that a controller has given this broker: `brokerIdentity`, which is `cluster#name#id`.
//!
//! While an id is being claimed, `brokerIdentity-temp` has the same and `#checkCode`, so that a
//! claim which a crash cut short is repeated and no id is wasted.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::Disk;

#[derive(Debug, Clone)]
pub struct Claim {
    pub id: u64,
    /// `None` once the controller has granted it.
    pub check_code: Option<String>,
}

#[derive(Debug, Clone)]
pub struct IdentityFile {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    pub cluster: String,
    pub name: String,
}

impl IdentityFile {
    fn pending_path(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push("-temp");
        path.into()
    }

    pub fn load(&self) -> io::Result<Option<Claim>> {
        for path in [self.path.clone(), self.pending_path()] {
            let Some(bytes) = self.disk.read_file(&path)? else { continue };
            let (text, prefix) =
                (String::from_utf8_lossy(&bytes), format!("{}#{}#", self.cluster, self.name));
            let claim = text.trim().strip_prefix(&prefix).and_then(|rest| {
                let (id, code) =
                    rest.split_once('#').map_or((rest, None), |(id, code)| (id, Some(code)));
                Some(Claim { id: id.parse().ok()?, check_code: code.map(str::to_owned) })
            });
            return claim.map(Some).ok_or_else(|| {
                let message = format!(
                    "{} holds {text:?}, but brokerClusterName and brokerName call for {prefix:?} and an id",
                    path.display()
                );
                io::Error::new(io::ErrorKind::InvalidData, message)
            });
        }
        Ok(None)
    }

    pub fn save(&self, claim: &Claim) -> io::Result<()> {
        let text = format!("{}#{}#{}", self.cluster, self.name, claim.id);
        match &claim.check_code {
            Some(code) => {
                self.disk.replace_file(&self.pending_path(), format!("{text}#{code}").as_bytes())
            }
            None => {
                self.disk.replace_file(&self.path, text.as_bytes())?;
                self.disk.remove(&self.pending_path())
            }
        }
    }
}
