//! What is known to be wrong with a chain, and how far its repair has come.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{Result, committed::describe_loss, folders::NOTE_FILE, replace};
use crate::{api::Damage, chain::Height};

/// The first lines of a note. The number is its version.
const USABLE: &str = "1 usable";
const UNUSABLE: &str = "1 unusable";
/// RocksDB quotes keys, which may be long.
const CAUSE_CHARS: usize = 400;

/// Word of damage that outlasts the process.
pub(super) struct Note {
    /// Whether a node may go on with this chain while it makes the copy.
    pub is_usable: bool,
    pub cause: String,
}

impl Note {
    pub fn read(chain: &Path) -> Option<Self> {
        // One that is there counts even if it cannot be read.
        let path = chain.join(NOTE_FILE);
        path.symlink_metadata().ok()?;
        let bytes = fs::read(path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let (kind, cause) = text.split_once('\n').unwrap_or(("", "an unknown fault"));
        Some(Self {
            is_usable: kind != UNUSABLE,
            cause: brief(chain, cause),
        })
    }

    pub fn write(&self, chain: &Path) -> Result<()> {
        let kind = if self.is_usable { USABLE } else { UNUSABLE };
        let text = format!("{kind}\n{}\n", self.cause);
        replace(&chain.join(NOTE_FILE), text.as_bytes()).map(drop)
    }
}

/// Any client may read a cause in the status, so it does not say where the home is.
pub(super) fn brief(chain: &Path, cause: &str) -> String {
    let data = chain.parent().unwrap_or(chain).to_string_lossy();
    let cause = cause.trim().replace(&*data, "data");
    cause.chars().take(CAUSE_CHARS).collect()
}

/// Blocks that were committed and are gone from the end of the chain.
pub(super) struct Loss {
    pub committed: Height,
    /// Unknown if they simply are not there.
    pub cause: Option<String>,
}

impl Loss {
    pub fn describe(&self, height: Height) -> String {
        let missing = describe_loss(height, self.committed);
        match &self.cause {
            Some(cause) if height < self.committed => format!("{missing} ({cause})"),
            None if height < self.committed => missing,
            Some(cause) => cause.clone(),
            None => "blocks were missing".into(),
        }
    }
}

#[derive(Default)]
struct State {
    /// The first damage found in the chain that is in use.
    cause: Option<String>,
    /// Whether that was known when the chain was opened, and so is being borne already.
    is_borne: bool,
    needs_restart: bool,
    loss: Option<Loss>,
    copied: Height,
    obstacle: Option<String>,
    kept: Vec<String>,
}

pub(crate) struct Health {
    folder: PathBuf,
    state: Mutex<State>,
}

impl Health {
    /// `cause` is damage that is known already.
    pub(super) fn new(folder: &Path, cause: Option<String>) -> Self {
        let state = State {
            is_borne: cause.is_some(),
            cause,
            ..State::default()
        };
        Self {
            folder: folder.into(),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_note(&self, is_usable: bool, cause: String) {
        // Without it, the next start only has to find the damage again.
        if let Err(error) = (Note { is_usable, cause }).write(&self.folder) {
            tracing::warn!("cannot record the damage: {error}");
        }
    }

    pub(super) fn on_damage(&self, cause: &str) {
        let cause = brief(&self.folder, cause);
        {
            let mut state = self.state();
            if state.cause.is_some() {
                return;
            }
            state.cause = Some(cause.clone());
        }
        tracing::error!("the stored chain is damaged: {cause}");
        self.write_note(true, cause);
    }

    /// RocksDB takes no more writes once a compaction has met damage, until it is opened so as to
    /// bear that. If it was opened so already, this chain is of no more use.
    pub(super) fn on_failed_write(&self) {
        let mut state = self.state();
        state.needs_restart = true;
        let borne = state.cause.clone().filter(|_| state.is_borne);
        // A disk that hangs must not hold up `status` and `/ready`.
        drop(state);
        if let Some(cause) = borne {
            self.write_note(false, cause);
        }
    }

    /// A start reads all of the state, and so finds this by itself.
    pub(super) fn on_unreadable_state(&self) {
        self.state().needs_restart = true;
    }

    /// Whether damage has been met that stops the replica, and that a new start will deal with.
    pub fn needs_restart(&self) -> bool {
        self.state().needs_restart
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.state().cause.is_some()
    }

    /// A sound copy has taken the chain's place.
    pub(super) fn on_mended(&self) {
        let mut state = self.state();
        *state = State {
            loss: state.loss.take(),
            kept: std::mem::take(&mut state.kept),
            ..State::default()
        };
    }

    pub(super) fn set_loss(&self, loss: Option<Loss>) {
        self.state().loss = loss;
    }

    /// The last block that was committed, while some up to it are being fetched again.
    pub fn lost_until(&self) -> Option<Height> {
        self.state().loss.as_ref().map(|loss| loss.committed)
    }

    pub(super) fn set_copied(&self, height: Height) {
        self.state().copied = height;
    }

    pub(super) fn set_obstacle(&self, obstacle: Option<String>) {
        let obstacle = obstacle.map(|text| brief(&self.folder, &text));
        let before = std::mem::replace(&mut self.state().obstacle, obstacle.clone());
        if let Some(obstacle) = obstacle.filter(|now| before.as_ref() != Some(now)) {
            tracing::warn!("the repair is held up: {obstacle}");
        }
    }

    pub(super) fn set_kept(&self, names: Vec<String>) {
        self.state().kept = names;
    }

    pub fn kept(&self) -> Vec<String> {
        self.state().kept.clone()
    }

    /// For a node whose head is at `height`.
    pub fn damage(&self, height: Height) -> Option<Damage> {
        let state = self.state();
        let (cause, mended_height, needed_height) = match (&state.loss, &state.cause) {
            (Some(loss), _) => (loss.describe(height), height, loss.committed.max(height)),
            (None, Some(cause)) => (cause.clone(), state.copied, height),
            (None, None) => return None,
        };
        Some(Damage {
            cause,
            mended_height,
            needed_height,
            obstacle: state.obstacle.clone(),
        })
    }
}
