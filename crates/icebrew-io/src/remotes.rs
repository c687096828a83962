//! The clients of remote storage: one for each bucket, and one for each folder that a catalog gave credentials for.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use icebrew_core::Secret;
use opendal::Operator;

use crate::location::Address;
use crate::{Result, Storage, StorageSettings, failed, is_within};

/// For credentials that do not say when they expire. No service gives less.
const SHORTEST_LIFE: Duration = Duration::from_secs(15 * 60);

/// Credentials from a catalog, as Iceberg's file properties, such as `s3.access-key-id`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant(pub BTreeMap<String, Secret>);

/// Gives a new [`Grant`] before the old one expires.
#[async_trait]
pub trait Grantor: Debug + Send + Sync {
    async fn renew(&self) -> std::io::Result<Grant>;
}

#[derive(Debug)]
pub(crate) struct Remotes {
    pub(crate) settings: StorageSettings,
    buckets: Mutex<HashMap<String, Operator>>,
    folders: Mutex<BTreeMap<String, Arc<Granted>>>,
}

#[derive(Debug)]
struct Granted {
    grantor: Box<dyn Grantor>,
    /// With when to renew it.
    client: tokio::sync::Mutex<(Operator, SystemTime)>,
}

impl Grant {
    /// Half-way, so that a download that has just begun can end.
    fn renewal_time(&self) -> SystemTime {
        let ends = self.0.iter().filter(|(key, _)| key.contains("expires-at"));
        let end = ends.filter_map(|(_, millis)| millis.expose().parse().ok()).min().map(Duration::from_millis);
        let now = SystemTime::now();
        now + end.map_or(SHORTEST_LIFE, |end| (UNIX_EPOCH + end).duration_since(now).unwrap_or_default()) / 2
    }
}

impl Remotes {
    pub(crate) fn new(settings: StorageSettings) -> Self {
        Self { settings, buckets: Mutex::default(), folders: Mutex::default() }
    }

    pub(crate) async fn operator(&self, address: Address<'_>) -> Result<Operator> {
        let location = address.to_string();
        // In reverse, the innermost folder comes first.
        let granted = locked(&self.folders)
            .iter()
            .rfind(|(folder, _)| is_within(&location, folder))
            .map(|(_, granted)| Arc::clone(granted));
        if let Some(granted) = granted {
            let mut client = granted.client.lock().await;
            if client.1 <= SystemTime::now() {
                let grant = granted.grantor.renew().await.map_err(failed("renew the credentials for", &location))?;
                *client = self.connect(address, &grant)?;
            }
            return Ok(client.0.clone());
        }
        let (mut buckets, bucket) = (locked(&self.buckets), Address { key: "", ..address }.to_string());
        if !buckets.contains_key(&bucket) {
            buckets.insert(bucket.clone(), self.settings.connect(address)?);
        }
        Ok(buckets[&bucket].clone())
    }

    fn connect(&self, address: Address, grant: &Grant) -> Result<(Operator, SystemTime)> {
        Ok((self.settings.with_properties(grant).connect(address)?, grant.renewal_time()))
    }
}

impl Storage {
    /// Reaches `bucket`, such as `lake://events`, through any of OpenDAL's services.
    pub fn mount(&self, bucket: &str, operator: Operator) -> Result<()> {
        let address = Address::of(bucket).ok_or_else(|| crate::IoError::UnsupportedLocation(bucket.to_owned()))?;
        locked(&self.remotes.buckets).insert(Address { key: "", ..address }.to_string(), operator);
        Ok(())
    }

    /// Uses `grant` for all below `folder`, in place of the settings' credentials.
    pub fn accept(&self, folder: &str, grant: &Grant, grantor: impl Grantor + 'static) -> Result<()> {
        let Some(address) = Address::of(folder).filter(|_| !grant.0.is_empty()) else { return Ok(()) };
        let granted = Granted { grantor: Box::new(grantor), client: self.remotes.connect(address, grant)?.into() };
        locked(&self.remotes.folders).insert(address.to_string(), Arc::new(granted));
        Ok(())
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
