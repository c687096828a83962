//! `to_timestamp` of a text column promises the session's zone and leaves it out, which fails the query.

use arrow::array::make_array;
use arrow::datatypes::DataType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Zoned(pub(super) ScalarUDF);

impl ScalarUDFImpl for Zoned {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self(self.0.inner().with_updated_config(config)?).into())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let promised = arguments.return_type().clone();
        Ok(match self.0.inner().invoke_with_args(arguments)? {
            // The instants are right, so a cast would move them.
            ColumnarValue::Array(times) => {
                make_array(times.to_data().into_builder().data_type(promised).build()?).into()
            }
            constant => constant,
        })
    }
}
