// NumPy's .npy files: a magic string, a Python dict that describes one array, then its data.
#pragma once

#include <charconv>

#include "attile/io/stored_array.hpp"
#include "attile/io/system_file.hpp"
#include "attile/tensor/arrays.hpp"

namespace attile {

/// A longer header is refused unread.
inline constexpr std::size_t max_npy_header_bytes = 65'535;

namespace detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, with the keys in any order.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const FileContext& file, std::string_view text) : file_(&file), rest_(text) {}

  RawArray parse() {
    std::optional<std::string_view> description;
    std::optional<AxisOrder> order;
    std::optional<std::vector<Index>> shape;
    sequence("{", "}", [&] {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr" && !description) {
        if (accept("[")) file_->fail({"it holds records, not plain numbers"});
        description = quoted();
      } else if (key == "fortran_order" && !order) {
        order = accept("True") ? AxisOrder::column_major : AxisOrder::row_major;
        if (order == AxisOrder::row_major) expect("False");
      } else if (key == "shape" && !shape) {
        shape.emplace();
        sequence("(", ")", [&] { shape->push_back(size()); });
      } else {
        file_->fail({"its header has an unknown or repeated key, '", key, "'"});
      }
    });
    if (!description || !order || !shape) file_->fail({"its header needs 'descr', 'fortran_order' and 'shape'"});
    skip_spaces();
    if (!rest_.empty()) fail_to_find("its end");

    const bool has_byte_order = description->find_first_of("<>|=") == 0;
    const auto type = find_stored_type(&StoredTypeInfo::in_npy, description->substr(has_byte_order ? 1 : 0));
    if (!type) file_->fail({"type '", *description, "' is not supported; save floats, integers or bools"});
    RawArray array(*file_, *type, *shape, *order);
    array.big_endian = description->starts_with('>') && array.element_bytes() > 1;
    return array;
  }

 private:
  [[noreturn]] void fail_to_find(std::string_view wanted) const {
    file_->fail({"its header is malformed: expected ", wanted, " before \"", rest_.substr(0, 20), "\""});
  }
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!accept(token)) fail_to_find(token);
  }

  /// Items between commas; a last comma is allowed.
  template <class Item>
  void sequence(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    skip_spaces();
    const std::size_t end = rest_.find_first_of("'\"") == 0 ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) fail_to_find("a quoted string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(1, end - 1);
  }

  Index size() {
    skip_spaces();
    Index number = -1;
    const char* const end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number).ptr;
    if (number < 0) fail_to_find("a size from 0 to 2^63 - 1");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 wrote 3L
    return number;
  }

  const FileContext* file_;
  std::string_view rest_;
};

inline StoredArray parse_npy(const FileBytes& file) {
  std::string_view rest = file.bytes;
  const auto take = [&](std::size_t count) {
    if (count > rest.size()) file.context.fail({"it is cut short within its header"});
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  if (rest.starts_with("PK")) file.context.fail({"it is a zip archive, such as .npz; unzip it to get .npy files"});
  if (take(npy_magic.size()) != npy_magic) file.context.fail({"it is not an npy file"});
  const std::uint64_t major = from_little_endian(take(1));
  const std::uint64_t minor = from_little_endian(take(1));
  if (major < 1 || major > 3 || minor != 0) file.context.fail({"version ", major, ".", minor, " is not supported"});
  const std::uint64_t length = from_little_endian(take(major == 1 ? 2 : 4));
  if (length > max_npy_header_bytes) {
    file.context.fail({"its header has ", length, " bytes; the limit is ", max_npy_header_bytes});
  }

  RawArray array = NpyHeaderParser(file.context, take(length)).parse();
  if (std::cmp_not_equal(array.bytes(), rest.size())) {
    file.context.fail({std::cmp_less(rest.size(), array.bytes()) ? "it is cut short" : "it is too long", ": shape [",
                       joined(array.shape), "] of ", name_of(array.type), " needs ", array.bytes(),
                       " bytes of data, and it has ", rest.size()});
  }
  array.data = rest.data();
  return {file.context, std::move(array), file.owner};
}

inline void write_npy(const std::filesystem::path& path, const RawArray& array) {
  std::string header = "{'descr': '";
  header.append(array.element_bytes() == 1 ? "|" : "<").append(info_of(array.type).in_npy);
  header.append("', 'fortran_order': False, 'shape': (").append(joined(array.shape));
  header.append(array.shape.size() == 1 ? ",), }" : "), }");
  pad_header(header, npy_magic.size() + 5);  // the version, the length and the line's end
  header += '\n';

  AtomicFile file("save_npy", path);
  file.write(npy_magic);
  file.write(to_little_endian(1, 2));  // version 1.0
  file.write(to_little_endian(header.size(), 2));
  file.write(header);
  array.for_each_run([&](std::string_view run) { file.write(run); });
  file.commit();
}

}  // namespace detail

/// Maps the file, to ask for its type and shape, or to view it with no copy.
inline StoredArray open_npy(const std::filesystem::path& path) {
  return detail::parse_npy(detail::map_file("open_npy", path));
}

/// The file's numbers as T, whatever their type, byte order and axis order.
template <Storable T, std::size_t Rank>
Tensor<T, Rank> load_npy(const std::filesystem::path& path) {
  return detail::parse_npy(detail::map_file("load_npy", path)).load<T, Rank>();
}

/// Replaces the file in one step. NumPy has no bf16, so that is saved as float32, exactly.
template <Array X>
requires Storable<ScalarOf<X>>
void save_npy(const std::filesystem::path& path, const X& array) {
  const detail::Input<X> input(array);
  if constexpr (std::is_same_v<ScalarOf<X>, bf16>) {
    save_npy(path, input.view().template cast<float>());
  } else {
    detail::write_npy(path, detail::RawArray(input.view()));
  }
}

}  // namespace attile
