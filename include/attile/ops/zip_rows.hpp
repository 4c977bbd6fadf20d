// The same rows of several arrays, shared out among threads.
#pragma once

#include "attile/ops/row_blocks.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// The rows of a block. It depends on the width alone, so sums made block by block are the same on any threads.
inline Index zipped_rows(Index columns) { return std::max<Index>(4096 / round_up(columns, 16), 8); }

/// Calls step(first row, rows, blocks) with a block of each view as dense rows of Real. The views have one shape, and
/// the first `outputs` are written. Any but the first may be no view at all, and gets a block with no data.
template <class Real, std::size_t Count, class Step>
void zip_rows(std::size_t outputs, const std::array<AnyView, Count>& views, const Threading& threading,
              const Step& step) {
  const PlaneCopies<Real> copies = kernels::plane_copies<Real>(active_isa());
  Index done = 0;
  for_each_plane<Count>(views, [&](const std::array<Plane, Count>& planes) {
    const Index rows = planes[0].rows, columns = planes[0].columns;
    const Index height = zipped_rows(columns), spacing = round_up(columns, 16);
    Team team(threading, Index{Count} * height * spacing * Index{sizeof(Real)});
    team.run(ceil_div(rows, height), 32 * double(rows * columns), [&](Index task, std::byte* scratch) {
      const auto part = [&](std::size_t i) { return planes[i].block(task * height, 0, height, columns); };
      std::array<DenseRows<Real>, Count> blocks{};
      for (std::size_t i = 0; i < Count; ++i) {
        const DenseRows<Real> spare{reinterpret_cast<Real*>(scratch) + Index(i) * height * spacing, spacing};
        if (planes[i].data) blocks[i] = i < outputs ? copies.writable(part(i), spare) : copies.readable(part(i), spare);
      }
      step(done + task * height, part(0).rows, blocks);
      for (std::size_t i = 0; i < outputs; ++i) {
        if (planes[i].data) copies.commit(blocks[i], part(i));
      }
    });
    done += rows;
  });
}

}  // namespace attile::detail::inline ATTILE_BUILD
