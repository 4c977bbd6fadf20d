// Arrays of any rank as rows, and those rows shared out among threads.
#pragma once

#include "attile/kernels/rowwise.hpp"
#include "attile/runtime/parallel.hpp"

namespace attile::detail {

/// Calls visit(planes) for as few matrices as cover the rows of views that differ only in their last size.
/// The first view must exist; any other that does not gets a plane with no data.
template <std::size_t Count, class Visit>
void for_each_plane(std::array<AnyView, Count> views, const Visit& visit) {
  const Shape<4>& shape = views[0].shape;
  for (const std::size_t axis : {1U, 0U}) {
    if (shape[axis] == 1) continue;
    if (shape[2] == 1) {
      for (AnyView& view : views) view = swap_axes(view, axis, 2);
    } else if (std::all_of(views.begin(), views.end(),
                           [&](const AnyView& view) { return view.strides[axis] == shape[2] * view.strides[2]; })) {
      for (AnyView& view : views) view.shape[2] *= std::exchange(view.shape[axis], 1);
    }
  }
  for (Index i = 0; i < shape[0] * shape[1] && !views[0].empty(); ++i) {
    std::array<Plane, Count> planes{};
    for (std::size_t v = 0; v < Count; ++v) planes[v] = Plane::of(views[v], i / shape[1], i % shape[1]);
    visit(planes);
  }
}

/// Calls map(rows, to, from) for blocks of rows of out and x, as dense rows of Real. The two may be the same.
template <class Real, class Map>
void map_rows(const PlaneCopies<Real>& copies, const AnyView& out, const AnyView& x, double work_for_an_element,
              const Threading& threading, const Map& map) {
  for_each_plane<2>({out, x}, [&](const std::array<Plane, 2>& planes) {
    const Index rows = planes[0].rows, columns = planes[0].columns, step = round_up(columns, 16);
    // Rows that are only converted stay in L1 meanwhile. Those that lie by columns must come in whole vectors.
    const bool converts = !planes[1].template holds<Real>() && planes[0].has_dense_rows() && planes[1].has_dense_rows();
    const Index height = std::min(rows, step <= 4096 ? round_up(4096 / step, converts ? 1 : 16) : 1);
    Team team(threading, height * step * Index{sizeof(Real)});
    const double work = work_for_an_element * static_cast<double>(rows * columns);
    team.run(ceil_div(rows, height), work, [&](Index task, std::byte* scratch) {
      const DenseRows<Real> spare{reinterpret_cast<Real*>(scratch), step};
      const Plane block = planes[0].block(task * height, 0, height, columns);
      const DenseRows<Real> to = copies.writable(block, spare);
      map(block.rows, to, copies.readable(planes[1].block(task * height, 0, height, columns), spare));
      copies.commit(to, block);
    });
  });
}

}  // namespace attile::detail
