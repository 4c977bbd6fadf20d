// A head's weights as text for the page, at about 0.7 bytes each.
//
// A weight's code is round(254 sqrt(weight)), which keeps the small ones apart, or 255 for NaN. Each group of 24 codes
// is written as the bits that its largest needs, and then the codes at that width. A character holds 6 bits, from "?"
// to "~", so there is never a "<".
#pragma once

#include <string>

#include "attile/tensor/view.hpp"

namespace attile::detail {

class WeightPacker {
 public:
  static std::string pack(const char* function, const View<const float, 2>& weights) {
    WeightPacker packer;
    for (Index row = 0; row < weights.shape()[0]; ++row) {
      for (Index key = 0; key < weights.shape()[1]; ++key) packer.add(code_of(function, weights(row, key)));
    }
    while (packer.count_ > 0) packer.add(0);
    return std::move(packer.text_);
  }

 private:
  static constexpr std::size_t group = 24;

  static unsigned code_of(const char* function, float weight) {
    // As integers, positive floats keep their order, and every other float is greater.
    if (std::bit_cast<std::uint32_t>(weight) <= std::bit_cast<std::uint32_t>(1.002F)) {
      return static_cast<unsigned>(508 * std::sqrt(weight) + 1) / 2;
    }
    if (is_nan(weight)) return 255;
    if (weight != 0) fail(function, {"a weight is ", weight, ", but must be from 0 to 1"});
    return 0;
  }

  void add(unsigned code) {
    codes_[count_++] = code;
    if (count_ < group) return;
    count_ = 0;
    unsigned all = 0, bits = 0, held = 0;
    for (const unsigned each : codes_) all |= each;
    const auto width = static_cast<unsigned>(std::bit_width(all));
    put(width);
    for (const unsigned each : codes_) {
      bits |= each << held;
      for (held += width; held >= 6; held -= 6, bits >>= 6) put(bits);
    }
  }

  void put(unsigned bits) { text_ += static_cast<char>('?' + (bits & 63)); }

  std::string text_;
  std::array<unsigned, group> codes_{};
  std::size_t count_ = 0;
};

}  // namespace attile::detail
