// What the writer and the reader of a saved cache agree on.
#pragma once

#include "attile/cache/kv_cache.hpp"
#include "attile/io/safetensors_reader.hpp"

namespace attile::detail {

inline constexpr const char* saved_cache_format = "attile.kv_cache";
inline constexpr Index saved_cache_version = 1;

/// The type of the tensors "keys" and "values" for each Storage, in its order.
inline constexpr std::array saved_element_types{StoredType::float32, StoredType::bfloat16, StoredType::float16,
                                                StoredType::int8};

inline StoredType saved_type_of(Storage storage) { return saved_element_types[static_cast<std::size_t>(storage)]; }

/// A row of "sequences" is the id, the length, and the first and the end of the dropped pages.
inline constexpr Index saved_sequence_columns = 4;

/// The options as the header holds them.
inline std::map<std::string, std::string> saved_options(const CacheOptions& options) {
  using std::to_string;
  return {{"kv_heads", to_string(options.kv_heads)},
          {"dim", to_string(options.dim)},
          {"value_dim", to_string(options.value_dim)},
          {"storage", std::string(name_of(saved_type_of(options.storage)))},
          {"window_left", to_string(options.window.left())},
          {"window_right", to_string(options.window.right())},
          {"window_first", to_string(options.window.first())},
          {"rollback_tokens", to_string(options.rollback_tokens)},
          {"page_tokens", to_string(options.page_tokens)},
          {"memory_limit", to_string(options.memory_limit)}};
}

/// One part of every row in the pages. In the file it is a tensor [pages, kv_heads, page_tokens, columns].
struct SavedField {
  const char* name;
  StoredType type;
  Index columns;
  const PageHalf* half;
  Index offset;  ///< in a row

  Index bytes() const { return columns * info_of(type).bytes; }
  std::byte* in(std::byte* page, Index head, Index slot) const { return half->row(page, head, slot) + offset; }
};

/// Widest type first, which aligns each.
inline std::vector<SavedField> saved_fields(const PageLayout& layout) {
  const auto &keys = layout.keys, &values = layout.values;
  std::vector<SavedField> fields;
  if (keys.storage == Storage::int8) {
    fields.push_back({"key_outliers", StoredType::uint32, keys.int8.outliers, &keys, keys.int8.outlier_offset(0)});
    fields.push_back({"key_scales", StoredType::float32, 1, &keys, keys.int8.scale_offset()});
    fields.push_back({"value_scales", StoredType::float32, 1, &values, values.int8.scale_offset()});
  }
  fields.push_back({"keys", saved_type_of(keys.storage), keys.dim, &keys, 0});
  fields.push_back({"values", saved_type_of(values.storage), values.dim, &values, 0});
  return fields;
}

/// Calls visit(number, page) for each page that a sequence holds; its first token is number * page_tokens.
template <class Visit>
void for_each_page(const CachedSequence& sequence, const Visit& visit) {
  Index number = 0;
  for (const Page page : sequence.pages) {
    if (number == sequence.dropped.begin) number = sequence.dropped.end;
    visit(number++, page);
  }
}

}  // namespace attile::detail
