// How a sentence's tokens become one vector, as a sentence-transformers folder describes it.
#pragma once

#include "attile/models/folder.hpp"

namespace attile {

struct Pooling {
  bool first_token = false;  ///< the state of [CLS], in place of the mean of all
  bool unit_length = false;

  /// From [tokens, width] to [width].
  void operator()(const View<float, 1>& out, const View<const float, 2>& states) const {
    const Index tokens = first_token ? 1 : states.shape(0);
    auto vector = out.array();
    vector = 0;
    for (Index i = 0; i < tokens; ++i) vector += states[i].array();
    vector /= static_cast<float>(tokens);
    if (unit_length) vector /= std::max(vector.matrix().norm(), 1e-12F);
  }
};

namespace detail {

inline bool pools_first_token(Config config, std::span<const std::string> ignored) {
  config.ignore({"word_embedding_dimension", "embedding_dimension", "include_prompt"});
  for (const char* mode : {"max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"}) {
    config.require(std::string("pooling_mode_") + mode, false);
  }
  const bool old_first = config.flag("pooling_mode_cls_token", false);
  config.require("pooling_mode_mean_tokens", !old_first);
  const std::string mode = config.text("pooling_mode", old_first ? "cls" : "mean");
  if (mode != "cls" && mode != "mean") config.refuse("pooling_mode", "only mean and cls are supported");
  config.finish(ignored);
  return mode == "cls";
}

/// The mean, if the folder has no modules.json.
inline Pooling read_pooling(const char* function, const Folder& folder) {
  Pooling pooling;
  if (!std::filesystem::exists(folder.path() / "modules.json")) return pooling;
  const FileBytes file = map_file(function, folder.path() / "modules.json");
  for (const Json& entry : parse_json(file.context, file.bytes)) {
    Config step(file.context, entry);
    const std::string type = step.text("type");
    if (type.ends_with(".Pooling")) {
      const std::filesystem::path config = folder.path() / step.text("path") / "config.json";
      pooling.first_token = pools_first_token(Config::read(function, config), folder.ignored());
    } else if (type.ends_with(".Normalize")) {
      pooling.unit_length = true;
    } else if (!type.ends_with(".Transformer")) {
      step.refuse("type", "only Transformer, Pooling and Normalize are supported");
    }
  }
  return pooling;
}

}  // namespace detail
}  // namespace attile
