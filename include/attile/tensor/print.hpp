// Printing in NumPy's manner: nested brackets, aligned columns, and the middle of a large tensor left out.
#pragma once

#include <cmath>
#include <ostream>

#include "attile/tensor/tensor.hpp"

namespace attile {
namespace detail {

template <class T, std::size_t Rank>
class Printer {
 public:
  Printer(std::ostream& stream, const View<const T, Rank>& view) : stream_(stream), view_(view) {}

  void print() {
    stream_.width(0);
    if (view_.empty()) {
      stream_ << "[]";
      return;
    }
    const auto nothing = [](const auto& /*text*/) {};
    walk(view_, nothing, [&](T value) { choose_notation(element_cast<double>(value)); });
    walk(view_, nothing, [&](T value) { width_ = std::max(width_, format(value).size()); });
    const auto write = [&](const std::string& text) { stream_ << text; };
    walk(view_, write, [&](T value) { write(std::string(width_ - format(value).size(), ' ') + format(value)); });
  }

 private:
  static constexpr Index most_shown = 1000, edge = 3;

  /// Passes the punctuation and the elements that are shown, in order.
  template <std::size_t Left>
  void walk(const View<const T, Left>& part, const auto& on_text, const auto& on_element) const {
    if constexpr (Left == 0) {
      on_element(part());
    } else {
      const std::string gap = Left == 1 ? " " : std::string(Left - 1, '\n') + std::string(Rank - Left + 1, ' ');
      const Index size = part.shape(0);
      for (Index i = 0; i < size; ++i) {
        on_text(i == 0 ? "[" : gap);
        if (i == edge && size > 2 * edge && view_.size() > most_shown) {
          on_text("..." + gap);
          i = size - edge;
        }
        walk(part.select(0, i), on_text, on_element);
      }
      on_text("]");
    }
  }

  void choose_notation(double value) {
    if (!is_finite(value)) return;
    largest_ = std::max(largest_, std::abs(value));
    whole_ = whole_ && std::floor(value) >= value;
  }

  std::string format(T value) const {
    if constexpr (std::is_same_v<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else {
      const auto number = element_cast<double>(value);
      if (is_nan(number)) return "nan";
      const auto notation = stream_.flags() & std::ios_base::floatfield;
      const bool automatic = notation != std::ios_base::fixed && notation != std::ios_base::scientific;
      const bool extreme = largest_ >= 1e8 || (largest_ > 0 && largest_ < 1e-3);
      const int digits = static_cast<int>(std::clamp<std::streamsize>(stream_.precision(), 0, 40));
      std::array<char, 360> text{};
      if (automatic ? extreme : notation == std::ios_base::scientific) {
        std::snprintf(text.data(), text.size(), "%.*e", digits, number);
      } else {
        std::snprintf(text.data(), text.size(), "%.*f", automatic && whole_ ? 0 : digits, number);
      }
      return text.data();
    }
  }

  std::ostream& stream_;
  View<const T, Rank> view_;
  double largest_ = 0;
  bool whole_ = true;
  std::size_t width_ = 0;
};

}  // namespace detail

/// The stream's precision is the number of decimals. std::fixed and std::scientific force a notation.
template <class T, std::size_t Rank>
std::ostream& operator<<(std::ostream& stream, const View<T, Rank>& view) {
  detail::Printer<std::remove_const_t<T>, Rank>(stream, view).print();
  return stream;
}

template <class T, std::size_t Rank>
std::ostream& operator<<(std::ostream& stream, const Tensor<T, Rank>& tensor) {
  return stream << tensor.view();
}

}  // namespace attile
