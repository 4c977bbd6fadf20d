// Any matrix as a heat map, in the terminal or as SVG. It needs Eigen alone, and compiles no kernel.
// A cell of -inf, which is a hidden score, is left empty. NaN and inf are marked.
#pragma once

#include "attile/inspect/heat_grid.hpp"

namespace attile {
namespace detail {

/// Two characters wide, which is about square.
inline std::string terminal_cell(const HeatGrid& grid, double value, bool in_color) {
  if (!is_finite(value)) return is_minus_infinity(value) ? "  " : "!!";
  if (in_color) {
    std::string code = "\x1B[48;2";
    for (const int channel : grid.color(value)) code += ';' + std::to_string(channel);
    return code + "m  \x1B[0m";
  }
  constexpr std::array shades{"··", "░ ", "░░", "▒░", "▒▒", "▓▒", "▓▓", "█▓", "██"};
  const double level = grid.level(value);
  return level < 0.01 ? "· " : shades[static_cast<std::size_t>(std::lround(8 * level))];
}

/// Labels come last on their lines, so nothing depends on how wide a terminal draws them.
inline std::string draw_in_terminal(const HeatGrid& grid, const HeatMapOptions& options) {
  std::string text = options.title.empty() ? "" : printable(options.title) + '\n';
  for (Index i = 0; i < grid.cells.shape(0); ++i) {
    text += "  ";
    for (Index j = 0; j < grid.cells.shape(1); ++j) text += terminal_cell(grid, grid.cells(i, j), options.color);
    text += grid.rows.empty() ? "\n" : "  " + printable(grid.rows.data()[i]) + '\n';
  }
  for (std::size_t j = grid.columns.size(); j-- > 0;) {
    text += "  ";
    for (std::size_t left = 0; left < j; ++left) text += "│ ";
    text += "└ " + printable(grid.columns[j]) + '\n';
  }
  text += "  " + number_text(grid.lowest) + ' ';
  for (int i = 0; i <= 8; ++i)
    text += terminal_cell(grid, std::lerp(grid.lowest, grid.highest, i / 8.0), options.color);
  return text + ' ' + number_text(grid.highest) + '\n';
}

class SvgHeatMap {
 public:
  SvgHeatMap(const HeatGrid& grid, const HeatMapOptions& options)
      : grid_(grid),
        title_(options.title),
        cell_(std::clamp<Index>(640 / std::max<Index>({grid.cells.shape(0), grid.cells.shape(1), 1}),
                                grid.rows.empty() && grid.columns.empty() ? 2 : 14, 40)),
        left_(margin + widest(grid.rows)),
        top_(margin + (title_.empty() ? 0 : 28) + widest(grid.columns)) {}

  std::string draw() const {
    const Index bottom = top_ + cell_ * grid_.cells.shape(0), height = bottom + 40 + margin;
    const Index width = margin + std::max(left_ + std::max(cell_ * grid_.cells.shape(1), key_steps * key_step),
                                          margin + widest({title_}) * 5 / 4);
    std::string svg = R"(<svg xmlns="http://www.w3.org/2000/svg" xml:space="preserve")" + attribute("width", width) +
                      attribute("height", height) + R"( viewBox="0 0 )" + std::to_string(width) + ' ' +
                      std::to_string(height) + R"(" font-family="sans-serif" font-size="12" fill="#1c2130">)" + '\n';
    svg += box(0, 0, width, height, {255, 255, 255});
    if (!title_.empty()) svg += label(margin, margin + 8, title_, R"( font-size="15" font-weight="bold")");
    for (Index i = 0; i < std::ssize(grid_.rows); ++i) {
      svg += label(left_ - 6, top_ + i * cell_ + cell_ / 2, grid_.rows.data()[i], R"( text-anchor="end")");
    }
    svg += "<g transform=\"rotate(-90)\">\n";
    for (Index j = 0; j < std::ssize(grid_.columns); ++j) {
      svg += label(6 - top_, left_ + j * cell_ + cell_ / 2, grid_.columns.data()[j]);
    }
    svg += "</g>\n";
    for_each_index(grid_.cells.shape(), [&](const Shape<2>& at) { svg += cell(at[0], at[1]); });
    return svg + key(bottom + 14) + "</svg>\n";
  }

 private:
  static constexpr Index margin = 16, key_steps = 30, key_step = 4;

  /// In pixels, and generous, since the font is the reader's.
  static Index widest(const std::vector<std::string>& labels) {
    Index most = 0;
    for (const std::string& label : labels) most = std::max(most, 6 + 8 * std::ssize(printable(label)));
    return most;
  }

  static std::string attribute(const std::string& name, Index value) {
    return ' ' + name + "=\"" + std::to_string(value) + '"';
  }

  static std::string label(Index x, Index y, const std::string& text, const std::string& style = {}) {
    return "<text" + attribute("x", x) + attribute("y", y + 4) + style + '>' + markup_text(text) + "</text>\n";
  }

  static std::string box(Index x, Index y, Index width, Index height, const Color& color, const std::string& tip = {}) {
    return "<rect" + attribute("x", x) + attribute("y", y) + attribute("width", width) + attribute("height", height) +
           " fill=\"#" + hexadecimal(static_cast<char32_t>(color[0] << 16 | color[1] << 8 | color[2]), 6) +
           (tip.empty() ? "\"/>\n" : "\"><title>" + tip + "</title></rect>\n");
  }

  /// A large cell has its value written in it; any has that as its tip.
  std::string cell(Index i, Index j) const {
    const double value = grid_.cells(i, j);
    if (is_minus_infinity(value)) return {};
    const Index x = left_ + j * cell_, y = top_ + i * cell_, side = cell_ < 14 ? cell_ : cell_ - 1;
    const bool is_number = is_finite(value);
    std::string svg = box(x, y, side, side, is_number ? grid_.color(value) : Color{230, 0, 140}, number_text(value));
    if (cell_ < 40) return svg;
    const bool is_small = std::max(-grid_.lowest, grid_.highest) < 100,
               is_dark = !is_number || std::abs(grid_.depth(value)) > 0.6;
    return svg + label(x + side / 2, y + side / 2,
                       is_small ? number_text(value, 2, std::chars_format::fixed) : number_text(value),
                       std::string(R"( font-size="10" text-anchor="middle")") + (is_dark ? R"( fill="#fff")" : ""));
  }

  std::string key(Index y) const {
    std::string svg;
    for (Index i = 0; i < key_steps; ++i) {
      const double value = std::lerp(grid_.lowest, grid_.highest, double(i) / (key_steps - 1));
      svg += box(left_ + i * key_step, y, key_step, 8, grid_.color(value));
    }
    return svg + label(left_, y + 18, number_text(grid_.lowest)) +
           label(left_ + key_steps * key_step, y + 18, number_text(grid_.highest), R"( text-anchor="end")");
  }

  const HeatGrid& grid_;
  const std::string& title_;
  Index cell_, left_, top_;
};

}  // namespace detail

/// Lines of UTF-8, ready to print.
template <Array X>
std::string terminal_heat_map(const X& matrix, const HeatMapOptions& options = {}) {
  return detail::draw_in_terminal(detail::HeatGrid("terminal_heat_map", matrix, options, 64), options);
}

/// A whole SVG file.
template <Array X>
std::string svg_heat_map(const X& matrix, const HeatMapOptions& options = {}) {
  const detail::HeatGrid grid("svg_heat_map", matrix, options, 128);
  return detail::SvgHeatMap(grid, options).draw();
}

}  // namespace attile
