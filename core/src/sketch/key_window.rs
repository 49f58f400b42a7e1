//! The sketch of a FIFO queue of keys.
//!
//! A bit or token remains in the sketch until the last key that produced it is removed, so the window stores only the
//! last queue position of each bit and token.

use hashbrown::HashTable;

use super::layout::PlaneLayout;
use super::planes::Planes;
use super::{Mode, Precision, SketchView, estimate, tokens};
use crate::format::SerializedValue;
use crate::hash::fmix64;
use crate::interrupt::with_interrupt_checks;
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef};

pub struct KeyWindow<'m> {
    /// The hash family can change only while the window is empty.
    pub class: KeyClass,
    precision: Precision,
    /// The queue position of the oldest key.
    oldest_position: u64,
    /// The queue position of the next key to be pushed.
    next_position: u64,
    /// All tokens in the window, or else more than `max_token_count` of the latest tokens.
    token_positions: LastPositionMap<'m>,
    /// Created when the number of tokens first exceeds `max_token_count`.
    window_planes: Option<WindowPlanes<'m>>,
}

impl<'m> KeyWindow<'m> {
    pub fn new(precision: Precision, class: KeyClass, allocator: AllocatorRef<'m>) -> Self {
        Self {
            class,
            precision,
            oldest_position: 0,
            next_position: 0,
            token_positions: LastPositionMap(HashTable::new_in(allocator)),
            window_planes: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.oldest_position == self.next_position
    }

    pub fn push(&mut self, hash: u64) {
        let (token, max_token_count) = (tokens::hash_to_token(hash), self.precision.max_token_count());
        self.token_positions.record_position(token, self.next_position);
        match &mut self.window_planes {
            Some(window_planes) => window_planes.insert_token(token, self.next_position),
            None if self.token_positions.0.len() > max_token_count => {
                let layout = PlaneLayout::new(self.precision, self.class);
                self.window_planes = Some(WindowPlanes::from_tokens(&self.token_positions, layout))
            }
            None => {}
        }
        if self.token_positions.0.len() > 2 * max_token_count {
            self.token_positions.retain_latest(max_token_count + 1);
        }
        self.next_position += 1;
    }

    /// Removes the oldest key. `hash` must be the hash of that key.
    pub fn pop(&mut self, hash: u64) {
        let token = tokens::hash_to_token(hash);
        self.token_positions.remove_if_last(token, self.oldest_position);
        if let Some(window_planes) = &mut self.window_planes {
            window_planes.remove_token(token, self.oldest_position);
        }
        self.oldest_position += 1;
        if self.is_empty() {
            // The next key can set a class with another layout.
            self.window_planes = None;
        }
    }

    /// Returns `None` while the window has at most `max_token_count` tokens.
    fn get_dense_planes(&self) -> Option<&Planes<'m>> {
        self.window_planes
            .as_ref()
            .filter(|_| self.token_positions.0.len() > self.precision.max_token_count())
            .map(|window_planes| &window_planes.planes)
    }

    pub fn estimate_cardinality(&self) -> f64 {
        match self.get_dense_planes() {
            Some(planes) => estimate::maximize_likelihood(planes.layout(), Mode::Planes, &planes.compute_popcounts()),
            None => self.token_positions.0.len() as f64,
        }
    }

    pub fn encode<'o>(&self, allocator: AllocatorRef<'o>) -> SerializedValue<'o> {
        if let Some(planes) = self.get_dense_planes() {
            return SketchView::encode_planes(self.precision, Mode::Planes, self.class, None, planes, allocator);
        }
        let write_tokens = |output: &mut [[u8; 4]]| {
            output
                .iter_mut()
                .zip(&self.token_positions.0)
                .for_each(|(output, entry)| *output = entry.item.to_le_bytes())
        };
        SketchView::encode_tokens(self.precision, self.class, self.token_positions.0.len(), write_tokens, allocator)
    }
}

/// The planes of a window, and the last queue position of each set bit.
struct WindowPlanes<'m> {
    planes: Planes<'m>,
    bit_positions: LastPositionMap<'m>,
}

impl<'m> WindowPlanes<'m> {
    fn from_tokens(tokens: &LastPositionMap<'m>, layout: PlaneLayout) -> Self {
        let allocator = *tokens.0.allocator();
        let mut window_planes = Self {
            planes: Planes::new(layout, allocator),
            bit_positions: LastPositionMap(HashTable::new_in(allocator)),
        };
        tokens.0.iter().for_each(|entry| window_planes.insert_token(entry.item, entry.position));
        window_planes
    }

    /// Returns the rank and bucket of `token`, and the index of its bit in the bit matrix.
    fn locate_bit(&self, token: u32) -> (usize, usize, u32) {
        let layout = self.planes.layout();
        let (rank, bucket) = layout.split_hash(tokens::token_to_hash(token));
        (rank, bucket, (rank << layout.precision().get() | bucket) as u32)
    }

    fn insert_token(&mut self, token: u32, position: u64) {
        let (rank, bucket, bit_index) = self.locate_bit(token);
        self.planes.set_bucket(rank, bucket);
        self.bit_positions.record_position(bit_index, position);
    }

    fn remove_token(&mut self, token: u32, position: u64) {
        let (rank, bucket, bit_index) = self.locate_bit(token);
        if self.bit_positions.remove_if_last(bit_index, position) {
            self.planes.clear_bucket(rank, bucket);
        }
    }
}

struct PositionEntry {
    item: u32,
    position: u64,
}

/// Maps each item, a token or a bit index, to the last queue position at which the item occurred.
struct LastPositionMap<'m>(HashTable<PositionEntry, AllocatorRef<'m>>);

impl LastPositionMap<'_> {
    fn record_position(&mut self, item: u32, position: u64) {
        let table_entry =
            self.0.entry(fmix64(item.into()), |entry| entry.item == item, |entry| fmix64(entry.item.into()));
        let entry = table_entry.or_insert(PositionEntry { item, position }).into_mut();
        entry.position = entry.position.max(position);
    }

    /// Removes `item` if its last position is `position`. Returns whether `item` was removed.
    fn remove_if_last(&mut self, item: u32, position: u64) -> bool {
        self.0
            .find_entry(fmix64(item.into()), |entry| entry.position == position)
            .map(|table_entry| table_entry.remove())
            .is_ok()
    }

    /// Retains the `count` items with the highest positions. `count` must be less than the number of items.
    fn retain_latest(&mut self, count: usize) {
        let mut positions = AllocVec::with_capacity_in(self.0.len(), *self.0.allocator());
        positions.extend(with_interrupt_checks(self.0.iter()).map(|entry| entry.position));
        let (_, &mut min_retained_position, _) = positions.select_nth_unstable(self.0.len() - count);
        self.0.retain(|entry| entry.position >= min_retained_position);
    }
}
