// Parses a stranger's JSON within stated limits. Needs nlohmann/json.
#pragma once

#include <nlohmann/json.hpp>

#include "attile/io/file_error.hpp"

namespace attile {

/// A longer safetensors header or index is refused unread, and a deeper one where it gets too deep.
inline constexpr std::size_t max_json_bytes = std::size_t{32} << 20;
inline constexpr int max_json_depth = 16;

namespace detail {

using Json = nlohmann::json;

/// A first pass that builds nothing. (The parser's own callback takes quadratic time on an object of objects.)
class JsonChecker final : public nlohmann::json_sax<Json> {
 public:
  explicit JsonChecker(const FileContext& file) : file_(&file) {}
  std::size_t top_level_keys() const { return top_level_keys_; }

  bool start_object(std::size_t /*size*/) override { return nest(1); }
  bool start_array(std::size_t /*size*/) override { return nest(1); }
  bool end_object() override { return nest(-1); }
  bool end_array() override { return nest(-1); }
  bool key(std::string& /*name*/) override {
    if (depth_ == 1) ++top_level_keys_;
    return true;
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    file_->fail({"its JSON is malformed: ", std::string_view(error.what()).substr(0, 300)});
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }

 private:
  bool nest(int step) {
    depth_ += step;
    if (depth_ > max_json_depth) file_->fail({"its JSON is nested deeper than the limit of ", max_json_depth});
    return true;
  }

  const FileContext* file_;
  int depth_ = 0;
  std::size_t top_level_keys_ = 0;
};

inline void check_json_size(const FileContext& file, std::size_t bytes) {
  if (bytes > max_json_bytes) file.fail({"its JSON has ", bytes, " bytes; the limit is ", max_json_bytes});
}

inline Json parse_json(const FileContext& file, std::string_view text) {
  check_json_size(file, text.size());
  JsonChecker checker(file);
  Json::sax_parse(text, &checker);
  Json value = Json::parse(text);
  if (value.is_object() && value.size() != checker.top_level_keys()) file.fail({"its JSON gives one name twice"});
  return value;
}

inline Json parse_json_object(const FileContext& file, std::string_view text) {
  Json object = parse_json(file, text);
  if (!object.is_object()) file.fail({"its JSON is not an object"});
  return object;
}

/// object[key], which must exist and be of this kind.
inline const Json& json_field(const FileContext& file, const Json& object, const char* key, Json::value_t kind) {
  const auto found = object.find(key);
  if (found == object.end() || found->type() != kind) {
    file.fail({"\"", key, "\" is missing or is no ", Json(kind).type_name()});
  }
  return *found;
}

}  // namespace detail
}  // namespace attile
