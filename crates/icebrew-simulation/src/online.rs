//! An online store of one set, with faults. It keeps the rules that Redis's scripts do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use icebrew::features::{FeatureError, OnlineChange, OnlineStore, Push};

use crate::store::Faulty;

type Result<T> = std::result::Result<T, FeatureError>;
pub(crate) type Values = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stored {
    pub(crate) values: Values,
    unseen: Values,
    state: Option<Vec<u8>>,
    token: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Online(pub(crate) Arc<Mutex<Stored>>);

impl Online {
    pub(crate) fn stored(&self) -> MutexGuard<'_, Stored> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Faulty<Online> {
    /// With `push`, only if that is the one that began last.
    async fn call<T>(&self, push: Option<&Push>, work: impl FnOnce(&mut Stored) -> T + Send) -> Result<T> {
        let call = async {
            let mut stored = self.0.stored();
            match push.filter(|push| push.token != stored.token) {
                Some(push) => Err(FeatureError::Overtaken(push.set.clone())),
                None => Ok(work(&mut stored)),
            }
        };
        let failure =
            || Err(FeatureError::Online { address: "simulated".to_owned(), cause: "a simulated fault".into() });
        self.1.around(push.is_some(), call, failure).await
    }
}

#[async_trait]
impl OnlineStore for Faulty<Online> {
    async fn state(&self, _: &str) -> Result<Option<Vec<u8>>> {
        self.call(None, |stored| stored.state.clone()).await
    }

    async fn begin(&self, push: &Push) -> Result<Option<Vec<u8>>> {
        self.call(None, |stored| {
            (stored.token, stored.unseen) = (push.token.clone(), Values::new());
            stored.state.take()
        })
        .await
    }

    async fn write(&self, push: &Push, changes: Vec<OnlineChange>) -> Result<()> {
        self.call(Some(push), |stored| {
            let values = if push.replaces_all { &mut stored.unseen } else { &mut stored.values };
            for (key, value) in changes {
                values.remove(&key);
                values.extend(value.map(|value| (key, value)));
            }
        })
        .await
    }

    async fn finish(&self, push: &Push, state: &[u8]) -> Result<()> {
        self.call(Some(push), |stored| {
            if push.replaces_all {
                stored.values = std::mem::take(&mut stored.unseen);
            }
            (stored.state, stored.token) = (Some(state.to_vec()), String::new());
        })
        .await
    }

    async fn get(&self, _: &str, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.call(None, |stored| keys.iter().map(|key| stored.values.get(*key).cloned()).collect()).await
    }

    async fn count(&self, _: &str) -> Result<u64> {
        self.call(None, |stored| stored.values.len() as u64).await
    }

    async fn remove(&self, _: &str) -> Result<()> {
        self.call(None, |stored| *stored = Stored::default()).await
    }
}
