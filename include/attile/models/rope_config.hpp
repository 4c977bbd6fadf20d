// A config's rotary positions: rope_parameters, or in files from Transformers 4, rope_theta and rope_scaling.
#pragma once

#include "attile/models/config.hpp"
#include "attile/positions/rope_options.hpp"

namespace attile::detail {

inline RopeScaling read_rope_scaling(Config& rope, Config& model, Index max_positions) {
  const char* key = rope.has("rope_type") ? "rope_type" : "type";
  rope.ignore({"type", "finetuned"});
  const std::string type = rope.text(key, "default");
  const char* original = "original_max_position_embeddings";
  const Index trained = model.size(original, rope.size(original, max_positions));

  if (type == "default") return {};
  if (type == "linear") return RopeScaling::linear(rope.number("factor"));
  if (type == "dynamic") return RopeScaling::dynamic_ntk(rope.number("factor"), max_positions);
  if (type == "llama3") {
    const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
    return RopeScaling::llama3(rope.number("factor"), trained, low, high);
  }
  if (type != "yarn") rope.refuse(key, "only default, linear, dynamic, yarn and llama3 are supported");
  const double factor = rope.number("factor", static_cast<double>(max_positions) / static_cast<double>(trained));
  RopeScaling yarn = RopeScaling::yarn(factor, trained, rope.number("beta_slow", 1), rope.number("beta_fast", 32));
  if (rope.has("attention_factor")) yarn.attention_factor = rope.number("attention_factor");
  yarn.mscale = rope.number("mscale", 0);
  yarn.mscale_all_dim = rope.number("mscale_all_dim", 0);
  yarn.truncate = rope.flag("truncate", true);
  return yarn;
}

inline RopeOptions read_rope(Config& model, Index max_positions, std::span<const std::string> ignored) {
  model.ignore({"rope_parameters"});  // where both are given, Transformers reads rope_scaling
  Config rope = model.object(model["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling");
  model.require("rope_interleaved", false);
  model.require("partial_rotary_factor", 1);
  rope.require("partial_rotary_factor", 1);
  RopeOptions options;
  options.base = rope.number("rope_theta", model.number("rope_theta", 10000));
  options.scaling = read_rope_scaling(rope, model, max_positions);
  rope.finish(ignored);
  [[maybe_unused]] const Frequencies checked("Llama", 2, options.base, options.scaling, 1);
  return options;
}

/// How many positions the scaling is meant for. Dynamic scaling stretches to any length.
inline Index scaled_context(const RopeScaling& scaling, Index max_positions) {
  if (scaling.kind == RopeScaling::Kind::dynamic_ntk) return Config::max_size;
  if (scaling.kind == RopeScaling::Kind::llama3) return max_positions;
  const Index trained = scaling.kind == RopeScaling::Kind::yarn ? scaling.trained_length : max_positions;
  const double stretched = std::min(static_cast<double>(trained) * scaling.factor, double{Config::max_size});
  return std::max(max_positions, static_cast<Index>(stretched));
}

}  // namespace attile::detail
