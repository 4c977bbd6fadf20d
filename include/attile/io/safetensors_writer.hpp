// Writes safetensors, as one file or as shards with an index.
#pragma once

#include "attile/io/safetensors_reader.hpp"
#include "attile/tensor/arrays.hpp"

namespace attile {

/// Collects named arrays, which it borrows until it is destroyed, and saves them all or nothing.
class SafetensorsWriter {
 public:
  template <Viewable X>
  requires Storable<ScalarOf<X>>
  void add(const std::string& name, X&& array) {
    constexpr const char* function = "SafetensorsWriter::add";
    check_utf8(function, name);
    if (name == detail::safetensors_metadata_key) detail::fail(function, {"the name ", name, " is reserved"});
    if (!arrays_.try_emplace(name, view_of(array)).second) detail::fail(function, {"\"", name, "\" was added before"});
  }

  void set_metadata(const std::string& key, const std::string& value) {
    for (const std::string* text : {&key, &value}) check_utf8("SafetensorsWriter::set_metadata", *text);
    metadata_[key] = value;
  }

  /// Replaces the file in one step.
  void save(const std::filesystem::path& path) const {
    write("SafetensorsWriter::save", path, split(std::numeric_limits<Index>::max()).front());
  }

  /// Writes shards of at most `shard_bytes` of data, or of one larger tensor, beside an index such as
  /// model.safetensors.index.json. The shards take unused names and the index is replaced last, so an interrupted save
  /// leaves the old set whole. The old shards are then deleted.
  void save_sharded(const std::filesystem::path& index_path, Index shard_bytes) const {
    constexpr const char* function = "SafetensorsWriter::save_sharded";
    if (shard_bytes < 1) detail::fail(function, {"shard_bytes is ", shard_bytes, ", but must be positive"});
    if (index_path.extension() != ".json") detail::fail(function, {detail::to_utf8(index_path), " must end in .json"});

    const std::vector<Shard> shards = split(shard_bytes);
    const Paths old_paths = shards_of(function, index_path);
    Paths new_paths;
    try {
      detail::Json weight_map = detail::Json::object();
      Index total = 0;
      for (const Shard& shard : shards) {
        const std::filesystem::path path = unused_shard_path(index_path, new_paths.size() + 1, shards.size());
        write(function, path, shard);
        new_paths.push_back(path);
        for (const Entry* entry : shard) {
          weight_map[entry->first] = detail::to_utf8(path.filename());
          total += entry->second.bytes();
        }
      }
      const std::string text = detail::Json{{"metadata", {{"total_size", total}}}, {"weight_map", weight_map}}.dump(2);
      detail::check_json_size({function, detail::to_utf8(index_path)}, text.size());
      detail::AtomicFile index(function, index_path);
      index.write(text);
      index.commit();
    } catch (...) {
      remove_all(new_paths);
      throw;
    }
    remove_all(old_paths);
  }

 private:
  using Entry = std::pair<const std::string, detail::RawArray>;
  using Shard = std::vector<const Entry*>;
  using Paths = std::vector<std::filesystem::path>;

  static void check_utf8(const char* function, const std::string& text) {
    try {
      std::ignore = detail::Json(text).dump();
    } catch (const detail::Json::type_error&) {
      detail::fail(function, {"\"", text, "\" is not UTF-8"});
    }
  }

  std::vector<Shard> split(Index shard_bytes) const {
    std::vector<Shard> shards(1);
    Index filled = 0;
    for (const Entry& entry : arrays_) {
      if (filled > 0 && entry.second.bytes() > shard_bytes - filled) {
        shards.emplace_back();
        filled = 0;
      }
      shards.back().push_back(&entry);
      filled += entry.second.bytes();
    }
    return shards;
  }

  void write(const char* function, const std::filesystem::path& path, Shard shard) const {
    // The format allows no gaps. With the widest types first, every tensor is aligned without them.
    std::sort(shard.begin(), shard.end(), [](const Entry* a, const Entry* b) {
      const Index wider_by = a->second.element_bytes() - b->second.element_bytes();
      return wider_by != 0 ? wider_by > 0 : a->first < b->first;
    });
    detail::Json header = detail::Json::object();
    if (!metadata_.empty()) header[detail::safetensors_metadata_key] = metadata_;
    Index offset = 0;
    for (const Entry* entry : shard) {
      const auto& [name, array] = *entry;
      header[name] = {{"dtype", detail::info_of(array.type).in_safetensors},
                      {"shape", array.shape},
                      {"data_offsets", {offset, offset + array.bytes()}}};
      offset += array.bytes();
    }
    std::string text = header.dump();
    detail::pad_header(text, detail::safetensors_length_bytes);
    detail::check_json_size({function, detail::to_utf8(path)}, text.size());

    detail::AtomicFile file(function, path);
    file.write(detail::to_little_endian(text.size(), detail::safetensors_length_bytes));
    file.write(text);
    for (const Entry* entry : shard) entry->second.for_each_run([&](std::string_view run) { file.write(run); });
    file.commit();
  }

  /// "model-" for model.safetensors.index.json.
  static std::string shard_prefix(const std::filesystem::path& index_path) {
    std::filesystem::path name = index_path.stem();
    for (const char* extension : {".index", ".safetensors"}) {
      if (name.extension() == extension) name = name.stem();
    }
    return detail::to_utf8(name) + '-';
  }

  /// model-00001-of-00002.safetensors or, if that exists, model-00001-of-00002.1.safetensors, and so on.
  static std::filesystem::path unused_shard_path(const std::filesystem::path& index_path, std::size_t number,
                                                 std::size_t count) {
    std::array<char, 48> place{};
    std::snprintf(place.data(), place.size(), "%05zu-of-%05zu", number, count);
    const std::string stem = shard_prefix(index_path) + place.data();
    std::filesystem::path path = index_path.parent_path() / detail::from_utf8(stem + ".safetensors");
    std::error_code ignored;  // writing reports it
    for (int copy = 1; std::filesystem::exists(path, ignored); ++copy) {
      path.replace_filename(detail::from_utf8(stem + '.' + std::to_string(copy) + ".safetensors"));
    }
    return path;
  }

  /// The shards of an existing index that exist and are named after it. Any others may belong to another index too.
  static Paths shards_of(const char* function, const std::filesystem::path& index_path) {
    Paths paths;
    try {
      for (const auto& [name, tensors] : detail::parse_shard_index(detail::map_file(function, index_path))) {
        const std::filesystem::path path = index_path.parent_path() / detail::from_utf8(name);
        if (name.starts_with(shard_prefix(index_path)) && std::filesystem::exists(path)) paths.push_back(path);
      }
    } catch (const FileError&) {
      return {};  // there is no index to replace, or none that names any files
    }
    return paths;
  }

  static void remove_all(const Paths& paths) {
    std::error_code ignored;  // a file left behind wastes space but harms no data
    for (const std::filesystem::path& path : paths) std::filesystem::remove(path, ignored);
  }

  std::map<std::string, detail::RawArray> arrays_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace attile
