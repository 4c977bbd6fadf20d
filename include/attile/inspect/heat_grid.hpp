// What the two heat maps share: their options, and a matrix cut down to cells with labels and colours.
#pragma once

#include <optional>
#include <vector>

#include "attile/inspect/text.hpp"
#include "attile/kernels/elements.hpp"
#include "attile/tensor/arrays.hpp"

namespace attile {

struct HeatMapOptions {
  std::string title = {};
  /// A label for each row and for each column, or none.
  std::vector<std::string> rows = {}, columns = {};
  /// The ends of the scale. By default it holds 0 and every finite element.
  std::optional<double> lowest = {}, highest = {};
  /// Past these, a cell stands for a block of elements, and shows the one of largest magnitude. 0 for the default,
  /// which is 128 in SVG and 64 in the terminal.
  Index max_rows = 0, max_columns = 0;
  /// In the terminal, 24-bit colour in place of shaded blocks.
  bool color = false;
};

namespace detail {

using Color = std::array<int, 3>;

class HeatGrid {
 public:
  template <Array X>
  HeatGrid(const char* function, const X& matrix, const HeatMapOptions& options, Index default_cells) {
    static_assert(rank_of<X> == 2, "attile: a heat map takes a matrix; select a head first");
    const Input<X> input(matrix);
    const auto all = input.view();
    const Index row_step = divide(function, "rows", all.shape(0), options.rows, options.max_rows, default_cells, rows);
    const Index column_step =
        divide(function, "columns", all.shape(1), options.columns, options.max_columns, default_cells, columns);
    cells =
        full<double>({ceil_div(all.shape(0), row_step), ceil_div(all.shape(1), column_step)}, minus_infinity<double>());
    for (Index i = 0; i < all.shape(0); ++i) {
      for (Index j = 0; j < all.shape(1); ++j)
        take(cells(i / row_step, j / column_step), element_cast<double>(all(i, j)));
    }
    set_scale(function, options);
  }

  /// From 0 at the scale's low end to 1 at its high end.
  double level(double value) const {
    return highest > lowest ? (std::clamp(value, lowest, highest) / 2 - lowest / 2) / (highest / 2 - lowest / 2) : 0;
  }

  /// From -1 to 1: how far the value is from the pale colour, which is at 0 if the scale has both signs.
  double depth(double value) const {
    return lowest < 0 && highest > 0 ? std::clamp(value, lowest, highest) / std::max(-lowest, highest) : level(value);
  }

  Color color(double value) const {
    constexpr std::array<Color, 5> stops{
        {{150, 45, 10}, {240, 150, 80}, {246, 247, 251}, {110, 150, 235}, {25, 40, 130}}};
    const double place = 2 * depth(value) + 2;
    const std::size_t below = std::min<std::size_t>(static_cast<std::size_t>(place), 3);
    Color mixed{};
    for (std::size_t i = 0; i < 3; ++i) {
      mixed[i] = stops[below][i] + int((place - double(below)) * (stops[below + 1][i] - stops[below][i]));
    }
    return mixed;
  }

  Tensor<double, 2> cells;
  std::vector<std::string> rows, columns;  ///< each cell's first label
  double lowest = 0, highest = 0;

 private:
  /// Returns how many elements a cell covers along one axis.
  static Index divide(const char* function, const char* axis, Index size, const std::vector<std::string>& labels,
                      Index most, Index default_cells, std::vector<std::string>& kept) {
    if (!labels.empty() && std::ssize(labels) != size) {
      fail(function, {axis, " has ", labels.size(), " labels, but the matrix has ", size, " ", axis});
    }
    if (most < 0) fail(function, {"max_", axis, " is ", most, ", but must not be negative"});
    const Index step = size == 0 ? 1 : (size - 1) / (most > 0 ? most : default_cells) + 1;
    for (Index i = 0; i < std::ssize(labels); i += step) kept.push_back(labels.data()[i] + (step > 1 ? " …" : ""));
    return step;
  }

  /// NaN and inf are never pooled away, and -inf, which is a hidden score, always is.
  void take(double& cell, double value) {
    if (is_minus_infinity(value)) return;
    const bool is_number = is_finite(value);
    if (is_number) lowest = std::min(lowest, value);
    if (is_number) highest = std::max(highest, value);
    if (!is_number || is_minus_infinity(cell) || (is_finite(cell) && std::abs(value) > std::abs(cell))) cell = value;
  }

  void set_scale(const char* function, const HeatMapOptions& options) {
    lowest = options.lowest.value_or(std::min(lowest, options.highest.value_or(lowest)));
    highest = options.highest.value_or(std::max(highest, lowest));
    if (!is_finite(lowest) || !is_finite(highest) || lowest > highest) {
      fail(function, {"lowest is ", lowest, " and highest is ", highest, ", but they must be finite and in order"});
    }
  }
};

}  // namespace detail
}  // namespace attile
