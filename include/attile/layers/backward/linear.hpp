// Linear in training: its three products, in mixed precision too.
#pragma once

#include "attile/layers/backward/pass.hpp"
#include "attile/layers/linear.hpp"

namespace attile::detail::inline ATTILE_BUILD {

/// Up to three projections, as forward products with activations of type T read them. For bf16, float weights are
/// rounded into scratch: one pass over them, which is little beside a batch's products, and no copy can go stale.
template <class T>
class WorkingWeights {
 public:
  WorkingWeights(std::span<const Projection> masters, const Threading& threading)
      : count_(masters.size()), memory_(bytes_for(masters)) {
    std::copy(masters.begin(), masters.end(), all_.begin());
    auto* next = reinterpret_cast<bf16*>(memory_.data());
    for (Projection& projection : std::span(all_.data(), count_)) {
      if (!rounds(projection)) continue;
      const Plane from = projection.weights;
      const Plane to = projection.weights = Plane::dense(next, from.rows, from.columns, from.columns);
      const PlaneCopies<float> copies = kernels::plane_copies<float>(active_isa());
      const Index height = zipped_rows(from.columns), step = round_up(from.columns, 16);
      Team team(threading, height * step * Index{sizeof(float)});
      team.run(ceil_div(from.rows, height), 24 * double(from.rows * step), [&](Index task, std::byte* scratch) {
        const Plane part = from.block(task * height, 0, height, from.columns);
        DenseRows<float> rows{reinterpret_cast<float*>(scratch), step};
        step == from.columns ? void(rows = copies.readable(part, rows)) : copies.read(part, rows.data, step);
        copies.commit(rows, to.block(task * height, 0, height, from.columns));
      });
      next += from.rows * from.columns;
    }
  }

  std::span<const Projection> operator*() const { return {all_.data(), count_}; }

 private:
  static bool rounds(const Projection& master) { return std::is_same_v<T, bf16> && master.weights.holds<float>(); }
  static Index bytes_for(std::span<const Projection> masters) {
    Index elements = 0;
    for (const Projection& master : masters)
      elements += rounds(master) ? master.weights.rows * master.weights.columns : 0;
    return elements * Index{sizeof(bf16)};
  }

  std::array<Projection, 3> all_{};
  std::size_t count_;
  Scratch memory_;
};

/// out = activation(x through the projections, side by side), ended as a residual branch. out is not residual.x.
template <class T>
void linear_forward(std::initializer_list<Projection> masters, const View<T, 3>& out, const Tokens<T>& x,
                    const Threading& threading, const Residual& residual = {},
                    Activation activation = Activation::none) {
  const WorkingWeights<T> weights(masters, threading);
  const bool drops = residual.dropout.probability > 0;
  project<Accumulator<T>>({*weights, activation}, out, x, drops ? AnyView() : residual.x, threading);
  if (drops) drop<Accumulator<T>>(out, out, residual.x, residual.dropout, threading);
}

/// For one projection without its activation. The bias's gradient may be absent.
template <class T>
void linear_backward(const Parameter& weight, Parameter& d_weight, Parameter& d_bias, const View<T, 3>& d_x,
                     Write write, const Tokens<T>& d_out, const Tokens<T>& x, const Threading& threading) {
  project_backward<Accumulator<T>>(d_x, write, d_weight.plane(Linear::name), d_bias.plane(Linear::name), d_out, x,
                                   weight.plane(Linear::name), threading);
}
template <class T>
void linear_backward(const Linear& layer, Linear& gradients, const View<T, 3>& d_x, Write write, const Tokens<T>& d_out,
                     const Tokens<T>& x, const Threading& threading) {
  linear_backward(layer.weight, gradients.weight, gradients.bias, d_x, write, d_out, x, threading);
}

/// Linear::projection for a member of a larger layer that has no activation there.
inline Projection plain(const char* function, const Linear& layer, Index inputs, Index outputs) {
  if (layer.activation != Activation::none) {
    fail(function, {"in training, only a feed-forward's first projection may have an activation"});
  }
  return layer.projection(function, inputs, outputs);
}

template <class T>
class SavedLinear {
 public:
  void forward(const Linear& layer, const View<T, 3>& out, const Tokens<T>& x, const TrainingCall<T>& call) {
    const bool activates = layer.activation != Activation::none;
    x_ = x;
    sums_ = activates ? call.keep(x.shape(), layer.outputs()) : out;
    linear_forward({layer.projection(Linear::name, x.shape(2), out.shape(2))}, sums_, x, call.threading());
    if (activates) activate_and_gate<Accumulator<T>>(out, sums_, {}, layer.activation, call.threading());
  }

  void backward(const Linear& layer, Linear& gradients, const View<T, 3>& d_x, Tokens<T> d_out,
                const TrainingCall<T>& call) const {
    const bool activates = layer.activation != Activation::none;
    const Activations<T> d_sums(x_.shape(), activates ? layer.outputs() : 0);
    if (activates) {
      activate_backward<Accumulator<T>>(*d_sums, {}, d_out, sums_, {}, layer.activation, call.threading());
      d_out = *d_sums;
    }
    linear_backward(layer, gradients, d_x, Write::over, d_out, x_, call.threading());
  }

 private:
  Tokens<T> x_;
  View<T, 3> sums_;
};

}  // namespace attile::detail::inline ATTILE_BUILD
