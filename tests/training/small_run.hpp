// What the tests of training share: a small model, its data, and all of a model's numbers in one array.
#pragma once

#include <attile/training/trainer.hpp>

#include "support/compare.hpp"
#include "support/errors.hpp"
#include "support/executor.hpp"

namespace attile::test {

/// A file of this folder.
inline std::filesystem::path test_file(const char* name) {
  return std::filesystem::path(__FILE__).parent_path() / name;
}

inline constexpr Index small_vocabulary = 13;

inline TransformerConfig small_config(Index width = 16) {
  return {.width = width,
          .encoder_layers = 1,
          .decoder_layers = 2,
          .layer = {.attention = {.heads = 2}, .feed_forward = {.hidden = width + 8}},
          .vocabulary = small_vocabulary};
}

/// Sources of 1 to `longest` tokens. Each target is 0, then its source reversed.
inline std::vector<Example> reversals(RandomState& random, std::size_t count, std::uint64_t longest = 9) {
  std::vector<Example> examples(count);
  for (Example& example : examples) {
    example.source.resize(1 + random() % longest);
    for (Index& id : example.source) id = 1 + Index(random() % (small_vocabulary - 1));
    example.target = example.source;
    example.target.push_back(0);
    std::reverse(example.target.begin(), example.target.end());
  }
  return examples;
}

inline void append_values(std::vector<double>& all, const Parameter& parameter) {
  const Tensor<double, 2> values = parameter.values<double>();
  all.insert(all.end(), values.begin(), values.end());
}

template <class Model>
Tensor<double, 1> flattened(const Model& model) {
  std::vector<double> all;
  for_each_parameter(model, [&](const std::string& /*name*/, const Parameter& p) { append_values(all, p); });
  return Tensor<double, 1>(all);
}

inline Tensor<double, 1> flattened(const AdamWState& state) {
  std::vector<double> all{double(state.steps)};
  for (const AdamWState::Moments& moments : state.moments) {
    append_values(all, moments.means);
    append_values(all, moments.squares);
  }
  return Tensor<double, 1>(all);
}

inline Tensor<double, 1> as_tensor(const Eigen::ArrayXd& values) {
  return Tensor<double, 1>(View<const double, 1>(values.data(), {values.size()}));
}

}  // namespace attile::test
