// An array whose type and rank are known at run time: what both file formats read and write.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "attile/io/file_error.hpp"
#include "attile/io/stored_type.hpp"
#include "attile/tensor/view.hpp"

namespace attile {

/// An array in a file with more axes than this is refused.
inline constexpr std::size_t max_stored_rank = 64;

namespace detail {

/// "2, 3, 4"
inline std::string joined(std::span<const Index> sizes) {
  std::string text;
  for (const Index size : sizes) text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return text;
}

enum class AxisOrder : std::uint8_t { row_major, column_major };

struct RawArray {
  StoredType type = StoredType::float32;
  std::vector<Index> shape;
  std::vector<Index> strides;  // in elements
  const char* data = nullptr;
  bool big_endian = false;

  template <class T, std::size_t Rank>
  explicit RawArray(const View<T, Rank>& view)
      : type(stored_type_of<std::remove_const_t<T>>),
        shape(view.shape().begin(), view.shape().end()),
        strides(view.strides().begin(), view.strides().end()),
        data(reinterpret_cast<const char*>(view.data())) {}

  /// A dense array as a file's header describes it, with no data yet. Refuses sizes that overflow.
  RawArray(const FileContext& file, StoredType stored, std::vector<Index> sizes, AxisOrder order)
      : type(stored), shape(std::move(sizes)), strides(shape.size()) {
    if (shape.size() > max_stored_rank) file.fail({"it has ", shape.size(), " axes; the limit is ", max_stored_rank});
    Index stride = 1;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const std::size_t axis = order == AxisOrder::column_major ? i : shape.size() - 1 - i;
      if (shape[axis] > std::numeric_limits<Index>::max() / 16 / stride) {
        file.fail({"shape [", joined(shape), "] has too many elements"});
      }
      strides[axis] = std::exchange(stride, stride * std::max<Index>(shape[axis], 1));
    }
  }

  Index element_bytes() const { return info_of(type).bytes; }
  Index bytes() const {
    Index product = element_bytes();
    for (const Index size : shape) product *= size;
    return product;
  }

  /// Calls visit(bytes) on the longest adjacent runs that give the elements in row-major order.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    if (bytes() == 0) return;
    std::size_t outer = shape.size();  // the axes from here on lie in one run
    Index run = 1;
    while (outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == run)) run *= shape[--outer];

    std::vector<Index> index(outer);
    for (Index offset = 0;;) {
      visit(std::string_view(data + offset * element_bytes(), static_cast<std::size_t>(run * element_bytes())));
      std::size_t axis = outer;
      for (; axis > 0 && index[axis - 1] + 1 == shape[axis - 1]; --axis) {
        offset -= std::exchange(index[axis - 1], 0) * strides[axis - 1];
      }
      if (axis == 0) return;
      ++index[axis - 1];
      offset += strides[axis - 1];
    }
  }
};

/// Both formats give their header's length as a little-endian integer of at most 8 bytes.
inline std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}
inline std::string to_little_endian(std::uint64_t number, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

/// Pads a header with spaces, so that with `other_bytes` around it the data starts on a cache line.
inline void pad_header(std::string& header, std::size_t other_bytes) {
  header.append((64 - (header.size() + other_bytes) % 64) % 64, ' ');
}

}  // namespace detail
}  // namespace attile
