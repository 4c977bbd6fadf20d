// Reads a mask or a bias for the first and the last key that each of its rows keeps.
#pragma once

#include <algorithm>
#include <attile/runtime/parallel.hpp>
#include <attile/tensor/view.hpp>
#include <cstring>
#include <limits>
#include <vector>

namespace attile::python {

/// Keys from `begin` to just before `end`.
struct Run {
  Index begin = 0, end = 0;

  bool empty() const { return begin >= end; }
  bool same_keys(Run other) const { return empty() ? other.empty() : begin == other.begin && end == other.end; }
};

struct KeptKeys {
  Run run;
  bool is_solid = false;  ///< the row does nothing but hide the keys outside the run
};

/// Whether these keys are all false, or all -inf. They are compared as bytes, each with the next, at memory's speed;
/// that also takes any byte but 0 as true, as PyTorch and NumPy do.
template <class T>
bool are_hidden(const T* row, Index begin, Index end) {
  static const T hidden = std::same_as<T, bool> ? T(0) : element_cast<T>(-std::numeric_limits<float>::infinity());
  const auto same = [](const void* a, const void* b, Index count) {
    return std::memcmp(a, b, static_cast<std::size_t>(count) * sizeof(T)) == 0;
  };
  return begin == end || (same(row + begin, &hidden, 1) && same(row + begin, row + begin + 1, end - begin - 1));
}

/// The row before is a guess, which lets each hidden side be read in one sweep.
template <class T>
KeptKeys kept_keys(const T* row, Index keys, Run before) {
  Index begin = are_hidden(row, 0, before.begin) ? before.begin : 0;
  Index end = std::min(before.end + 1, keys);
  if (!are_hidden(row, end, keys)) end = keys;
  const auto edge_is_hidden = [&] { return are_hidden(row, begin, begin + 1) || are_hidden(row, end - 1, end); };
  for (Index step = 1; begin < end && edge_is_hidden();) {  // the step doubles while it trims, and else halves
    const Index left = end - begin;
    step = std::min(step, left);
    if (are_hidden(row, begin, begin + step)) {
      begin += step;
    } else if (are_hidden(row, end - step, end)) {
      end -= step;
    }
    step = end - begin < left ? 2 * step : step / 2;
  }
  if (begin == end) begin = end = 0;
  return {{begin, end}, std::same_as<T, bool> && !std::memchr(row + begin, 0, static_cast<std::size_t>(end - begin))};
}

/// A row's hidden sides are too short for the CPU to notice the sweep, so they are asked for ahead of it.
template <class T>
void prefetch_sides(const T* row, Index keys, Run guess) {
  constexpr Index line = 64 / sizeof(T), most = 64 * line;
  for (Index key = 0; key <= std::min(guess.begin, most); key += line) __builtin_prefetch(row + key);
  for (Index key = std::max<Index>(guess.end - 1, 0); key < std::min(keys, guess.end + most); key += line)
    __builtin_prefetch(row + key);
}

/// For each row of `array`, in order. Its keys must be adjacent in memory.
template <class T>
std::vector<KeptKeys> kept_keys(const View<const T, 4>& array, const Threading& threading) {
  constexpr Index rows_in_a_task = 128, rows_ahead = 4;
  const Index heads = array.shape(1), queries = array.shape(2), keys = array.shape(3);
  const Index planes = array.shape(0) * heads, tasks_in_a_plane = detail::ceil_div(queries, rows_in_a_task);
  std::vector<KeptKeys> rows(static_cast<std::size_t>(planes * queries));
  detail::Team(threading).run(planes * tasks_in_a_plane, 4 * double(array.size()), [&](Index task, std::byte*) {
    const Index plane = task / tasks_in_a_plane, first = task % tasks_in_a_plane * rows_in_a_task;
    const View<const T, 2> matrix = array[plane / heads][plane % heads];
    KeptKeys kept{{0, keys}};
    for (Index query = first; query < std::min(queries, first + rows_in_a_task); ++query) {
      if (query + rows_ahead < queries) prefetch_sides(&matrix(query + rows_ahead, 0), keys, kept.run);
      kept = kept_keys(&matrix(query, 0), keys, kept.run);
      rows[static_cast<std::size_t>(plane * queries + query)] = kept;
    }
  });
  return rows;
}

}  // namespace attile::python
