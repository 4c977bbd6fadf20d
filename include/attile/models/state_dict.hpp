// StateDict: reads named tensors from safetensors into layers, and accounts for every one of them.
#pragma once

#include <set>

#include "attile/io/safetensors_reader.hpp"
#include "attile/layers/transformer.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace attile {

/// Where a parameter lies in a stored tensor.
struct StoredLayout {
  /// The tensor joins this many parameters along the outputs, as a fused Q, K and V does; and which of them this is.
  Index parts = 1, part = 0;
  /// A matrix is [inputs, outputs], as in GPT-2.
  bool transposed = false;
};

/// A tensor that is missing, misshapen or not floating-point is a FileError that names it.
class StateDict {
 public:
  /// `path` is as for Safetensors. By default matrices keep their stored type, but that float64 becomes float32.
  explicit StateDict(std::filesystem::path path, std::optional<Precision> weights = {})
      : path_(std::move(path)), weights_(weights), files_(path_) {}

  Index size() const { return std::ssize(files_.arrays()); }
  bool contains(const std::string& name) const { return files_.contains(name); }
  bool has_prefix(const std::string& prefix) const {
    const auto next = files_.arrays().lower_bound(prefix);
    return next != files_.arrays().end() && next->first.starts_with(prefix);
  }
  Shape<2> matrix_shape(const std::string& name) const {
    const std::vector<Index>& shape = files_[name].shape();
    if (shape.size() != 2) refuse(name, {"it is [", detail::joined(shape), "], but must be a matrix"});
    return {shape[0], shape[1]};
  }

  /// A copy of a tensor that is no layer's parameter.
  template <Storable T, std::size_t Rank>
  Tensor<T, Rank> tensor(const std::string& name) {
    Tensor<T, Rank> values = files_[name].load<T, Rank>();
    used_.insert(name);
    release_pages(values.size() * Index{sizeof(T)});
    return values;
  }

  /// Does nothing for an absent parameter, such as the bias of a layer that has none.
  void read(Parameter& parameter, const std::string& name, const StoredLayout& layout = {}) {
    read_as(weights_, parameter, name, layout);
  }
  /// name.weight and name.bias.
  void read(Linear& linear, const std::string& name, const StoredLayout& layout = {}) {
    read(linear.weight, name + ".weight", layout);
    read(linear.bias, name + ".bias", layout);
  }
  /// name.weight and name.bias, or in older files name.gamma and name.beta.
  void read(Norm& norm, const std::string& name) {
    const bool is_old = contains(name + ".gamma");
    read(norm.weight, name + (is_old ? ".gamma" : ".weight"));
    read(norm.bias, name + (is_old ? ".beta" : ".bias"));
  }
  /// For a small table, which a narrower type would only make less exact.
  void read_float(Parameter& parameter, const std::string& name) { read_as(Precision::float32, parameter, name, {}); }

  /// One parameter with several names. The file needs any one of them, and those that it has must be equal.
  void read_tied(Parameter& parameter, const std::vector<std::string>& names) {
    const auto first = std::find_if(names.begin(), names.end(), [&](const auto& name) { return contains(name); });
    Parameter other = parameter;
    read(parameter, first == names.end() ? names.at(0) : *first);
    for (const std::string& name : names) {
      if (name == *first || !contains(name)) continue;
      read(other, name);
      if (!same_values(parameter, other)) refuse(name, {"it is tied to \"", *first, "\", but differs from it"});
    }
  }
  static bool same_values(const Parameter& a, const Parameter& b) {
    Tensor<double, 2> rows({2, a.columns()}, uninitialized);
    bool same = a.shape() == b.shape();
    for (Index row = 0; same && row < a.rows(); ++row) {
      a.read_row(row, &rows(0, 0));
      b.read_row(row, &rows(1, 0));
      same = std::equal(&rows(0, 0), &rows(1, 0), &rows(1, 0));
    }
    return same;
  }

  /// Lets a tensor go unread, if the file has it.
  void skip(const std::string& name) { used_.insert(name); }

  /// Refuses any tensor whose name starts with `prefix`, and that was neither read nor skipped.
  void finish(const std::string& prefix = {}) const {
    for (const auto& [name, array] : files_.arrays()) {
      if (name.starts_with(prefix) && !used_.contains(name)) refuse(name, {"it is unexpected: no layer takes it"});
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& name, std::initializer_list<detail::MessagePart> cause) const {
    detail::FileContext{"StateDict", detail::to_utf8(path_)}.about(name).fail(cause);
  }

  void read_as(std::optional<Precision> wanted, Parameter& parameter, const std::string& name,
               const StoredLayout& layout) {
    if (!parameter) return;
    if (layout.part < 0 || layout.part >= layout.parts) {
      detail::fail("StateDict::read", {"there is no part ", layout.part, " of ", layout.parts});
    }
    std::vector<Index> needed(parameter.shape().end() - parameter.rank(), parameter.shape().end());
    needed[0] *= layout.parts;
    if (layout.transposed) std::reverse(needed.begin(), needed.end());
    if (files_[name].shape() != needed) {
      refuse(name, {"it is [", detail::joined(files_[name].shape()), "], but must be [", detail::joined(needed), "]"});
    }
    switch (const StoredType type = files_[name].type()) {
      case StoredType::float32: copy<float>(wanted.value_or(Precision::float32), parameter, name, layout); break;
      case StoredType::float64: copy<double>(wanted.value_or(Precision::float32), parameter, name, layout); break;
      case StoredType::bfloat16: copy<bf16>(wanted.value_or(Precision::bfloat16), parameter, name, layout); break;
      case StoredType::float16: copy<f16>(wanted.value_or(Precision::float16), parameter, name, layout); break;
      default: refuse(name, {"it holds ", name_of(type), ", but only floating-point weights are supported"});
    }
    used_.insert(name);
  }

  /// Beside the parameter there is one copy of the tensor at a time: the file's pages, or if unaligned, a Tensor.
  template <class T>
  void copy(Precision precision, Parameter& parameter, const std::string& name, const StoredLayout& layout) {
    const bool is_vector = parameter.rank() == 1;
    const auto assign = [&](View<const T, 2> all) {
      if (layout.transposed || is_vector) all = all.transpose();  // to [outputs, inputs or 1]
      const Index each = all.shape(0) / layout.parts;
      parameter.assign(all.slice(0, layout.part * each, (layout.part + 1) * each), precision);
    };
    const Index bytes = parameter.rows() * parameter.columns() * layout.parts * Index{sizeof(T)};
    if (is_vector) {
      const auto values = files_[name].load<T, 1>();
      assign(values.template with_rank<2>());
    } else if (files_[name].is_viewable_as<T>()) {
      assign(files_[name].view<T, 2>());
      release_pages(bytes);
    } else {
      const auto values = files_[name].load<T, 2>();
      release_pages(bytes);
      assign(values);
    }
  }

  /// Pages that were read would otherwise stay in the process's memory while their file is mapped.
  void release_pages(Index bytes_read) {
    touched_ += bytes_read;
    if (touched_ < Index{2} << 20) return;
    files_.release_pages();
    touched_ = 0;
#ifdef __GLIBC__
    ::malloc_trim(0);  // so do freed copies that lie between parameters in the heap
#endif
  }

  std::filesystem::path path_;
  std::optional<Precision> weights_;
  Safetensors files_;
  std::set<std::string> used_;
  Index touched_ = 0;
};

}  // namespace attile
