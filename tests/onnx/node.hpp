// One ONNX node in a safetensors file: its inputs and attributes are arrays, under the names that ONNX gives them.
#pragma once

#include "attile/attile.hpp"
#include "attile/io/safetensors.hpp"
#include "attile/positions/rope.hpp"
#include "attile/tensor/copy.hpp"

namespace attile::onnx {

class Node {
 public:
  explicit Node(const char* path) : file_(path) {}

  const std::string& type() const { return file_.metadata().at("type"); }
  bool has(const std::string& name) const { return file_.contains(name); }
  bool wants(const std::string& output) const { return file_.metadata().contains(output); }
  const StoredArray& operator[](const std::string& name) const { return file_[name]; }
  std::size_t rank(const std::string& name) const { return file_[name].shape().size(); }

  template <class T>
  T attribute(const std::string& name, T otherwise) const {
    return has(name) ? file_[name].load<T, 0>()() : otherwise;
  }

  /// An input of [batch, heads, tokens, dim], or of [batch, tokens, heads * dim] with an attribute for its heads.
  template <class T>
  View<const T, 4> heads(const std::string& name, const std::string& count) const {
    if (rank(name) == 4) return file_[name].view<T, 4>();
    return split_heads(file_[name].view<T, 3>(), attribute<Index>(count, 0));
  }

  /// An input of any rank, with leading axes of size 1 as broadcasting adds them.
  template <class T>
  View<const T, 4> lifted(const std::string& name) const {
    const StoredArray& array = file_[name];
    switch (rank(name)) {
      case 1: return array.view<T, 1>().template with_rank<4>();
      case 2: return array.view<T, 2>().template with_rank<4>();
      case 3: return array.view<T, 3>().template with_rank<4>();
      default: return array.view<T, 4>();
    }
  }

  template <class T, std::size_t Rank>
  void set_output(const std::string& name, Tensor<T, Rank> value) {
    const auto kept = std::make_shared<Tensor<T, Rank>>(std::move(value));
    outputs_.add(name, *kept);
    kept_.push_back(kept);
  }

  /// An output in the layout of the input `like`.
  template <class T>
  void set_heads(const std::string& name, Tensor<T, 4> value, const std::string& like) {
    rank(like) == 4 ? set_output(name, std::move(value)) : set_output(name, concat_heads(value));
  }

  void save_outputs(const char* path) const { outputs_.save(path); }

 private:
  Safetensors file_;
  SafetensorsWriter outputs_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace attile::onnx
