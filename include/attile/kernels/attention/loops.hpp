// The vector loops that attention is made of. They alone are compiled for each instruction set (loops/*.inl); the
// code that walks the blocks and panels, in this folder, is compiled once and calls them through this table.
#pragma once

#include "attile/kernels/attention/workspace.hpp"
#include "attile/kernels/product.hpp"
#include "attile/kernels/rows.hpp"

namespace attile::kernels {

/// The scores of some rows for some keys of one block, with either the rows or the keys in the vector lanes.
template <class Real>
struct Tile {
  Real* scores;  ///< of the first row, for the block's first key
  Index step;    ///< to the next key if rows are in the lanes, and otherwise to the next row
  bool rows_in_lanes;
  Range rows;   ///< counted from the task's first; whole vectors, if they are in the lanes
  Index block;  ///< the block's first key
  Range keys;   ///< within the block

  /// One element, once the scores are weights, and perhaps paired up.
  Real weight(Index row, Index key, bool is_paired) const {
    const Index place = !is_paired ? key : rows_in_lanes ? key & -2 : key / 2;
    const Real* element =
        scores + (rows_in_lanes ? place * step + (row - rows.begin) : (row - rows.begin) * step + place);
    if (!is_paired) return *element;
    std::uint32_t pair = 0;
    std::memcpy(&pair, element, sizeof pair);
    return std::bit_cast<float>(key % 2 == 0 ? pair << 16 : pair & 0xFFFF'0000);
  }

  /// The keys of the vectors that hold `some`.
  Range covering(Range some, Index lanes) const {
    return rows_in_lanes ? some : Range{some.begin & -lanes, (some.end + lanes - 1) & -lanes};
  }
};

enum class Contents : std::uint8_t { zeros, numbers, maybe_minus_infinity };

/// How the products of a few rows go through them. One spare row in a group is cheaper than two more passes.
struct RowPasses {
  Index groups, pairs, singles;
};
constexpr RowPasses row_passes(Isa isa, Index rows) {
  const Index together = tile_shape(isa).dot_rows;
  if (together == 1) return {0, 0, rows};
  const Index groups = (rows + 1) / together, rest = std::max<Index>(rows - groups * together, 0);
  return {groups, rest / 2, rest % 2};
}

/// Keys or values of one block whose rows are evenly spaced.
struct KeyRun {
  std::byte* first;
  Index step;
  Range keys;

  std::byte* at(Index key) const { return first + (key - keys.begin) * step; }
  KeyRun within(Range limits) const {
    const Range part = keys.within(limits);
    return {at(part.begin), step, part};
  }
};

/// scores[row * tile_keys + key] = q[row] . k[key]. It may write a few keys past the last.
template <class Real>
struct Dots {
  Index rows;  ///< q and scores have room for one more
  const Real* q;
  Index q_step, dim;
  Real* scores;
};

/// sums[row] = sums[row] * keep[row] + weights[row] . v
template <class Real>
struct Weighing {
  Index rows;
  Real* weights;  ///< as Dots leaves the scores, and perhaps paired up
  Index dim;      ///< at least one load's worth
  const Real* keep;
  Real* sums;
  Index step;   ///< of the sums' rows
  Real* parts;  ///< scratch, as large as the sums with a row and a load more
};

/// One instruction set's loops over rows in 8 bits. The last two are as in Loops, and spare the decoding.
struct Int8Loops {
  /// The rows of floats are padded with zeros to whole vectors, and are overwritten.
  void (*encode)(float* rows, Index step, Index count, Int8Row, std::byte* to);
  void (*decode)(std::byte* const* rows, Index count, Int8Row, float* to, Index step);
  void (*dot_products)(const Dots<float>&, const KeyRun&, Int8Row, RowPrefetcher&);
  void (*weigh_values)(const Weighing<float>&, const KeyRun&, Int8Row, RowPrefetcher&);
};

/// A block of keys or values as pairs of 16-bit integers: of two dims of a key, or of one dim of two values.
struct RoundedBlock {
  float* pairs;
  Index step;     ///< to the next key, or pair of values
  float* scales;  ///< of each key of the block
  Range keys;
  Index dim;
};

/// The products of Panels in such pairs. Rounding may be in place.
struct IntegerLoops {
  using Rounding = void (*)(const float* from, Index from_step, const RoundedBlock& to);

  /// A panel's lines become half as many of pairs, and then one of scales.
  void (*round_queries)(float* lines, Index dim, Index rows);
  Rounding round_keys, round_values;
  void (*scores)(const RoundedBlock& k, const float* queries, const Tile<float>&, float* largest, Prefetcher*);
  void (*weigh)(const RoundedBlock& v, const Tile<float>&, float* sums, const float* keep, Prefetcher*);
};

/// Arrays "of rows" start at the tile's first row.
template <class Real>
struct Loops {
  Isa isa;
  ElementType stored;  ///< of the keys and values that are read in place
  /// Q, K, the weights and V are multiplied as pairs of bf16, two products to an instruction.
  bool paired;
  RowLoops<Real> rows;
  void (*multiply)(const Product<Real>&, Lines<Real>, Index vectors);

  /// Copies rows as they are, each padded with zeros to whole vectors.
  void (*copy_rows)(const RowList& from, std::byte* to, Index to_step);
  /// Whether these keys' rows hold a NaN or an infinity.
  bool (*any_not_finite)(std::byte* const* rows, KeySet keys, Index bytes, ElementType type);

  /// Clears the bit of each key whose entry is false, or -inf. The second says whether any other entry is not 0.
  void (*keep_true)(const RowList& mask, KeySet* sets);
  bool (*keep_above_minus_infinity)(const RowList& entries, Index first_key, KeySet* sets);

  /// A quicker look, which says whether that is needed.
  Contents (*contents_of)(std::byte* const* rows, Index count, Index columns);

  /// score = clamp(cap * tanh(score * scale / cap), clip), where a cap or clip of 0 is none.
  void (*scale_and_cap)(const Tile<Real>&, Real scale, Real cap, Real clip);
  /// score = score * scale + slope * |offset + query - key|, with slopes and queries of rows.
  void (*add_distances)(const Tile<Real>&, Real scale, const Real* slopes, const std::int32_t* queries, Index offset);
  /// -inf for each of `keys` that is not in its row's set. By selection, so that a hidden NaN goes too.
  void (*mask)(const Tile<Real>&, Range keys, const KeySet* sets);
  /// `low` and `high` are the halves of each row's Dropout::row_key.
  void (*drop)(const Tile<Real>&, const Dropout&, const std::uint32_t* low, const std::uint32_t* high);

  /// One step of the online softmax, for rows in the lanes: scores times `unit` become weights. `largest` is the new
  /// maximum if the product found it, or null. `keep` gets what the earlier weighted values are to be multiplied by.
  /// Rough weights are only as precise as bf16 needs, and are paired up at once.
  void (*softmax_columns)(const Tile<Real>&, Real unit, const Real* largest, const States<Real>&, Real* keep,
                          bool rough);
  /// The same for keys in the lanes.
  void (*softmax_rows)(const Tile<Real>&, Real unit, const States<Real>&, Real* keep);

  void (*dot_products)(const Dots<Real>&, const KeyRun&, RowPrefetcher&);
  void (*weigh_values)(const Weighing<Real>&, const KeyRun&, RowPrefetcher&);

  // Only if paired.
  /// Each Real of row i of `to` is one dim of rows 2i and 2i + 1.
  void (*interleave_rows)(const RowList& from, Real* to, Index to_step) = nullptr;
  /// Rounds weights in place. A pair takes its even key's place if rows are in the lanes, and otherwise half that.
  void (*pair_up)(const Tile<Real>&) = nullptr;

  /// If the forward pass's panels are to use those.
  const IntegerLoops* integers = nullptr;

  Index lanes() const { return rows.lanes; }
};

}  // namespace attile::kernels
