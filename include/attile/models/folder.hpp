// What the loaders of Hugging Face folders share.
#pragma once

#include "attile/models/config.hpp"
#include "attile/models/state_dict.hpp"

namespace attile {

struct LoadOptions {
  /// The type of the matrices; by default, as stored. Vectors, position tables and all arithmetic are float.
  std::optional<Precision> weights = {};
  /// Keys of config.json that attile does not know, and that the caller knows not to change the numbers.
  std::vector<std::string> ignore = {};
};

/// The model_type in a folder's config.json, such as "bert" or "llama".
inline std::string model_type(const std::filesystem::path& folder) {
  return detail::Config::read("model_type", folder / "config.json").text("model_type");
}

namespace detail {

/// A loader reads the config, calls accept_config(), reads the tensors and calls state.finish().
class Folder {
 public:
  Config config;
  StateDict state;

  /// `architectures` are the classes of Transformers that the loader stands in for.
  Folder(const char* function, const std::filesystem::path& path, const LoadOptions& options,
         const std::vector<std::string>& architectures)
      : config(read_config(function, path, architectures)),
        state(path, options.weights),
        function_(function),
        path_(path),
        ignored_(options.ignore) {
    if (options.weights == Precision::float64) fail(function, {"weights is float64, but models compute in float"});
  }

  std::optional<Config> other_config(const std::filesystem::path& name) const {
    if (!std::filesystem::exists(path_ / name)) return {};
    return Config::read(function_, path_ / name);
  }
  const std::filesystem::path& path() const { return path_; }
  std::span<const std::string> ignored() const { return ignored_; }
  void accept_config() const { config.finish(ignored_); }

  Index layers(const std::string& key, Index otherwise) {
    const Index count = config.size(key, otherwise);
    if (count > state.size()) config.refuse(key, "the weights have fewer tensors than that");
    return count;
  }
  /// A count of heads, which must divide `whole`.
  Index divisor(const std::string& key, Index otherwise, Index whole) {
    const Index count = config.size(key, otherwise);
    if (whole % count != 0) config.refuse(key, "it must divide " + std::to_string(whole));
    return count;
  }
  Activation activation(const std::string& key, const std::string& name) const {
    if (name == "relu") return Activation::relu;
    if (name == "gelu" || name == "gelu_python") return Activation::gelu;
    if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::gelu_tanh;
    if (name == "silu" || name == "swish") return Activation::silu;
    config.refuse(key, "only relu, gelu, gelu_new and silu are supported");
  }
  /// generation_config.json's, or else config.json's, which may be null for none; or else the architecture's `usual`
  /// ones.
  std::vector<Index> token_ids(const std::string& key, const std::vector<Index>& usual = {}) {
    std::optional<Config> generation = other_config("generation_config.json");
    if (generation && generation->has(key)) return generation->ids(key);
    return config.has(key) || config.is_explicit_null(key) ? config.ids(key) : usual;
  }

  /// `start` if the names have it: a model with a head keeps its body under a prefix.
  std::string prefix(const std::string& start) const { return state.has_prefix(start) ? start : ""; }

  /// Reads the words' table, under any of its names, and returns the output head unless that is the same table.
  /// As in Transformers, a stored head that differs from the table is used even if the config ties them.
  std::optional<Embedding> read_words(Embedding& words, std::vector<std::string> names, const std::string& head_name,
                                      bool tied) {
    const bool has_table = std::any_of(names.begin(), names.end(), [&](auto& name) { return state.contains(name); });
    const bool has_own_head = !tied || (has_table && state.contains(head_name));
    if (!has_own_head) names.push_back(head_name);
    Embedding head = words;
    state.read_tied(words.weight, names);
    if (!has_own_head) return {};
    state.read(head.weight, head_name);
    if (StateDict::same_values(head.weight, words.weight)) return {};
    return head;
  }

 private:
  static Config read_config(const char* function, const std::filesystem::path& path,
                            const std::vector<std::string>& architectures) {
    Config config = Config::read(function, path / "config.json");
    for (const Json& name : config["architectures"]) {
      const std::string text = name.is_string() ? name.get<std::string>() : "";
      if (std::find(architectures.begin(), architectures.end(), text) != architectures.end()) continue;
      config.refuse("architectures", "only " + Json(architectures).dump() + " are supported");
    }
    if (config.has("quantization_config")) config.refuse("quantization_config", "only plain weights are supported");
    config.require("add_cross_attention", false);
    config.require("tie_encoder_decoder", false);
    config.require("pruned_heads", Json::object());
    return config;
  }

  const char* function_;
  std::filesystem::path path_;
  std::vector<std::string> ignored_;
};

inline View<const Index, 1> view_of_ids(std::span<const Index> ids) { return {ids.data(), {std::ssize(ids)}}; }

inline void check_ids(const char* function, std::span<const Index> ids, Index vocabulary) {
  for (const Index id : ids) {
    if (id < 0 || id >= vocabulary) fail(function, {"token id ", id, " is outside the vocabulary of ", vocabulary});
  }
}

}  // namespace detail
}  // namespace attile
