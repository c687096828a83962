//! All storage as one `ObjectStore`, for DataFusion and the Parquet reader. It only reads.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use object_store_opendal::OpendalStore;
use percent_encoding::percent_decode_str;

use crate::location::Address;
use crate::{IoError, Storage, local_path};

impl Storage {
    /// The same clients, as DataFusion and the Parquet reader take them.
    pub fn object_store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(Router(self.clone()))
    }

    /// A location's path within [`Storage::object_store`]. Its first part is the scheme.
    pub fn object_path(&self, location: &str) -> crate::Result<Path> {
        match (local_path(location), Address::of(location)) {
            (Some(path), _) => Ok(Path::from(format!("file{path}"))),
            (_, Some(address)) => Ok(Path::from(address.to_string().replacen("://", "/", 1))),
            _ => Err(IoError::UnsupportedLocation(location.to_owned())),
        }
    }
}

#[derive(Debug)]
struct Router(Storage);

impl Router {
    /// The path on the local disk, or else the location.
    fn place(path: &Path) -> Result<std::result::Result<Path, String>> {
        Ok(match path.prefix_match(&Path::from("file")) {
            Some(parts) => Ok(parts.collect()),
            None => Err(Path::from_url_path(path)?.as_ref().replacen('/', "://", 1)),
        })
    }

    fn local(&self) -> OpendalStore {
        OpendalStore::new(self.0.local.clone())
    }
}

impl std::fmt::Display for Router {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("icebrew's storage")
    }
}

impl From<IoError> for Error {
    fn from(error: IoError) -> Self {
        Self::Generic { store: "storage", source: error.into() }
    }
}

fn only_reads() -> Error {
    Error::NotSupported { source: "this store only reads files by name".into() }
}

#[async_trait]
impl ObjectStore for Router {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let location = match Self::place(path)? {
            Ok(local) => return self.local().get_opts(&local, options).await,
            Err(location) => location,
        };
        let (operator, key) = self.0.reach(&location).await?;
        let mut found = OpendalStore::new(operator).get_opts(&key.into(), options).await.map_err(|error| {
            let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
            cause.map(crate::plain).map_or(error, |cause| crate::failed("read", &location)(cause).into())
        })?;
        found.meta.location = path.clone();
        Ok(found)
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let location = match Self::place(path)? {
            Ok(local) => format!("/{}", percent_decode_str(local.as_ref()).decode_utf8_lossy()),
            Err(location) => location,
        };
        Ok(self.0.read_ranges(&location, ranges.to_vec()).await?)
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(only_reads())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(only_reads())
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([Err(only_reads())]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([Err(only_reads())]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(only_reads())
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(only_reads())
    }
}
