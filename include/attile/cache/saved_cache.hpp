// A KVCache as a safetensors file, whose format docs/cache.md defines. It needs nlohmann/json, so is included by name.
#pragma once

#include "attile/cache/saved_reader.hpp"
#include "attile/cache/saved_writer.hpp"

namespace attile {

/// Writes the whole cache, and replaces the file in one step. It holds nothing that was truncated or removed.
inline void save(const KVCache& cache, const std::filesystem::path& path) {
  detail::CacheWriter(book_of(cache)).write("save", path);
}

/// The cache as it was saved. The file is not trusted: any fault in it is a FileError.
inline KVCache load_cache(const std::filesystem::path& path) {
  const detail::CacheReader reader(detail::map_file("load_cache", path));
  return reader.read(reader.options());
}

/// The same, if it was saved with these options. Only the memory limit may differ, and the one given here applies.
inline KVCache load_cache(const std::filesystem::path& path, const CacheOptions& expected) {
  const CacheOptions options = detail::checked(expected);
  return detail::CacheReader(detail::map_file("load_cache", path)).read(options);
}

}  // namespace attile
