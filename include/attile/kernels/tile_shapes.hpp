// The register tiles of each instruction set. Retuning one should touch only this table.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "attile/runtime/isa.hpp"

namespace attile::kernels {

struct TileShape {
  Index vector_bytes;
  Index rows, vectors;  ///< the micro-kernel's sums; with `vectors` operands and one broadcast they fill the registers
  Index short_rows;     ///< a lower tile, for the rows that are left over
  Index dot_rows;       ///< few queries: how many share each load of a key or value
  Index streams;        ///< and in how many parts, side by side, they request a block: Zen 3 needs 4, and Zen 5 one
  Index dot_tokens;     ///< Linear: how many tokens share each load of a weight
};

constexpr TileShape tile_shape(Isa isa) {
  constexpr std::array<TileShape, 3> shapes{{
      {16, 4, 2, 4, 1, 4, 2},  // portable: 16 registers, and one for the product where there is no FMA
      {32, 4, 3, 4, 4, 4, 3},  // AVX2: 16 registers
      {64, 8, 3, 4, 4, 1, 4},  // AVX-512: 32 registers
  }};
  return shapes[static_cast<std::size_t>(isa)];
}

/// How wide to make the next panel of a product. A tile one vector wide waits on its loads, so 2 + 2 beats
/// 3 + 1, unless the rows fit the low tile, which only the widest panel has.
constexpr Index next_panel_vectors(Isa isa, Index vectors_left, Index rows = std::numeric_limits<Index>::max()) {
  const TileShape shape = tile_shape(isa);
  const bool halves = vectors_left == shape.vectors + 1 && rows > shape.short_rows;
  return halves ? (vectors_left + 1) / 2 : std::min(shape.vectors, vectors_left);
}

/// The most lanes that a vector has in any instruction set.
inline constexpr Index max_lanes = 16;

}  // namespace attile::kernels
