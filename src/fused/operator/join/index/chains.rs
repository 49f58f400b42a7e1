//! The list of build rows that have one key. A key with one row, which is the usual case, needs no link.

use pg_sketch_core::memory::{AllocVec, AllocatorRef, get_grown_bytes};

use crate::fused::operator::join::build_rows::{BuildRowIndex, NULL_ROW};

/// Empty, one build row, or the index of a link with `LINK_FLAG` set.
#[derive(Clone, Copy, Default)]
pub struct Chain(u32);

const LINK_FLAG: u32 = 1 << 31;

impl Chain {
    pub const EMPTY: Self = Self(NULL_ROW);

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == NULL_ROW
    }

    /// The row of a chain that has no link.
    #[inline(always)]
    pub fn get_only_row(self) -> BuildRowIndex {
        self.0
    }
}

pub struct ChainLinks<'q> {
    /// The first row of a chain, and the rest of the chain.
    links: AllocVec<'q, (BuildRowIndex, Chain)>,
    keeps_duplicates: bool,
}

impl<'q> ChainLinks<'q> {
    pub fn new(keeps_duplicates: bool, allocator: AllocatorRef<'q>) -> Self {
        Self { links: AllocVec::new_in(allocator), keeps_duplicates }
    }

    /// Whether no chain has more than one row.
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    #[inline(always)]
    pub fn push_row(&mut self, chain: &mut Chain, build_row: BuildRowIndex) {
        assert!((build_row as usize | self.links.len()) < LINK_FLAG as usize, "the memory budget limits the row count");
        if chain.is_empty() {
            *chain = Chain(build_row);
        } else if self.keeps_duplicates {
            self.links.push((build_row, *chain));
            *chain = Chain(LINK_FLAG | (self.links.len() - 1) as u32);
        }
    }

    /// Removes the first row of `chain`, which is not empty.
    #[inline(always)]
    pub fn pop_row(&self, chain: &mut Chain) -> BuildRowIndex {
        let is_link = chain.0 & LINK_FLAG != 0;
        let (build_row, rest) =
            if is_link { self.links[(chain.0 ^ LINK_FLAG) as usize] } else { (chain.0, Chain::EMPTY) };
        *chain = rest;
        build_row
    }

    pub fn get_memory_bytes(&self, new_row_count: usize) -> usize {
        get_grown_bytes(&self.links, new_row_count)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.keeps_duplicates, *self.links.allocator());
    }
}
