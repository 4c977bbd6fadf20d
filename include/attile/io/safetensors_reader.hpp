// Reads safetensors: the length of a JSON header, that header, then the tensors' data with no gaps.
#pragma once

#include <map>

#include "attile/io/json.hpp"
#include "attile/io/stored_array.hpp"
#include "attile/io/system_file.hpp"

namespace attile {
namespace detail {

inline constexpr std::size_t safetensors_length_bytes = 8;
inline constexpr const char* safetensors_metadata_key = "__metadata__";

struct SafetensorsContents {
  std::map<std::string, StoredArray> arrays;
  std::map<std::string, std::string> metadata;
};

inline std::vector<Index> json_sizes(const FileContext& tensor, const Json& entry, const char* key) {
  std::vector<Index> sizes;
  for (const Json& size : json_field(tensor, entry, key, Json::value_t::array)) {
    if (!size.is_number_unsigned() || !std::in_range<Index>(size.get<std::uint64_t>())) {
      tensor.fail({"\"", key, "\" must hold integers from 0 to 2^63 - 1"});
    }
    sizes.push_back(size.get<Index>());
  }
  return sizes;
}

/// One tensor of the header, pointing into `data`.
inline RawArray parse_tensor_entry(const FileContext& tensor, const Json& entry, std::string_view data) {
  const auto type_name = json_field(tensor, entry, "dtype", Json::value_t::string).get<std::string>();
  const auto type = find_stored_type(&StoredTypeInfo::in_safetensors, type_name);
  if (!type) tensor.fail({"type ", type_name, " is not supported"});
  RawArray array(tensor, *type, json_sizes(tensor, entry, "shape"), AxisOrder::row_major);

  const std::vector<Index> offsets = json_sizes(tensor, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != array.bytes()) {
    tensor.fail({"shape [", joined(array.shape), "] of ", type_name, " needs ", array.bytes(),
                 " bytes, but its offsets are [", joined(offsets), "]"});
  }
  if (std::cmp_greater(offsets[1], data.size())) {
    tensor.fail({"it ends at byte ", offsets[1], " of ", data.size(), " bytes of data: is the file cut short?"});
  }
  array.data = data.data() + offsets[0];
  return array;
}

inline std::map<std::string, std::string> parse_metadata(const FileContext& file, const Json& entry) {
  if (entry.is_null()) return {};
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_string)) {
    file.fail({safetensors_metadata_key, " must be an object of strings"});
  }
  return entry.get<std::map<std::string, std::string>>();
}

/// The header and the data.
inline std::pair<std::string_view, std::string_view> split_safetensors(const FileBytes& file) {
  if (file.bytes.starts_with("version http")) file.context.fail({"it is a Git LFS pointer; run git lfs pull"});
  if (file.bytes.size() <= safetensors_length_bytes) file.context.fail({"it is cut short within its header"});
  const std::uint64_t length = from_little_endian(file.bytes.substr(0, safetensors_length_bytes));
  const std::string_view rest = file.bytes.substr(safetensors_length_bytes);
  if (!rest.starts_with('{') || !std::in_range<Index>(length)) file.context.fail({"it is not a safetensors file"});
  check_json_size(file.context, length);
  if (length > rest.size()) file.context.fail({"it is cut short within its header"});
  return {rest.substr(0, length), rest.substr(length)};
}

inline SafetensorsContents parse_safetensors(const FileBytes& file) {
  const auto [text, data] = split_safetensors(file);
  const Json header = parse_json_object(file.context, text);
  SafetensorsContents contents;
  std::vector<std::tuple<Index, Index, std::string>> extents;  // begin, bytes, name
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == safetensors_metadata_key) {
      contents.metadata = parse_metadata(file.context, entry);
      continue;
    }
    FileContext tensor = file.context.about(name);
    RawArray array = parse_tensor_entry(tensor, entry, data);
    if (array.bytes() > 0) extents.emplace_back(array.data - data.data(), array.bytes(), name);
    contents.arrays.try_emplace(name, std::move(tensor), std::move(array), file.owner);
  }

  std::sort(extents.begin(), extents.end());
  Index covered = 0;
  for (const auto& [begin, bytes, name] : extents) {
    if (begin < covered) file.context.about(name).fail({"its data overlaps another tensor's"});
    if (begin > covered) break;
    covered += bytes;
  }
  if (std::cmp_not_equal(covered, data.size())) file.context.fail({"byte ", covered, " of its data is in no tensor"});
  return contents;
}

/// From an index: each shard's file name, and the tensors that it holds.
inline std::map<std::string, std::vector<std::string>> parse_shard_index(const FileBytes& file) {
  const Json index = parse_json_object(file.context, file.bytes);
  const Json& weight_map = json_field(file.context, index, "weight_map", Json::value_t::object);
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, entry] : weight_map.get_ref<const Json::object_t&>()) {
    const std::string shard = entry.is_string() ? entry.get<std::string>() : "";
    const bool has_drive = from_utf8(shard).has_root_name();  // as C:name has, on Windows
    if (shard.empty() || has_drive || shard.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos) {
      file.context.about(name).fail({"its shard must be the name of a file beside the index"});
    }
    shards[shard].push_back(name);
  }
  return shards;
}

}  // namespace detail

/// Named arrays in mapped files. Opening checks every header and reads no data.
class Safetensors {
 public:
  /// A .safetensors file; a .json index of shards; or a folder with model.safetensors or model.safetensors.index.json.
  explicit Safetensors(std::filesystem::path path) {
    std::error_code ignored;  // map_file reports it
    if (std::filesystem::is_directory(path, ignored)) {
      path /= "model.safetensors";
      const std::filesystem::path index = std::filesystem::path(path) += ".index.json";
      if (!std::filesystem::exists(path, ignored) && std::filesystem::exists(index, ignored)) path = index;
    }
    const detail::FileBytes file = detail::map_file("Safetensors", path);
    context_ = file.context;
    if (path.extension() != ".json") {
      contents_ = detail::parse_safetensors(mapped_.emplace_back(file));
      return;
    }
    for (const auto& [shard_name, names] : detail::parse_shard_index(file)) {
      mapped_.push_back(detail::map_file("Safetensors", path.parent_path() / detail::from_utf8(shard_name)));
      auto shard = detail::parse_safetensors(mapped_.back());
      contents_.metadata.merge(shard.metadata);
      for (const std::string& name : names) {
        if (!shard.arrays.contains(name)) context_.about(name).fail({"it is not in its shard, ", shard_name});
        contents_.arrays.insert(shard.arrays.extract(name));
      }
    }
  }

  const std::map<std::string, StoredArray>& arrays() const& { return contents_.arrays; }
  const std::map<std::string, std::string>& metadata() const& { return contents_.metadata; }
  bool contains(const std::string& name) const { return contents_.arrays.contains(name); }

  const StoredArray& operator[](const std::string& name) const& {
    const auto found = contents_.arrays.find(name);
    if (found == contents_.arrays.end()) context_.fail({"it has no tensor \"", name, "\""});
    return found->second;
  }

  /// Takes the pages that were read out of the process's memory. Arrays and views stay valid.
  void release_pages() const {
    for (const detail::FileBytes& file : mapped_) detail::release_pages(file);
  }

  // From a temporary these are copies, which cannot dangle.
  std::map<std::string, StoredArray> arrays() const&& { return contents_.arrays; }
  std::map<std::string, std::string> metadata() const&& { return contents_.metadata; }
  StoredArray operator[](const std::string& name) const&& { return (*this)[name]; }

 private:
  detail::FileContext context_;
  detail::SafetensorsContents contents_;
  std::vector<detail::FileBytes> mapped_;
};

}  // namespace attile
