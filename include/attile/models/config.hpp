// A checkpoint's config.json. It records which keys were read, so that none goes unnoticed.
#pragma once

#include <set>
#include <span>

#include "attile/io/json.hpp"
#include "attile/io/system_file.hpp"

namespace attile::detail {

/// Whether a key is known to leave the hidden states and logits of every supported model alone.
inline bool is_bookkeeping(const std::string& key) {
  constexpr std::string_view known =
      " architectures attn_implementation chunk_size_feed_forward directionality dtype finetuning_task"
      " gradient_checkpointing id2label initializer_factor initializer_range is_llama_config label2id name_or_path"
      " num_labels prefix pretraining_tp problem_type return_dict task_specific_params tf_legacy_loss tokenizer_class"
      " torch_dtype torchscript transformers.js_config use_bfloat16 use_cache use_flash_attention_2"
      // Older files hold defaults for generation, which here are the caller's.
      " bad_words_ids begin_suppress_tokens diversity_penalty do_sample early_stopping encoder_no_repeat_ngram_size"
      " exponential_decay_length_penalty length_penalty max_length min_length no_repeat_ngram_size num_beam_groups"
      " num_beams num_return_sequences remove_invalid_values repetition_penalty return_dict_in_generate"
      " suppress_tokens temperature top_k top_p typical_p ";
  for (const char* start : {"_", "output_", "pooler_", "summary_", "unsloth_"}) {
    if (key.starts_with(start)) return true;
  }
  for (const char* end : {"_token_id", "_version", "dropout", "dropout_prob", "dropout_rate", "_pdrop"}) {
    if (key.ends_with(end)) return true;
  }
  return known.find(' ' + key + ' ') != std::string_view::npos;
}

/// A null counts as absent.
class Config {
 public:
  /// No size in a config may be larger.
  static constexpr Index max_size = Index{1} << 28;

  Config(FileContext file, Json values) : file_(std::move(file)), values_(std::move(values)) {
    if (!values_.is_object()) file_.fail({"it is not a JSON object"});
  }
  static Config read(const char* function, const std::filesystem::path& path) {
    const FileBytes file = map_file(function, path);
    return {file.context, parse_json_object(file.context, file.bytes)};
  }

  bool has(const std::string& key) { return !(*this)[key].is_null(); }
  bool is_explicit_null(const std::string& key) { return !has(key) && values_.contains(key); }
  const Json& operator[](const std::string& key) {
    static const Json null;
    read_.insert(key);
    return values_.contains(key) ? values_.at(key) : null;
  }

  Index size(const std::string& key, std::optional<Index> otherwise = {}, Index least = 1) {
    if (otherwise && !has(key)) return *otherwise;
    const Json& value = (*this)[key];
    if (!value.is_number_integer() || value.get<Index>() < least || value.get<Index>() > max_size) {
      refuse(key, "it must be an integer from " + std::to_string(least) + " to " + std::to_string(max_size));
    }
    return value.get<Index>();
  }
  /// A number that is not negative.
  double number(const std::string& key, std::optional<double> otherwise = {}) {
    if (otherwise && !has(key)) return *otherwise;
    const Json& value = (*this)[key];
    if (!value.is_number() || value.get<double>() < 0) refuse(key, "it must be a number, and not negative");
    return value.get<double>();
  }
  bool flag(const std::string& key, bool otherwise) {
    if (has(key) && !(*this)[key].is_boolean()) refuse(key, "it must be true or false");
    return has(key) ? (*this)[key].get<bool>() : otherwise;
  }
  std::string text(const std::string& key, const char* otherwise = nullptr) {
    if (otherwise && !has(key)) return otherwise;
    if (!(*this)[key].is_string()) refuse(key, "it must be a string");
    return (*this)[key].get<std::string>();
  }
  /// One token id, a list of them, or none.
  std::vector<Index> ids(const std::string& key) {
    std::vector<Index> found;
    for (const Json& id : (*this)[key]) {  // a lone number iterates as itself
      if (!id.is_number_integer()) refuse(key, "it must be a token id or a list of them");
      found.push_back(id.get<Index>());
    }
    return found;
  }
  Config object(const std::string& key) {
    return {{file_.function, file_.name + ": \"" + key + '"'}, has(key) ? (*this)[key] : Json::object()};
  }

  /// The key must be absent, or have the one value that is supported.
  void require(const std::string& key, const Json& supported) {
    if (has(key) && (*this)[key] != supported) refuse(key, "only " + supported.dump() + " is supported");
  }
  void ignore(std::initializer_list<std::string> keys) { read_.insert(keys); }

  [[noreturn]] void refuse(const std::string& key, const std::string& why) const {
    const std::string value = values_.contains(key) ? values_.at(key).dump(-1, ' ', true) : "missing";
    file_.fail({"\"", key, "\" is ", value.substr(0, 200), ", but ", why});
  }

  /// Refuses any key that nothing has read.
  void finish(std::span<const std::string> ignored) const {
    for (const auto& [key, value] : values_.get_ref<const Json::object_t&>()) {
      if (value.is_null() || read_.contains(key) || is_bookkeeping(key)) continue;
      if (std::find(ignored.begin(), ignored.end(), key) != ignored.end()) continue;
      refuse(key, "that key is not supported; if it does not change the numbers, name it in the option `ignore`");
    }
  }

 private:
  FileContext file_;
  Json values_;
  std::set<std::string> read_;
};

}  // namespace attile::detail
