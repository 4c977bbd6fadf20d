// The linear family's cases at any size, for linear_cases.cpp and ../recurrence_bench.cpp.
#pragma once

#include <attile/variants/linear.hpp>

#include "variants/cases.hpp"

namespace bench {

struct LinearSizes {
  Index tokens;
  Index heads = variant_heads, dim = variant_dim, value_dim = variant_dim;
  Index key_heads = heads;
  Index batch = 1;
};

/// One token is a step of decoding, from a state that is not empty. More start from nothing.
class LinearInputs {
  using Floats = attile::Tensor<float, 4>;

 public:
  LinearInputs(const LinearSizes& s, Index decay_dims)
      : q(attile::randn<float>({s.batch, s.key_heads, s.tokens, s.dim}, 1)),
        k(attile::randn<float>(q.shape(), 2)),
        v(attile::randn<float>({s.batch, s.heads, s.tokens, s.value_dim}, 3)),
        out(v.shape()),
        log_decay(attile::uniform<float>({s.batch, s.heads, s.tokens, decay_dims}, 4, -0.1, 0)),
        rate(attile::uniform<float>({s.batch, s.heads, s.tokens, 1}, 5)),
        a(attile::uniform<float>({1, s.heads, 1, 1}, 6, -0.2, 0)),
        d(attile::randn<float>(a.shape(), 7)),
        state(attile::uniform<float>({s.tokens == 1 ? s.batch : 0, s.heads, s.dim, s.value_dim}, 8)),
        key_sums(attile::uniform<float>({state.shape(0), s.key_heads, s.dim, 1}, 9)),
        decays(attile::retention_decays(s.heads)) {}

  attile::StateRef carried(const auto& part) const { return state.empty() ? attile::StateRef() : part; }

  Floats q, k, v, out, log_decay, rate, a, d, state, key_sums;
  std::vector<double> decays;
};

template <class Run>
Case linear_case(const LinearSizes& sizes, Run run, Index decay_dims = 1) {
  const auto x = std::make_shared<LinearInputs>(sizes, decay_dims);
  return {.run = [x, run] { run(*x); },
          .arrays = {{"q", x->q},
                     {"k", x->k},
                     {"v", x->v},
                     {"out", x->out},
                     {"log_decay", x->log_decay},
                     {"rate", x->rate},
                     {"a", x->a},
                     {"d", x->d},
                     {"state", x->state},
                     {"key_sums", x->key_sums}}};
}

inline Case kernelised_case(const LinearSizes& sizes, bool causal) {
  return linear_case(sizes, [causal](LinearInputs& x) {
    attile::linear_attention_into(
        x.out, x.q, x.k, x.v,
        {.causal = causal, .state = x.carried(x.state.view()), .key_sums = x.carried(x.key_sums.select(3, 0))});
  });
}

inline Case retention_case(const LinearSizes& sizes) {
  return linear_case(sizes, [](LinearInputs& x) {
    attile::retention_into(x.out, x.q, x.k, x.v, x.decays, {.state = x.carried(x.state.view())});
  });
}

inline Case scan_case(const LinearSizes& sizes) {
  return linear_case(sizes, [](LinearInputs& x) {
    attile::selective_scan_into(x.out, x.v, x.rate, x.a.reshape({x.a.size()}), x.k, x.q, x.d.reshape({x.d.size()}),
                                {.state = x.carried(x.state.view())});
  });
}

inline Case gated_delta_case(const LinearSizes& sizes, bool by_dim = false) {
  const auto run = [](LinearInputs& x) {
    attile::gated_delta_rule_into(x.out, x.q, x.k, x.v, x.log_decay, x.rate,
                                  {.feature_map = attile::FeatureMap::unit_length, .state = x.carried(x.state.view())});
  };
  return linear_case(sizes, run, by_dim ? sizes.dim : 1);
}

/// The whole mixer, with heads of 64 and a state of 128. Its parameters are among the arrays.
inline Case mamba2_case(Index width, Index tokens) {
  struct Data {
    attile::Mamba2Mixer mixer;
    attile::Tensor<float, 3> x, out;
    attile::Mamba2State<> state = mixer.make_state();
  };
  const auto data = std::make_shared<Data>(Data{attile::Mamba2Mixer(width), attile::randn<float>({1, tokens, width}, 1),
                                                attile::zeros<float>({1, tokens, width})});
  Case made{.run =
                [data, tokens] {
                  tokens == 1 ? data->mixer.forward_into(data->out, data->x, data->state)
                              : data->mixer.forward_into(data->out, data->x);
                },
            .arrays = {{"x", data->x.with_rank<4>()}, {"out", data->out.with_rank<4>()}}};
  attile::for_each_parameter(data->mixer, [&](const std::string& name, const attile::Parameter& parameter) {
    made.arrays[name] = parameter.view<float>().with_rank<4>();
  });
  return made;
}

}  // namespace bench
