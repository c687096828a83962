//! A set as one Redis hash, or in a cluster as several. The state of its pushes lies in the same hash, so it is lost
//! whenever the values are.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use icebrew_core::Secret;
use itertools::Itertools;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Cmd, FromRedisValue, IntoConnectionInfo, RedisError, cmd};
use serde::Deserialize;

use super::{Change, OnlineStore, Push};
use crate::{FeatureError, Result, invalid};

const CLUSTER_SHARDS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Lua's `unpack` takes under 8,000 values.
const MOST_CHANGES: usize = 2000;

/// It holds a finished push's state, which is JSON, or the token of the push that has begun.
const STATE: &str = r"\state";

// KEYS are the hash and its successor. ARGV start with `STATE` and the push's token.
const BEGIN: &str = "local state = redis.call('HGET', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('UNLINK', KEYS[2])
return state";
const WRITE: &str = "if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
redis.call(ARGV[3], KEYS[tonumber(ARGV[4])], unpack(ARGV, 5))
return 1";
const FINISH: &str = "if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
if ARGV[4] == '1' then
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
  redis.call('UNLINK', KEYS[1])
  redis.call('RENAME', KEYS[2], KEYS[1])
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedisSettings {
    /// `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS.
    pub url: Secret,
    /// Redis's, in place of one in the URL.
    pub password: Option<Secret>,
    /// Whether `url` names a node of a Redis Cluster. By default, no.
    #[serde(default)]
    pub cluster: bool,
    /// What the name of every key starts with. By default, `icebrew`, or in a named project `icebrew:NAME`.
    pub prefix: Option<String>,
}

#[derive(Clone)]
enum Connection {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

pub struct RedisStore {
    connection: Connection,
    /// Without credentials.
    address: String,
    prefix: String,
    shards: usize,
}

impl RedisStore {
    pub async fn connect(settings: &RedisSettings) -> Result<Self> {
        // The library's own error may quote the URL.
        let Ok(mut info) = settings.url.expose().into_connection_info() else {
            return invalid("the online store's `url` is not of the form redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]");
        };
        if let Some(password) = &settings.password {
            let login = info.redis_settings().clone().set_password(password.expose());
            info = info.set_redis_settings(login);
        }
        let address = info.addr().to_string();
        let connect = async {
            if settings.cluster {
                let client = ClusterClient::builder([info])
                    .connection_timeout(CONNECT_TIMEOUT)
                    .response_timeout(RESPONSE_TIMEOUT)
                    .build()?;
                return client.get_async_connection().await.map(Connection::Cluster);
            }
            let config = ConnectionManagerConfig::new().set_number_of_retries(2);
            let config =
                config.set_connection_timeout(Some(CONNECT_TIMEOUT)).set_response_timeout(Some(RESPONSE_TIMEOUT));
            ConnectionManager::new_with_config(redis::Client::open(info)?, config).await.map(Connection::Single)
        };
        let connection = connect.await.map_err(|cause| failure(&address, cause))?;
        let prefix = settings.prefix.clone().unwrap_or_else(|| "icebrew".to_owned());
        Ok(Self { connection, address, prefix, shards: if settings.cluster { CLUSTER_SHARDS } else { 1 } })
    }

    async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        let reply = match self.connection.clone() {
            Connection::Single(mut connection) => command.query_async(&mut connection).await,
            Connection::Cluster(mut connection) => command.query_async(&mut connection).await,
        };
        reply.map_err(|cause| failure(&self.address, cause))
    }

    async fn on_each_shard<T: FromRedisValue>(&self, command: impl Fn(usize) -> Cmd) -> Result<Vec<T>> {
        try_join_all((0..self.shards).map(|shard| self.query(command(shard))).collect_vec()).await
    }

    /// The braces keep a hash and its successor on one node.
    fn hash(&self, set: &str, shard: usize) -> String {
        format!("{}:{{{set}:{shard}}}", self.prefix)
    }

    fn shard_of(&self, key: &[u8]) -> usize {
        if self.shards == 1 { 0 } else { crc32fast::hash(key) as usize % self.shards }
    }

    fn on_hash(&self, name: &str, set: &str, shard: usize, arguments: impl redis::ToRedisArgs) -> Cmd {
        let mut command = cmd(name);
        command.arg(self.hash(set, shard)).arg(arguments);
        command
    }

    fn script(&self, script: &str, push: &Push, shard: usize, arguments: impl redis::ToRedisArgs) -> Cmd {
        let (mut command, hash) = (cmd("EVAL"), self.hash(&push.set, shard));
        command.arg(script).arg(2).arg(&hash).arg(successor(&hash)).arg(STATE).arg(&push.token).arg(arguments);
        command
    }
}

const NOTHING: Option<&str> = None;

fn successor(hash: &str) -> String {
    format!("{hash}:next")
}

fn failure(address: &str, cause: RedisError) -> FeatureError {
    let cause =
        if cause.redirect_node().is_some() { "it is a cluster; set `cluster = true`".into() } else { cause.into() };
    FeatureError::Online { address: address.to_owned(), cause }
}

fn finished_state(of_shards: Vec<Option<Vec<u8>>>) -> Option<Vec<u8>> {
    of_shards.into_iter().all_equal_value().ok()?.filter(|state| state.starts_with(b"{"))
}

fn unless_overtaken(push: &Push, accepted: Vec<bool>) -> Result<()> {
    if accepted.contains(&false) { Err(FeatureError::Overtaken(push.set.clone())) } else { Ok(()) }
}

#[async_trait]
impl OnlineStore for RedisStore {
    async fn state(&self, set: &str) -> Result<Option<Vec<u8>>> {
        self.on_each_shard(|shard| self.on_hash("HGET", set, shard, STATE)).await.map(finished_state)
    }

    async fn begin(&self, push: &Push) -> Result<Option<Vec<u8>>> {
        self.on_each_shard(|shard| self.script(BEGIN, push, shard, NOTHING)).await.map(finished_state)
    }

    async fn write(&self, push: &Push, changes: Vec<Change>) -> Result<()> {
        let mut writes = Vec::new();
        for ((shard, is_set), changes) in
            changes.iter().into_group_map_by(|(key, value)| (self.shard_of(key), value.is_some()))
        {
            for changes in changes.chunks(MOST_CHANGES) {
                let arguments = (if is_set { "HSET" } else { "HDEL" }, 1 + u8::from(push.replaces_all), changes);
                writes.push(self.query(self.script(WRITE, push, shard, arguments)));
            }
        }
        unless_overtaken(push, try_join_all(writes).await?)
    }

    async fn finish(&self, push: &Push, state: &[u8]) -> Result<()> {
        unless_overtaken(
            push,
            self.on_each_shard(|shard| self.script(FINISH, push, shard, (state, push.replaces_all))).await?,
        )
    }

    async fn get(&self, set: &str, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        if self.shards == 1 && !keys.is_empty() {
            return self.query(self.on_hash("HMGET", set, 0, keys)).await;
        }
        let places = (0..keys.len()).into_group_map_by(|&place| self.shard_of(keys[place]));
        let read = |(&shard, places): (&usize, &Vec<usize>)| {
            self.on_hash("HMGET", set, shard, places.iter().map(|&place| keys[place]).collect_vec())
        };
        let replies: Vec<Vec<_>> =
            try_join_all(places.iter().map(read).map(|command| self.query(command)).collect_vec()).await?;
        let mut values = vec![None; keys.len()];
        places.values().flatten().zip(replies.into_iter().flatten()).for_each(|(&place, value)| values[place] = value);
        Ok(values)
    }

    async fn count(&self, set: &str) -> Result<u64> {
        let lengths: Vec<u64> = self.on_each_shard(|shard| self.on_hash("HLEN", set, shard, NOTHING)).await?;
        Ok(lengths.into_iter().map(|length| length.saturating_sub(1)).sum())
    }

    async fn remove(&self, set: &str) -> Result<()> {
        self.on_each_shard::<()>(|shard| self.on_hash("UNLINK", set, shard, successor(&self.hash(set, shard))))
            .await
            .map(drop)
    }
}
