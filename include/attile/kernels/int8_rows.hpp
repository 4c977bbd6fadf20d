// How a key or value is kept in 8 bits.
//
// A row is its elements as int8, padded with zeros to a multiple of 16, then one float scale. Keys of real models
// have a few channels far larger than the rest, which would set the scale and leave the others a handful of levels.
// So a key's largest elements are taken out, and follow the scale as floats whose lowest bits hold their index.
// Each row stands alone: there is nothing to calibrate, and it is the same however its tokens arrived.
#pragma once

#include <algorithm>

#include "attile/tensor/element.hpp"

namespace attile::kernels {

struct Int8Row {
  static constexpr std::uint32_t index_mask = 0x3FF;
  static constexpr Index max_dim = index_mask + 1;

  Index dim = 0;
  Index outliers = 0;

  static Int8Row of_keys(Index dim) { return {dim, std::min(dim, std::max<Index>(4, dim / 16))}; }
  static Int8Row of_values(Index dim) { return {dim, 0}; }

  Index scale_offset() const { return (dim + 15) & -16; }
  Index outlier_offset(Index i) const { return scale_offset() + 4 + 4 * i; }
  Index bytes() const { return outlier_offset(outliers); }
};

}  // namespace attile::kernels
