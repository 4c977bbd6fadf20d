// The number types that a file can hold, and their names in each format.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <string_view>
#include <tuple>

#include "attile/tensor/element.hpp"

namespace attile {

static_assert(std::endian::native == std::endian::little, "attile's files need a little-endian machine");

enum class StoredType : std::uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64
};

template <class T>
concept Storable = Element<T> ||(std::integral<T> && sizeof(T) <= 8);

namespace detail {

/// In StoredType's order.
using StoredTypes = std::tuple<bool, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                               std::int32_t, std::uint64_t, std::int64_t, f16, bf16, float, double>;

struct StoredTypeInfo {
  std::string_view name, in_npy, in_safetensors;
  Index bytes;
};

inline constexpr std::array<StoredTypeInfo, std::tuple_size_v<StoredTypes>> stored_types{{
    {"bool", "b1", "BOOL", 1},
    {"uint8", "u1", "U8", 1},
    {"int8", "i1", "I8", 1},
    {"uint16", "u2", "U16", 2},
    {"int16", "i2", "I16", 2},
    {"uint32", "u4", "U32", 4},
    {"int32", "i4", "I32", 4},
    {"uint64", "u8", "U64", 8},
    {"int64", "i8", "I64", 8},
    {"float16", "f2", "F16", 2},
    {"bfloat16", "", "BF16", 2},
    {"float32", "f4", "F32", 4},
    {"float64", "f8", "F64", 8},
}};

constexpr const StoredTypeInfo& info_of(StoredType type) { return stored_types[static_cast<std::size_t>(type)]; }

/// The type that one format, such as &StoredTypeInfo::in_npy, calls `name`.
constexpr std::optional<StoredType> find_stored_type(std::string_view StoredTypeInfo::*format, std::string_view name) {
  for (std::size_t i = 0; i < stored_types.size(); ++i) {
    if (!name.empty() && stored_types[i].*format == name) return static_cast<StoredType>(i);
  }
  return std::nullopt;
}

/// Calls visit(T{}) with the C++ type of a StoredType.
template <std::size_t Candidate = 0, class Visit>
void with_stored_type(StoredType type, const Visit& visit) {
  if (static_cast<std::size_t>(type) == Candidate) {
    visit(std::tuple_element_t<Candidate, StoredTypes>{});
  } else if constexpr (Candidate + 1 < stored_types.size()) {
    with_stored_type<Candidate + 1>(type, visit);
  }
}

}  // namespace detail

constexpr std::string_view name_of(StoredType type) { return detail::info_of(type).name; }

template <Storable T>
inline constexpr StoredType stored_type_of = [] {
  if (std::is_same_v<T, bool>) return StoredType::boolean;
  if (std::is_same_v<T, f16>) return StoredType::float16;
  if (std::is_same_v<T, bf16>) return StoredType::bfloat16;
  if (std::is_same_v<T, float>) return StoredType::float32;
  if (std::is_same_v<T, double>) return StoredType::float64;
  // By size and sign, since long and long long are different types of one width.
  return static_cast<StoredType>(int(StoredType::uint8) + 2 * std::countr_zero(sizeof(T)) + std::is_signed_v<T>);
}();

}  // namespace attile
