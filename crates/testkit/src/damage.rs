//! What a crash or a failing disk does to a folder.

use std::path::Path;

/// One way to ruin a file.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// Only its start is left.
    Truncation,
    /// Bits are flipped all over it.
    Scrambling,
}

impl Damage {
    /// Every way.
    pub const ALL: [Self; 2] = [Self::Truncation, Self::Scrambling];

    /// Ruins every file under `folder`.
    pub fn inflict(self, folder: &Path) {
        for entry in folder.read_dir().expect("a folder") {
            let path = entry.expect("an entry").path();
            if path.is_dir() {
                self.inflict(&path);
                continue;
            }
            let mut bytes = std::fs::read(&path).expect("a file");
            match self {
                Self::Truncation => bytes.truncate(bytes.len() / 3),
                Self::Scrambling => bytes.iter_mut().step_by(61).for_each(|byte| *byte ^= 0x55),
            }
            std::fs::write(path, bytes).expect("a file");
        }
    }
}
