//! The files that hold the whole of what a read has cut. They lie in the session's folder, and go with it.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::task::spawn_blocking;

use super::home::Home;
use crate::output::Excerpt;

/// Past either of these, the oldest files are removed.
const MAX_FILES: usize = 100;
const MAX_TOTAL_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct SavedOutputs {
    /// With their sizes, oldest first.
    files: VecDeque<(PathBuf, u64)>,
}

impl SavedOutputs {
    /// Saves the text of the read that began at `cursor`.
    pub async fn save(
        &mut self,
        home: &Arc<Home>,
        cursor: u64,
        text: Arc<Excerpt>,
    ) -> io::Result<PathBuf> {
        home.restore_files().await?;
        let path = home.path(&format!("output-{cursor}.txt"));
        self.files.retain(|(saved, _)| *saved != path);
        let writer = home.clone();
        let target = path.clone();
        let bytes = spawn_blocking(move || writer.as_user(|| write(&target, &text))).await??;
        self.files.push_back((path.clone(), bytes));

        while self.is_over_a_limit()
            && let Some((oldest, _)) = self.files.pop_front()
        {
            let home = home.clone();
            // A command may have removed it.
            let _ = spawn_blocking(move || home.as_user(|| fs::remove_file(oldest))).await;
        }
        Ok(path)
    }

    fn is_over_a_limit(&self) -> bool {
        let total_bytes: u64 = self.files.iter().map(|(_, bytes)| bytes).sum();
        self.files.len() > MAX_FILES || total_bytes > MAX_TOTAL_BYTES
    }
}

/// Returns the file's size. On a full disk it leaves none.
fn write(path: &Path, text: &Excerpt) -> io::Result<u64> {
    let _ = fs::remove_file(path);
    let mut file = File::create_new(path)?;
    if let Err(error) = text.write_whole(&mut file) {
        let _ = fs::remove_file(path);
        return Err(error);
    }
    Ok(file.metadata()?.len())
}
