// The tiny checkpoints that make_checkpoints.py writes, and edited copies of them.
#pragma once

#include "attile/io/safetensors.hpp"
#include "attile/models/models.hpp"
#include "io/folder.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"
#include "support/errors.hpp"

namespace attile::test {

using Ids = std::vector<Index>;

inline std::filesystem::path checkpoint(const std::string& name) {
  return std::filesystem::path(__FILE__).parent_path() / "checkpoints" / name;
}

/// What Transformers computed.
class Expected {
 public:
  explicit Expected(const std::string& model, const std::string& file = "expected")
      : file_(checkpoint(model) / (file + ".safetensors")) {}
  Ids ids(const std::string& name = "ids") const { return values_of(file_[name].load<Index, 1>()); }
  Tensor<float, 2> operator[](const std::string& name) const { return file_[name].load<float, 2>(); }

 private:
  Safetensors file_;
};

/// To the rounding of a few layers in float.
inline testing::AssertionResult matches(const Numbers& actual, const Numbers& expected) {
  return is_close(actual, expected, tolerance<float>(largest(expected), 64));
}

class EditedCheckpoint : public InFolder {
 protected:
  /// Makes this folder a copy of the checkpoint, with a JSON merge patch applied to its config.
  std::string copy_of(const std::string& name, const std::string& patch = "{}") const {
    for (const std::string& file : listing()) std::filesystem::remove_all(path(file));
    std::filesystem::copy(checkpoint(name), path(""));
    auto config = detail::Json::parse(contents("config.json"));
    config.merge_patch(detail::Json::parse(patch));
    put("config.json", config.dump());
    return path("");
  }

  using Tensors = std::map<std::string, Tensor<float, 2>>;
  /// Rewrites the weights in float, without the tensor `removed`, and with these matrices added or replaced.
  void edit_weights(const std::string& removed, Tensors matrices = {}) const {
    std::map<std::string, Tensor<float, 1>> vectors;
    for (const auto& [name, array] : Safetensors(path("")).arrays()) {
      if (name == removed || matrices.contains(name)) continue;
      if (array.shape().size() == 1) vectors[name] = array.load<float, 1>();
      if (array.shape().size() == 2) matrices[name] = array.load<float, 2>();
    }
    SafetensorsWriter writer;
    for (const auto& [name, tensor] : vectors) writer.add(name, tensor);
    for (const auto& [name, tensor] : matrices) writer.add(name, tensor);
    writer.save(path("model.safetensors"));
  }
};

}  // namespace attile::test
