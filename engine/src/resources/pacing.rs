//! Keeps long work on rows from holding up a runtime's other tasks.

use ferryline_formats::values::BATCH_ROWS;

/// Lets other tasks run now and then during a long loop over rows.
pub async fn pace(row: usize) {
    if row % BATCH_ROWS == BATCH_ROWS - 1 {
        tokio::task::yield_now().await;
    }
}
