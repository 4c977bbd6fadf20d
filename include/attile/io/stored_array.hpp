// StoredArray: one array in a mapped file, to be copied into a Tensor or viewed where it lies.
#pragma once

#include <cmath>
#include <cstring>
#include <memory>

#include "attile/io/raw_array.hpp"
#include "attile/tensor/tensor.hpp"

namespace attile {
namespace detail {

/// Whether the integer type To, which may be bool, holds exactly this value.
template <std::integral To, class From>
bool holds_exactly(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::integral<From>) {
    return std::cmp_greater_equal(+value, +Limits::min()) && std::cmp_less_equal(+value, +Limits::max());
  } else {
    const auto real = element_cast<double>(value);
    return is_finite(real) && real == std::trunc(real) && real >= static_cast<double>(Limits::min()) &&
           real < std::ldexp(1.0, Limits::digits);
  }
}

template <class T>
T read_element(const char* data, bool big_endian) {
  if constexpr (std::is_same_v<T, bool>) {
    return *data != 0;
  } else {
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), data, sizeof(T));
    if (big_endian) std::reverse(bytes.begin(), bytes.end());
    return std::bit_cast<T>(bytes);
  }
}

}  // namespace detail

/// Cheap to copy. It keeps its file mapped, so a view is valid while any array of that file lives.
class StoredArray {
 public:
  StoredArray(detail::FileContext context, detail::RawArray raw, std::shared_ptr<const void> mapping)
      : context_(std::move(context)), raw_(std::move(raw)), mapping_(std::move(mapping)) {}

  StoredType type() const { return raw_.type; }
  const std::vector<Index>& shape() const { return raw_.shape; }

  /// A row-major copy. A floating-point T rounds; an integer or bool T must hold every value exactly.
  template <Storable T, std::size_t Rank>
  Tensor<T, Rank> load() const {
    Tensor<T, Rank> tensor(fixed<Rank>(raw_.shape), uninitialized);
    detail::with_stored_type(type(), [&]<class From>(From /*tag*/) { convert<From>(tensor.data()); });
    return tensor;
  }

  /// Whether view<T, Rank>() works: the file holds T itself, aligned and in this machine's byte order.
  template <Storable T>
  bool is_viewable_as() const {
    return obstacle_to_view(stored_type_of<T>) == nullptr;
  }

  /// The file's own bytes, with no copy.
  template <Storable T, std::size_t Rank>
  View<const T, Rank> view() const& {
    if (const char* obstacle = obstacle_to_view(stored_type_of<T>)) {
      context_.fail({"its ", name_of(type()), " data cannot be viewed as ", name_of(stored_type_of<T>), ", since ",
                     obstacle, "; load() copies it"});
    }
    const T* first = raw_.bytes() == 0 ? nullptr : reinterpret_cast<const T*>(raw_.data);
    return {first, fixed<Rank>(raw_.shape), fixed<Rank>(raw_.strides)};
  }
  template <Storable T, std::size_t Rank>
  void view() const&& = delete;

 private:
  template <std::size_t Rank>
  Shape<Rank> fixed(const std::vector<Index>& sizes) const {
    if (sizes.size() != Rank) {
      context_.fail({"shape [", detail::joined(shape()), "] has rank ", sizes.size(), ", not ", Rank});
    }
    Shape<Rank> result{};
    for (std::size_t axis = 0; axis != Rank; ++axis) result[axis] = sizes[axis];
    return result;
  }

  const char* obstacle_to_view(StoredType wanted) const {
    if (wanted != type()) return "the types differ";
    if (raw_.bytes() == 0) return nullptr;
    if (raw_.big_endian) return "it is big-endian";
    if (std::bit_cast<std::uintptr_t>(raw_.data) % std::uintptr_t(raw_.element_bytes())) return "it is not aligned";
    const auto is_bool = [](char byte) { return byte == 0 || byte == 1; };
    if (wanted == StoredType::boolean && !std::all_of(raw_.data, raw_.data + raw_.bytes(), is_bool)) {
      return "it has bytes other than 0 and 1";
    }
    return nullptr;
  }

  template <class From, class To>
  void convert(To* next) const {
    const bool big_endian = raw_.big_endian;
    raw_.for_each_run([&](std::string_view run) {
      if (std::is_same_v<From, To> && !std::is_same_v<To, bool> && !big_endian) {
        const std::size_t count = run.copy(reinterpret_cast<char*>(next), run.size()) / sizeof(To);
        next += count;
        return;
      }
      for (std::size_t at = 0; at < run.size(); at += sizeof(From)) {
        const auto value = detail::read_element<From>(&run[at], big_endian);
        if constexpr (std::integral<To>) {
          if (!detail::holds_exactly<To>(value)) {
            context_.fail(
                {"it holds ", element_cast<double>(value), ", which ", name_of(stored_type_of<To>), " cannot"});
          }
        }
        *next++ = element_cast<To>(value);
      }
    });
  }

  detail::FileContext context_;
  detail::RawArray raw_;
  std::shared_ptr<const void> mapping_;
};

}  // namespace attile
