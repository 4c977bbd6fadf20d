// One problem for any member of the linear family, with its fast forms and its twin.
#pragma once

#include "attile/reference/linear.hpp"
#include "attile/tensor/heads.hpp"
#include "attile/tensor/random.hpp"
#include "attile/variants/linear.hpp"
#include "support/backends.hpp"
#include "support/compare.hpp"

namespace attile::test::linear {

using Floats = Tensor<float, 4>;
using Input = View<const float, 4>;

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN(),
                       infinity = std::numeric_limits<float>::infinity();

enum class Kind : std::uint8_t { kernelised, retention, scan, gated_delta, delta_by_dim, gated_by_dim, delta, plain };
inline constexpr std::array kinds{Kind::kernelised,   Kind::retention,    Kind::scan,  Kind::gated_delta,
                                  Kind::delta_by_dim, Kind::gated_by_dim, Kind::delta, Kind::plain};

struct Sizes {
  Index batch = 2, q_heads = 2, k_heads = 2, v_heads = 2, tokens = 37, dim = 20, value_dim = 24;
};

/// Inputs for a causal call of any kind, and its state.
struct Problem {
  Problem(Kind which, const Sizes& s, std::uint64_t seed = 0)
      : kind(which),
        q(randn<float>({s.batch, s.q_heads, s.tokens, s.dim}, seed + 1)),
        k(randn<float>({s.batch, s.k_heads, s.tokens, s.dim}, seed + 2)),
        v(randn<float>({s.batch, s.v_heads, s.tokens, s.value_dim}, seed + 3)),
        log_decay(uniform<float>({s.batch, s.v_heads, s.tokens, by_dim() ? s.dim : 1}, seed + 4, -0.2, 0)),
        rate(uniform<float>({s.batch, s.v_heads, s.tokens, 1}, seed + 5)),
        a(uniform<float>({s.v_heads}, seed + 6, -0.5, 0)),
        d(randn<float>({s.v_heads}, seed + 7)),
        state({s.batch, s.v_heads, s.dim, s.value_dim}),
        key_sums({s.batch, s.k_heads, s.dim}),
        decays(retention_decays(s.v_heads)) {}

  bool by_dim() const { return kind == Kind::delta_by_dim || kind == Kind::gated_by_dim; }
  bool is_delta() const { return kind == Kind::gated_delta || kind == Kind::delta_by_dim || kind == Kind::delta; }
  Index tokens() const { return q.shape(2); }
  Shape<4> out_shape() const { return {q.shape(0), std::max(q.shape(1), v.shape(1)), tokens(), v.shape(3)}; }

  RecurrenceOptions options() const {
    return {.feature_map = is_delta() ? FeatureMap::unit_length : FeatureMap::identity,
            .lengths = lengths,
            .executor = executor};
  }
  UpdateRule rule(Index first, Index end) const {
    return {kind == Kind::delta || kind == Kind::plain ? Gate() : log_decay.slice(2, first, end),
            kind == Kind::plain ? Gate() : rate.slice(2, first, end), is_delta()};
  }

  /// Some of the tokens, from and to the state if `carries`.
  void run(const View<float, 4>& all, Index first, Index end, bool carries) {
    const View<float, 4> out = all.slice(2, first, end);
    const Input qs = q.slice(2, first, end), ks = k.slice(2, first, end), vs = v.slice(2, first, end);
    const UpdateRule gates = rule(first, end);
    RecurrenceOptions with = options();
    if (carries) with.state = state;
    switch (kind) {
      case Kind::kernelised:
        return linear_attention_into(out, qs, ks, vs,
                                     {.causal = true,
                                      .key_lengths = lengths,
                                      .state = with.state,
                                      .key_sums = carries ? StateRef(key_sums) : StateRef(),
                                      .executor = executor});
      case Kind::retention: return retention_into(out, qs, ks, vs, decays, with);
      case Kind::scan: return selective_scan_into(out, vs, gates.rate, a, ks, qs, d, with);
      case Kind::gated_delta: return gated_delta_rule_into(out, qs, ks, vs, gates.log_decay, gates.rate, with);
      default: return linear_recurrence_into(out, qs, ks, vs, gates, with);
    }
  }

  Floats whole() {
    Floats out = full<float>(out_shape(), not_a_number);
    run(out, 0, tokens(), false);
    return out;
  }
  /// From an empty state, so many tokens to a call.
  Floats in_pieces(Index piece) {
    Floats out = full<float>(out_shape(), not_a_number);
    state.fill(0);
    key_sums.fill(0);
    for (Index first = 0; first < tokens(); first += piece) run(out, first, std::min(first + piece, tokens()), true);
    return out;
  }

  Tensor<double, 4> twin() const {
    const auto qs = q.cast<double>(), ks = k.cast<double>(), vs = v.cast<double>();
    const UpdateRule gates = rule(0, tokens());
    switch (kind) {
      case Kind::kernelised: return reference::linear_attention(qs, ks, vs, {.causal = true, .key_lengths = lengths});
      case Kind::retention: return reference::retention(qs, ks, vs, decays, options());
      case Kind::scan: return reference::selective_scan(vs, gates.rate, a, ks, qs, d, options());
      case Kind::gated_delta: return reference::gated_delta_rule(qs, ks, vs, gates.log_decay, gates.rate, options());
      default: return reference::linear_recurrence(qs, ks, vs, gates, options());
    }
  }

  Kind kind;
  Floats q, k, v, log_decay, rate;
  Tensor<float, 1> a, d;
  Floats state;
  Tensor<float, 3> key_sums;
  std::vector<double> decays;
  std::vector<Index> lengths;
  Executor* executor = nullptr;
};

inline void for_each_kind(const std::function<void(Kind)>& body) {
  for (const Kind kind : kinds) {
    SCOPED_TRACE(testing::Message() << "kind " << int(kind));
    body(kind);
  }
}

}  // namespace attile::test::linear
