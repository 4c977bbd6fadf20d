// The register tiles of each instruction set. Retuning one should touch only this table.
#pragma once

#include <array>

#include "attile/runtime/isa.hpp"

namespace attile::kernels {

struct TileShape {
  Index vector_bytes;
  Index rows, vectors;  ///< the micro-kernel's sums; with `vectors` operands and one broadcast they fill the registers
  Index short_rows;     ///< a lower tile, for the rows that are left over
  Index value_vectors;  ///< few queries: vectors of a value row summed at once, for each of up to four queries
};

constexpr TileShape tile_shape(Isa isa) {
  constexpr std::array<TileShape, 3> shapes{{
      {16, 4, 2, 4, 2},  // portable: 16 registers, and one for the product where there is no FMA
      {32, 4, 3, 2, 2},  // AVX2: 16 registers
      {64, 8, 3, 3, 4},  // AVX-512: 32 registers
  }};
  return shapes[static_cast<std::size_t>(isa)];
}

}  // namespace attile::kernels
