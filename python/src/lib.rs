//! The module `ferryline._native`. It starts calls of the library and hands over their outcomes, with
//! options and reports as JSON and rows as Arrow. The package around it has the names and the types.
//!
//! No thread of Ferryline's asks for the GIL, so none can hold up the interpreter's exit.

mod arguments;
mod boundary;
mod branch;
mod call;
mod handle;
mod loads;
mod process;
mod snapshot;
mod store;
mod transaction;
mod writes;

use pyo3::prelude::*;

/// That of the command. glibc's would outgrow the memory budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use ferryline::arrow::array::RecordBatchReader;
    use ferryline::{Schema, column_of};
    use pyo3::prelude::*;
    use pyo3::types::PyCapsule;
    use serde_json::json;

    use crate::boundary::{stream_of, without_gil};
    #[pymodule_export]
    use crate::call::Call;
    use crate::call::raise;
    #[pymodule_export]
    use crate::handle::Handle;
    #[pymodule_export]
    use crate::process::{events, metrics, wake};
    #[pymodule_export]
    use crate::store::open;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        let status = without_gil(py, || ferryline::run_command(arguments));
        (0..=u8::MAX)
            .find(|number| ExitCode::from(*number) == status)
            .unwrap_or(1)
    }

    #[pyfunction]
    fn schema_from_toml(text: &str) -> PyResult<String> {
        Ok(json!(Schema::from_toml(text).map_err(raise)?).to_string())
    }

    #[pyfunction]
    fn schema_to_toml(schema: &str) -> PyResult<String> {
        crate::arguments::parse::<Schema>(schema)
            .and_then(|schema| schema.to_toml())
            .map_err(raise)
    }

    #[pyfunction]
    fn columns_of(rows: &Bound<'_, PyCapsule>) -> PyResult<String> {
        let schema = stream_of(rows).map_err(raise)?.schema();
        let columns = schema.fields().iter().map(|field| {
            column_of(field).map(|column| (column.name.clone(), json!(column.spelling())))
        });
        Ok(json!(columns.collect::<Result<Vec<_>, _>>().map_err(raise)?).to_string())
    }
}
