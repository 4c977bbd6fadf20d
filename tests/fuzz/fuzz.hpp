// What both fuzz targets do with an input. The only outcomes allowed are numbers and a FileError.
#pragma once

#include <functional>

#include "attile/io/stored_array.hpp"
#include "attile/io/system_file.hpp"
#include "io/framing.hpp"

namespace attile::test {

/// Touches every element through a copy, and through a view where there can be one.
template <std::size_t Rank = 0>
void read_all(const StoredArray& array) {
  if constexpr (Rank < 3) {
    if (array.shape().size() != Rank) return read_all<Rank + 1>(array);
  }
  const auto copy = array.load<float, Rank>();
  if (array.is_viewable_as<float>()) {
    const Tensor<float, Rank> viewed(array.view<float, Rank>());
    const auto bytes = static_cast<std::size_t>(copy.size()) * sizeof(float);
    if (bytes > 0 && std::memcmp(copy.data(), viewed.data(), bytes) != 0) std::abort();
  }
  array.load<std::int32_t, Rank>();
}

/// Parses a copy with no spare bytes after it, so that AddressSanitizer sees any read past the end.
inline void try_reading(std::string_view bytes, const std::function<void(const detail::FileBytes&)>& read) {
  const std::vector<char> exact(bytes.begin(), bytes.end());
  try {
    read({{"fuzz", "input"}, {exact.data(), exact.size()}, nullptr});
  } catch (const FileError&) {
    return;
  }
}

/// An input is tried as a whole file, and also as a header, a line break and data, which the target frames.
/// The frame's length is then right after any change, and the seeds can be text.
inline std::pair<std::string_view, std::string_view> header_and_data(std::string_view input) {
  const std::size_t end = std::min(input.find('\n'), input.size());
  return {input.substr(0, end), input.substr(std::min(end + 1, input.size()))};
}

}  // namespace attile::test
