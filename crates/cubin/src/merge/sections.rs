//! Writes the contents of sections, filling their holes.

use foldhash::{HashMap, HashMapExt};

use super::Merger;
use crate::lines::Header;
use crate::piece::{Hole, Linked, Name, Run, Share, Shared};
use crate::{Error, Result, misfit};

/// The functions' shares of the joined sections.
pub(super) struct Shares<'a> {
    /// By section index and run, each with its piece's index.
    waiting: HashMap<(u32, u8), Vec<(usize, &'a Share<'a>)>>,
    /// For each piece, where its shares start in the sections written so far.
    starts: Vec<Vec<(u32, u64)>>,
    early_frame_starts: Vec<u64>,
}

impl Shares<'_> {
    pub fn all_placed(&self) -> bool {
        self.waiting.is_empty()
    }
}

impl<'a> Merger<'a> {
    pub(super) fn shares(&self) -> Result<Shares<'a>> {
        let mut waiting = HashMap::<_, Vec<_>>::new();
        for (index, piece) in self.pieces.iter().enumerate() {
            for share in &piece.shares {
                let section = self.section_index(index, share.section)?;
                waiting.entry((section, share.run)).or_default().push((index, share));
            }
        }
        let sizes = self.pieces.iter().map(|piece| piece.early_frame_size);
        let starts =
            sizes.scan(0u64, |sum, size| Some(std::mem::replace(sum, sum.wrapping_add(size))));
        Ok(Shares {
            waiting,
            starts: vec![Vec::new(); self.pieces.len()],
            early_frame_starts: starts.collect(),
        })
    }

    pub(super) fn write_linked(
        &self,
        piece: usize,
        linked: &Linked,
        shares: &Shares<'_>,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let start = to.len();
        to.extend_from_slice(&linked.bytes);
        for &(at, hole) in &linked.holes {
            let field = to.get_mut(start + at as usize..).ok_or(Error::Malformed)?;
            match hole {
                Hole::Symbol(name) => {
                    *chunk(field)? = self.symbol_index(piece, name)?.to_le_bytes()
                }
                Hole::Section(name) => {
                    *chunk(field)? = self.section_index(piece, name)?.to_le_bytes();
                }
                Hole::EarlyFrameOffset => add(field, shares.early_frame_starts[piece])?,
                Hole::Offset(name) => {
                    let section = self.section_index(piece, name)?;
                    let share = shares.starts[piece].iter().find(|&&(of, _)| of == section);
                    add(field, share.ok_or(Error::Malformed)?.1)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_joined(
        &self,
        section: u32,
        runs: &[Run],
        shares: &mut Shares<'_>,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let start = to.len();
        let mut has_inlining = false;
        for (number, run) in (0..=u8::MAX).zip(runs) {
            if let Run::Fixed(bytes) | Run::Header(bytes) = run {
                to.extend_from_slice(bytes);
                continue;
            }
            let mut members = shares.waiting.remove(&(section, number)).unwrap_or_default();
            match run {
                Run::Backward => members.reverse(),
                Run::BySymbol => {
                    members.sort_by_cached_key(|it| self.symbol_index(it.0, Name::OWN).ok())
                }
                _ => {}
            }
            for (piece, share) in members {
                shares.starts[piece].push((section, (to.len() - start) as u64));
                match &share.data {
                    Shared::Linked(linked) => self.write_linked(piece, linked, shares, to)?,
                    Shared::Lines(sequence) => {
                        has_inlining |= sequence.has_inlining();
                        sequence.write(to);
                    }
                }
            }
        }
        if let Some(Run::Header(header)) = runs.first() {
            if Header::expects_inlining(header)? != has_inlining {
                return misfit("the line table's header is for other code");
            }
            let length = u32::try_from((to.len() - start).saturating_sub(4));
            *chunk(&mut to[start..])? = length.map_err(|_| Error::Malformed)?.to_le_bytes();
        }
        // ptxas would have left the section out.
        if to.len() == start {
            return misfit("no function adds to a shared section");
        }
        Ok(())
    }
}

fn add(field: &mut [u8], offset: u64) -> Result<()> {
    chunk(field).map(|field| *field = u64::from_le_bytes(*field).wrapping_add(offset).to_le_bytes())
}

fn chunk<const N: usize>(bytes: &mut [u8]) -> Result<&mut [u8; N]> {
    bytes.first_chunk_mut().ok_or(Error::Malformed)
}
