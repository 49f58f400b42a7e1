//! Conversions between sketches and the arrays that the formats share: registers of one byte each, and tokens.

use crate::bits::read_u64_le;
use crate::format::SerializedValue;
use crate::interrupt::with_interrupt_checks;
use crate::key::KeyClass;
use crate::memory::{AllocVec, AllocatorRef, allocate_zeroed};
use crate::sketch::layout::PlaneLayout;
use crate::sketch::plane_code::for_each_set_bit;
use crate::sketch::planes::Planes;
use crate::sketch::{Mode, Precision, SketchBuilder, SketchView, tokens};

/// The width of a packed register, and of the rank in a token.
pub const RANK_BITS: u32 = tokens::RANK_BITS;
pub const RANK_MASK: u32 = (1 << RANK_BITS) - 1;

/// Serializes a sketch of `tokens`, each of which must be valid.
pub fn encode_tokens<'m>(
    tokens: impl Iterator<Item = u32>,
    precision: Precision,
    class: KeyClass,
    allocator: AllocatorRef<'m>,
) -> SerializedValue<'m> {
    let mut builder = SketchBuilder::new(precision, class, allocator);
    with_interrupt_checks(tokens).for_each(|token| builder.insert(tokens::token_to_hash(token)));
    builder.encode(allocator)
}

/// Serializes a sketch of `registers`, which has one element for each bucket. Clamps each register to
/// `PlaneLayout::max_register`.
pub fn encode_registers<'m>(
    registers: &[u8],
    precision: Precision,
    class: KeyClass,
    allocator: AllocatorRef<'m>,
) -> SerializedValue<'m> {
    match Planes::from_registers(registers, PlaneLayout::new(precision, class), allocator) {
        Some(planes) => SketchView::encode_planes(precision, Mode::Registers, class, None, &planes, allocator),
        None => SketchBuilder::new(precision, class, allocator).encode(allocator),
    }
}

/// Returns the highest rank of each bucket of `sketch`, including `PlaneLayout::max_rank`.
pub fn compute_registers<'m>(sketch: &SketchView, allocator: AllocatorRef<'m>) -> AllocVec<'m, u8> {
    let mut registers = allocate_zeroed(sketch.precision().bucket_count(), allocator);
    for (rank, plane) in sketch.to_planes(sketch.precision(), allocator).iter() {
        for_each_set_bit(plane, 0, |bucket| registers[bucket] = rank as u8);
    }
    registers
}

/// Fills `registers` from `packed`, which has `RANK_BITS` bits for each register, least significant bit first.
pub fn unpack_registers(packed: &[u8], registers: &mut [u8]) {
    for (bucket, register) in registers.iter_mut().enumerate() {
        let bit_offset = bucket * RANK_BITS as usize;
        *register = (read_u64_le(packed, bit_offset / 8) >> (bit_offset % 8)) as u8 & RANK_MASK as u8;
    }
}

/// Iterates over the complete little-endian 32-bit words of `bytes`.
pub fn iter_words(bytes: &[u8]) -> impl Iterator<Item = u32> + Clone {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}
