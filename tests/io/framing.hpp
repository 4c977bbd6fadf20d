// Puts any header and data into each format's frame, with none of the writers' code.
#pragma once

#include <string>
#include <string_view>

namespace attile::test {

inline std::string length_bytes(std::size_t length, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(length >> (8 * i));
  return text;
}

inline std::string npy_bytes(std::string_view header, std::string_view data, char version = 1) {
  const std::string start = std::string("\x93NUMPY") + version + '\0';
  return (start + length_bytes(header.size(), version == 1 ? 2 : 4)).append(header).append(data);
}

inline std::string safetensors_bytes(std::string_view header, std::string_view data) {
  return length_bytes(header.size(), 8).append(header).append(data);
}

}  // namespace attile::test
