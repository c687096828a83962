//! An object store with faults.

use std::sync::Arc;

use opendal::raw::{
    Layer, OpCopier, OpCopy, OpCreateDir, OpDelete, OpList, OpPresign, OpRead, OpRename, OpStat, OpWrite, RpCreateDir,
    RpPresign, RpRead, RpRename, RpStat, Service, ServiceInfo, Servicer, oio,
};
use opendal::{Buffer, BytesRange, Capability, Error, ErrorKind, Metadata, OperationContext, Result};

use crate::faults::Faults;

#[derive(Debug)]
pub(crate) struct Faulty<T>(pub(crate) T, pub(crate) Arc<Faults>);

fn failure<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unexpected, "a simulated fault"))
}

impl Layer for Faulty<()> {
    fn apply_service(&self, inner: Servicer) -> Servicer {
        Arc::new(self.wrap(inner))
    }
}

impl<T> Faulty<T> {
    fn wrap<U>(&self, inner: U) -> Faulty<U> {
        Faulty(inner, Arc::clone(&self.1))
    }
}

impl Service for Faulty<Servicer> {
    type Reader = Faulty<oio::Reader>;
    type Writer = Faulty<oio::Writer>;
    type Lister = Faulty<(oio::Lister, bool)>;
    type Deleter = Faulty<oio::Deleter>;
    type Copier = oio::Copier;

    fn info(&self) -> ServiceInfo {
        self.0.info()
    }

    fn capability(&self) -> Capability {
        self.0.capability()
    }

    async fn stat(&self, context: &OperationContext, path: &str, options: OpStat) -> Result<RpStat> {
        self.1.around(false, self.0.stat(context, path, options), failure).await
    }

    fn read(&self, context: &OperationContext, path: &str, options: OpRead) -> Result<Self::Reader> {
        Ok(self.wrap(self.0.read(context, path, options)?))
    }

    fn write(&self, context: &OperationContext, path: &str, options: OpWrite) -> Result<Self::Writer> {
        Ok(self.wrap(self.0.write(context, path, options)?))
    }

    fn delete(&self, context: &OperationContext) -> Result<Self::Deleter> {
        Ok(self.wrap(self.0.delete(context)?))
    }

    fn list(&self, context: &OperationContext, path: &str, options: OpList) -> Result<Self::Lister> {
        Ok(self.wrap((self.0.list(context, path, options)?, false)))
    }

    async fn create_dir(&self, _: &OperationContext, _: &str, _: OpCreateDir) -> Result<RpCreateDir> {
        failure()
    }

    fn copy(&self, _: &OperationContext, _: &str, _: &str, _: OpCopy, _: OpCopier) -> Result<Self::Copier> {
        failure()
    }

    async fn rename(&self, _: &OperationContext, _: &str, _: &str, _: OpRename) -> Result<RpRename> {
        failure()
    }

    async fn presign(&self, _: &OperationContext, _: &str, _: OpPresign) -> Result<RpPresign> {
        failure()
    }
}

impl oio::Read for Faulty<oio::Reader> {
    async fn open(&self, range: BytesRange) -> Result<(RpRead, Box<dyn oio::ReadStreamDyn>)> {
        self.1.around(false, self.0.open(range), failure).await
    }

    async fn read(&self, range: BytesRange) -> Result<(RpRead, Buffer)> {
        self.1.around(false, self.0.read(range), failure).await
    }
}

/// An object shows only once it is closed.
impl oio::Write for Faulty<oio::Writer> {
    async fn write(&mut self, bytes: Buffer) -> Result<()> {
        self.0.write(bytes).await
    }

    async fn close(&mut self) -> Result<Metadata> {
        self.1.around(true, self.0.close(), failure).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.0.abort().await
    }
}

/// With whether it has begun.
impl oio::List for Faulty<(oio::Lister, bool)> {
    async fn next(&mut self) -> Result<Option<oio::Entry>> {
        let (lister, has_begun) = &mut self.0;
        if std::mem::replace(has_begun, true) {
            lister.next().await
        } else {
            self.1.around(false, lister.next(), failure).await
        }
    }
}

impl oio::Delete for Faulty<oio::Deleter> {
    async fn delete(&mut self, path: &str, options: OpDelete) -> Result<()> {
        let delete = async {
            self.0.delete(path, options).await?;
            self.0.close().await
        };
        self.1.around(false, delete, failure).await
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
