// attile._core: attention and its gradients over arrays that Python has broadcast and allocated. See _core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <attile/attention/attention.hpp>
#include <attile/attention/backward.hpp>
#include <attile/tensor/heads.hpp>

#include "arrays.hpp"
#include "band.hpp"
#include "host_openmp.hpp"

namespace attile::python {
namespace {

/// _core.pyi explains each.
using Settings =
    std::tuple<std::optional<Index>, std::optional<double>, double, double, std::uint64_t, int, bool, bool>;

/// What a forward pass keeps for its backward pass, for each slice.
class Saved {
 public:
  template <class T>
  SavedState<Accumulator<T>>& of(Slice slice) {
    auto& states = std::get<std::vector<SavedState<Accumulator<T>>>>(states_);
    states.resize(static_cast<std::size_t>(slice.count));
    return states[static_cast<std::size_t>(slice.index)];
  }

 private:
  std::tuple<std::vector<SavedState<float>>, std::vector<SavedState<double>>> states_;
};

/// The arguments that the two passes share.
struct Call {
  const Input &query, &key, &value, &mask, &bias;
  const Settings& settings;
};

/// One slice of a call, in attile's terms.
template <class T>
struct Problem {
  View<const T, 4> q, k, v;
  Options options;
  bool has_tokens_first = false;

  Problem(const Call& call, Slice slice, Executor& host)
      : q(slice.of<const T>(call.query, "query")),
        k(slice.of<const T>(call.key, "key")),
        v(slice.of<const T>(call.value, "value")) {
    const auto& [causal_offset, scale, softcap, dropout, seed, threads, on_host, tokens_first] = call.settings;
    has_tokens_first = tokens_first;
    options.causal = causal_offset.has_value();
    options.query_offsets = {causal_offset.value_or(0)};
    options.scale = scale;
    options.softcap = softcap;
    options.threads = threads;
    options.executor = on_host ? &host : nullptr;
    const Shape<4> scores{q.shape(0), q.shape(1), q.shape(2), k.shape(2)};
    const auto apply_bias = [&](const auto& bias) {
      options.bias = bias;
      if (!call.mask.is_valid()) narrow_to_band(options, bias, scores);
    };
    if (call.mask.is_valid()) {
      const View<const bool, 4> mask = slice.of<const bool>(call.mask, "attn_mask");
      if (!narrow_to_band(options, mask, scores)) options.mask = mask;
    }
    if (call.bias.is_valid() && call.bias.dtype() == dtype_of<float>()) {
      apply_bias(slice.of<const float>(call.bias, "attn_mask"));
    } else if (call.bias.is_valid()) {
      apply_bias(slice.of<const T>(call.bias, "attn_mask, if neither bool nor float32,"));
    }
    if (dropout == 1) {  // attile has no such dropout, and it is the same as having no keys
      options.key_starts.clear();
      options.key_lengths.assign(static_cast<std::size_t>(q.shape(0)), 0);
    } else {
      options.dropout = {dropout, seed + static_cast<std::uint64_t>(slice.index)};
    }
  }

  /// The output or its gradient, as [batch, heads, queries, value_dim].
  template <class Element>
  View<Element, 4> by_heads(const View<Element, 4>& out) const {
    return has_tokens_first ? heads_first(out) : out;
  }
};

/// Calls visit(problem, slice) for each slice, without the GIL. A bad argument is a RuntimeError, as in PyTorch.
template <class Visit>
void for_each_slice(const Call& call, const Visit& visit) try {
  const nb::gil_scoped_release released;
  HostOpenMp host(std::get<int>(call.settings));
  with_element_type(call.query, [&]<class T>(T) {
    for (Slice slice{0, count_slices(call.query)}; slice.index < slice.count; ++slice.index) {
      visit(Problem<T>(call, slice, host), slice);
    }
  });
} catch (const std::invalid_argument& error) {
  throw std::runtime_error(error.what());
}

void forward(const Output& out, const Input& query, const Input& key, const Input& value, const Input& mask,
             const Input& bias, const Settings& settings, Saved* saved) {
  for_each_slice({query, key, value, mask, bias, settings}, [&]<class T>(const Problem<T>& p, Slice slice) {
    const View<T, 4> result = p.by_heads(slice.of<T>(out, "the output"));
    if (!saved) return attention_into(result, p.q, p.k, p.v, p.options);
    attention_into(result, p.q, p.k, p.v, p.options, saved->of<T>(slice));
  });
}

void backward(const Output& d_query, const Output& d_key, const Output& d_value, const Output& d_bias,
              const Input& d_out, const Input& out, const Input& query, const Input& key, const Input& value,
              const Input& mask, const Input& bias, const Settings& settings, Saved& saved) {
  for_each_slice({query, key, value, mask, bias, settings}, [&]<class T>(const Problem<T>& p, Slice slice) {
    ExtraGradients<Accumulator<T>> extras;
    if (d_bias.is_valid()) extras.bias = slice.of<Accumulator<T>>(d_bias, "attn_mask's gradient");
    attention_backward_into(slice.of<T>(d_query, "query's gradient"), slice.of<T>(d_key, "key's gradient"),
                            slice.of<T>(d_value, "value's gradient"),
                            p.by_heads(slice.of<const T>(d_out, "the output's gradient")), p.q, p.k, p.v,
                            p.by_heads(slice.of<const T>(out, "the output")), saved.of<T>(slice), p.options, extras);
  });
}

}  // namespace
}  // namespace attile::python

NB_MODULE(_core, module) {
  using namespace attile::python;
  using namespace nb::literals;
  nb::class_<Saved>(module, "Saved").def(nb::init<>());
  module.def("has_host_openmp", &HostOpenMp::is_loaded);
  module.def("forward", &forward, "out"_a, "query"_a, "key"_a, "value"_a, "mask"_a.none(), "bias"_a.none(),
             "settings"_a, "saved"_a.none());
  module.def("backward", &backward, "d_query"_a, "d_key"_a, "d_value"_a, "d_bias"_a.none(), "d_out"_a, "out"_a,
             "query"_a, "key"_a, "value"_a, "mask"_a.none(), "bias"_a.none(), "settings"_a, "saved"_a);
}
