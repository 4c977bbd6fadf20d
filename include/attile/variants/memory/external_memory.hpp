// A memory of fixed size that tokens read and write by content, as the heads of a Neural Turing Machine do (Graves et
// al., 2014). Each head has its own bank M of slots, and the tokens of one call act at the same instant:
//
//   w[t]    = softmax over the slots of strength[t] * cos(key[t], M[slot])
//   read[t] = sum over the slots of w[t][slot] * M[slot]
//   M[slot] = M[slot] * product over t of (1 - w[t][slot] * erase[t]) + sum over t of w[t][slot] * add[t]
#pragma once

#include "attile/attention/attention.hpp"
#include "attile/attention/weights.hpp"
#include "attile/layers/linear.hpp"
#include "attile/layers/observer.hpp"
#include "attile/ops/matmul.hpp"
#include "attile/tensor/copy.hpp"
#include "attile/tensor/heads.hpp"

namespace attile {

struct ExternalMemoryConfig {
  Index slots = 128;
  Index heads = 1;
  /// Of a slot.
  Index dim = 64;
};

class ExternalMemory {
 public:
  static constexpr const char* name = "ExternalMemory";

  Parameter initial;                     ///< [slots, heads * dim]: what a new memory holds
  Linear read_key, write_key;            ///< to heads * dim
  Linear read_strength, write_strength;  ///< to heads, before a softplus
  Linear erase, add;                     ///< to heads * dim; erase is before a sigmoid
  Linear output;                         ///< from all heads' reads

  ExternalMemory() = default;
  explicit ExternalMemory(Index width, const ExternalMemoryConfig& config = {}, const Init& init = {})
      : config_(config) {
    detail::check_positive(name, "slots", config.slots);
    detail::check_positive(name, "heads", config.heads);
    detail::check_positive(name, "dim", config.dim);
    const Index all_dims = detail::checked_size(name, Shape<2>{config.heads, config.dim});
    Index part = 0;
    for (Linear* wide : {&read_key, &write_key, &erase, &add}) *wide = Linear(width, all_dims, {}, init.part(part++));
    for (Linear* one : {&read_strength, &write_strength}) *one = Linear(width, config.heads, {}, init.part(part++));
    output = Linear(all_dims, width, {}, init.part(part++));
    // Slots that started equal would be addressed alike, and stay equal.
    initial = Parameter::matrix(config.slots, all_dims, 1 / std::sqrt(double(config.dim)), init.part(part));
  }

  static void members(auto& self, auto&& visit) {
    visit("initial", self.initial);
    visit("read_key", self.read_key);
    visit("read_strength", self.read_strength);
    visit("write_key", self.write_key);
    visit("write_strength", self.write_strength);
    visit("erase", self.erase);
    visit("add", self.add);
    visit("output", self.output);
  }

  const ExternalMemoryConfig& config() const { return config_; }
  Index width() const { return read_key.inputs(); }

  /// [batch, heads, slots, dim]. It holds double for an x of double, and else float.
  template <std::floating_point Real = float>
  Tensor<Real, 4> make_memory(Index batch = 1) const {
    const char* const function = "ExternalMemory::make_memory";
    if (batch < 0) detail::fail(function, {"batch is ", batch, ", but must not be negative"});
    const Shape<2> needed{config_.slots, config_.heads * config_.dim};
    if (initial.shape() != needed) detail::fail(function, {"initial is ", initial.shape(), ", but must be ", needed});
    const Tensor<Real, 2> values = initial.values<Real>();
    return Tensor<Real, 4>(split_heads(values, config_.heads).broadcast(memory_shape(batch)));
  }

  /// What each token of [(batch,) tokens, width] reads, in x's shape and type.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto read(const X& x, const Tensor<Accumulator<ScalarOf<X>>, 4>& memory,
                                  const Threading& threading = {}, Observer* observer = nullptr) const {
    const detail::Input<X> input(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    const auto tokens = checked("ExternalMemory::read", input.view(), memory, threading);
    const auto keys = keys_of(tokens, read_key, read_strength, threading);
    const auto addresses = directions(memory), recalled = attention(keys, addresses, memory, cosines(threading));
    if (observer) show(*observer, read_key, keys.view(), addresses.view(), recalled.view(), threading);
    const auto reads = output(concat_heads(recalled), threading);
    auto out = detail::make_like<X>(input.view().shape());
    copy(view_of(out).template with_rank<3>(), reads);
    return out;
  }

  /// All of x's tokens write at once, so their order does not matter. If it throws, `memory` is as it was.
  template <Array X>
  ATTILE_FOR_THIS_BUILD void write(const X& x, Tensor<Accumulator<ScalarOf<X>>, 4>& memory,
                                   const Threading& threading = {}, Observer* observer = nullptr) const {
    using Real = Accumulator<ScalarOf<X>>;
    const detail::Input<X> input(x);
    const detail::FloatModeScope mode(detail::Subnormals::kept);
    const Tensor<Real, 3> all = checked("ExternalMemory::write", input.view(), memory, threading);
    const Tensor<Real, 4> addresses = directions(memory);
    Tensor<Real, 4> kept = memory, added(memory.shape());
    constexpr Index block = 256;  // tokens whose weights are held at once
    for (Index first = 0; first < all.shape(1); first += block) {
      const Tensor<Real, 3> tokens(all.slice(1, first, std::min(first + block, all.shape(1))));
      const Tensor<Real, 4> weights =
          attention_weights(keys_of(tokens, write_key, write_strength, threading), addresses, cosines(threading));
      Tensor<Real, 4> shares = in_heads(erase, tokens, config_.dim, threading);
      shares.array() = 1 / (1 + (-shares.array()).exp());
      erase_from(kept, weights, shares, threading);
      const Tensor<Real, 4> sums =
          matmul(weights.transpose(), in_heads(add, tokens, config_.dim, threading), threading);
      added.array() += sums.array();
    }
    if (observer) {
      const Tensor<Real, 4> keys = keys_of(all, write_key, write_strength, threading);
      show(*observer, write_key, keys.view(), addresses.view(), {}, threading);
    }
    memory.array() = kept.array() + added.array();
  }

  /// Reads, then writes: a segment sees what earlier segments wrote, and so nothing of a later token.
  template <Array X>
  ATTILE_FOR_THIS_BUILD auto operator()(const X& x, Tensor<Accumulator<ScalarOf<X>>, 4>& memory,
                                        const Threading& threading = {}, Observer* observer = nullptr) const {
    auto out = read(x, memory, threading, observer);
    write(x, memory, threading, observer);
    return out;
  }

 private:
  Shape<4> memory_shape(Index batch) const { return {batch, config_.heads, config_.slots, config_.dim}; }
  static Options cosines(const Threading& threading) {
    return {.scale = 1, .threads = threading.threads, .executor = threading.executor};
  }

  /// Reading and writing are two layers of cross-attention, from the tokens to the slots, told apart by their `key`.
  static void show(Observer& observer, const Linear& key, const detail::AnyView& keys, const detail::AnyView& addresses,
                   const detail::AnyView& out, const Threading& threading) {
    const Options options = cosines(threading);
    observer.observe({&key, keys, addresses, out, &options, AttentionKind::cross});
  }

  /// x as [batch, tokens, width] in the memory's type.
  template <class T, std::size_t Rank, class Real>
  Tensor<Real, 3> checked(const char* function, const View<const T, Rank>& x, const Tensor<Real, 4>& memory,
                          const Threading& threading) const {
    detail::check_threading(function, threading);
    detail::check_width(function, "x", x.shape(), width());
    const Shape<4> needed = memory_shape(x.template with_rank<3>().shape(0));
    if (memory.shape() != needed) {
      detail::fail(function, {"memory is ", memory.shape(), ", but x ", x.shape(), " needs ", needed});
    }
    return Tensor<Real, 3>(x.template with_rank<3>());
  }

  /// layer(x) as [batch, heads, tokens, dim].
  template <class Real>
  ATTILE_FOR_THIS_BUILD Tensor<Real, 4> in_heads(const Linear& layer, const Tensor<Real, 3>& x, Index dim,
                                                 const Threading& threading) const {
    Tensor<Real, 3> wide({x.shape(0), x.shape(1), config_.heads * dim}, uninitialized);
    layer.forward_into(wide, x, threading);
    return Tensor<Real, 4>(split_heads(wide, config_.heads));
  }

  template <class Real>
  static auto row_of(Real* data, Index row, Index size) {
    using Row = Eigen::ArrayX<std::remove_const_t<Real>>;
    return Eigen::Map<std::conditional_t<std::is_const_v<Real>, const Row, Row>>(data + row * size, size);
  }

  /// Each row over its length. A row of zeros stays one, and so has a cosine of 0 with any other.
  template <class Real>
  static Tensor<Real, 4> directions(Tensor<Real, 4> x) {
    for (Index i = 0, dim = x.shape(3); i * dim < x.size(); ++i) {
      auto row = row_of(x.data(), i, dim);
      row *= 1 / std::max(std::sqrt(row.square().sum()), Real(1e-8));
    }
    return x;
  }

  /// Each token's key, with its strength for a length.
  template <class Real>
  ATTILE_FOR_THIS_BUILD Tensor<Real, 4> keys_of(const Tensor<Real, 3>& x, const Linear& key, const Linear& strength,
                                                const Threading& threading) const {
    Tensor<Real, 4> keys = directions(in_heads(key, x, config_.dim, threading));
    const Tensor<Real, 4> logits = in_heads(strength, x, 1, threading);
    for (Index i = 0; i < logits.size(); ++i) {
      const Real logit = logits.data()[i];
      row_of(keys.data(), i, config_.dim) *= std::max(logit, Real(0)) + std::log1p(std::exp(-std::abs(logit)));
    }
    return keys;
  }

  /// memory[slot] *= 1 - weights[t][slot] * shares[t], for every t.
  template <class Real>
  static void erase_from(Tensor<Real, 4>& memory, const Tensor<Real, 4>& weights, const Tensor<Real, 4>& shares,
                         const Threading& threading) {
    const Index tokens = weights.shape(2), slots = weights.shape(3), dim = memory.shape(3);
    detail::Team(threading).run(memory.size() / dim, 8 * double(memory.size() * tokens), [&](Index row, std::byte*) {
      const Index bank = row / slots;
      for (Index t = bank * tokens; t < (bank + 1) * tokens; ++t) {
        row_of(memory.data(), row, dim) *= 1 - weights.data()[t * slots + row % slots] * row_of(shares.data(), t, dim);
      }
    });
  }

  ExternalMemoryConfig config_;
};

}  // namespace attile
