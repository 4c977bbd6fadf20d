#include "problem.hpp"

#include <sstream>

#include "attile/attile.hpp"
#include "attile/reference/sequence.hpp"

namespace attile::test {
namespace {

Doubles random_values(ElementType type, const Shape<4>& shape, std::uint64_t seed) {
  return with_type(type, [&]<class T>(T) { return randn<T>(shape, seed).template cast<double>(); });
}

/// The part of a mask or bias that lies over keys [begin, end).
template <class T, class Dense>
Tensor<T, 4> sliced(const Dense& dense, Index begin, Index end) {
  Shape<4> shape = dense.shape();
  if (shape[3] != 1) shape[3] = end - begin;
  Tensor<T, 4> part(shape);
  detail::for_each_index(shape, [&](const Shape<4>& at) { part(at) = T(dense(at[0], at[1], at[2], at[3] + begin)); });
  return part;
}

/// The options under which keys [begin, end) alone are seen as they are in the whole call.
Options options_for_keys(const Problem& p, Index begin, Index end) {
  Options part = p.options;
  part.key_lengths = part.key_starts = part.query_offsets = part.prefix_lengths = {};
  const auto inside = [&](Index key) { return std::clamp(key, begin, end) - begin; };
  for (const auto& s : reference::formula::sequences_of(p.q.shape(), p.k.shape(), p.options)) {
    part.key_lengths.push_back(inside(s.keys));
    part.key_starts.push_back(inside(s.start));
    part.query_offsets.push_back(s.offset - begin);
    if (part.causal) part.prefix_lengths.push_back(inside(s.start + s.prefix) - inside(s.start));
  }
  if (begin > 0) part.window = part.window.keeping_first(0);  // no test cuts through the kept keys
  if (part.mask) part.mask = sliced<bool>(p.options.mask, begin, end);
  if (part.bias) part.bias = sliced<float>(p.options.bias, begin, end);
  if (const BlockMask& whole = p.options.block_mask) {
    const Shape<4> shape{whole.shape()[0], whole.shape()[1], whole.shape()[2], end - begin};
    part.block_mask =
        BlockMask::from_rule(shape, [&](int b, int h, int i, int j) { return whole(b, h, i, j + begin); });
  }
  if (const ScoreRule& whole = p.options.score_rule) {
    part.score_rule = [&whole, begin](double x, int b, int h, int i, int j) { return whole(x, b, h, i, j + begin); };
  }
  part.dropout.first_key += begin;
  return part;
}

}  // namespace

Problem::Problem(const Format& types, const Sizes& shape, Options chosen, std::uint64_t seed)
    : format(types),
      sizes(shape),
      q(random_values(format.query, {sizes.batch, sizes.heads, sizes.queries, sizes.dim}, 3 * seed)),
      k(random_values(format.key, {sizes.batch, sizes.kv_heads, sizes.keys, sizes.dim}, 3 * seed + 1)),
      v(random_values(format.key, {sizes.batch, sizes.kv_heads, sizes.keys, sizes.value_dim}, 3 * seed + 2)),
      options(std::move(chosen)) {}

Doubles Problem::output() const {
  return with_inputs(*this, [&]<class Q>(const View<Q, 4>& queries, const auto& keys, const auto& values) {
    const Guarded<Q> out({q.shape(0), q.shape(1), q.shape(2), v.shape(3)}, out_layout);
    attention_into(out.view, queries, keys, values, options);
    Doubles result(out.view);
    EXPECT_TRUE(out.gaps_are_untouched());
    return result;
  });
}

Doubles Problem::weights() const {
  return with_inputs(*this, [&](const auto& queries, const auto& keys, const auto&) {
    return attention_weights(queries, keys, options).template cast<double>();
  });
}

Doubles Problem::scores(ScoreStage stage) const {
  return with_inputs(*this, [&](const auto& queries, const auto& keys, const auto&) {
    return attention_scores(queries, keys, options, stage).template cast<double>();
  });
}

Merged Problem::merged(const std::vector<Index>& cuts) const {
  return with_inputs(*this, [&]<class Q>(const View<Q, 4>& queries, const auto& keys, const auto& values) {
    const auto state_of = [&](Index begin, Index end) {
      return attention_state(queries, keys.slice(2, begin, end), values.slice(2, begin, end),
                             cuts.empty() ? options : options_for_keys(*this, begin, end));
    };
    auto state = state_of(cuts.empty() ? 0 : cuts.back(), k.shape(2));
    for (std::size_t i = cuts.size(); i-- > 0;) state = merge(state_of(i > 0 ? cuts[i - 1] : 0, cuts[i]), state);
    return Merged{state.template output<Q>().template cast<double>(), state.log_sum_exp().template cast<double>()};
  });
}

Tolerance Problem::tolerance(double magnitude) const {
  Tolerance allowed = with_type(format.query, [&]<class T>(T) { return test::tolerance<T>(magnitude); });
  // The bf16 dot-product instruction takes weights rounded to bf16, as PyTorch's bf16 kernel does.
  if (format.query == ElementType::bfloat16) allowed.absolute += epsilon<bf16> / 2 * magnitude;
  return allowed;
}

std::string Problem::description() const {
  std::ostringstream text;
  text << format.name << ", q " << testing::PrintToString(q.shape()) << ", v " << testing::PrintToString(v.shape());
  return text.str();
}

void for_each_format(const Sizes& sizes, const std::function<void(Problem&)>& body) {
  for (const Format& format : formats) {
    const Problem original(format, sizes);
    SCOPED_TRACE(original.description());
    for_each_backend([&] {
      Problem problem = original;
      body(problem);
    });
  }
}

void for_each_path(const std::function<void(Problem&)>& body) {
  constexpr std::array<std::array<Index, 2>, 4> paths{{
      {2, 150},    // few queries
      {3, 1100},   // few queries, with the keys split over threads
      {25, 150},   // one panel or a few, and rows left over
      {120, 200},  // several tasks
  }};
  for (const auto& [queries, keys] : paths) {
    for_each_format({.batch = 2, .heads = 4, .kv_heads = 2, .queries = queries, .keys = keys, .dim = 6, .value_dim = 5},
                    body);
  }
}

void fill(const View<double, 4>& view, const std::function<double(const Shape<4>&)>& value) {
  detail::for_each_index(view.shape(), [&](const Shape<4>& at) { view(at) = value(at); });
}

void fill(const View<double, 4>& view, double value) {
  fill(view, [&](const Shape<4>&) { return value; });
}

Tensor<bool, 4> mask_from(const Shape<4>& shape, const std::function<bool(Index, Index, Index, Index)>& rule) {
  Tensor<bool, 4> mask(shape);
  detail::for_each_index(shape, [&](const Shape<4>& at) { mask(at) = rule(at[0], at[1], at[2], at[3]); });
  return mask;
}

Doubles as_given(ElementType type, const Doubles& values, const Layout& layout) {
  return with_type(type, [&]<class T>(T) { return Doubles(Guarded<T>(values, layout).view); });
}

std::vector<std::pair<const char*, Options>> spellings(const Sizes& sizes, const Visible& visible) {
  const Shape<4> shape{1, 1, sizes.queries, sizes.keys};
  const auto keep = std::make_shared<Tensor<bool, 4>>(
      mask_from(shape, [&](Index, Index, Index i, Index j) { return visible(i, j); }));
  Tensor<float, 4> bias(shape);
  std::transform(keep->begin(), keep->end(), bias.begin(), [](bool kept) { return kept ? 0 : float(-inf); });
  const auto rule = [keep](double score, int, int, int i, int j) { return (*keep)(0, 0, i, j) ? score : -inf; };
  return {{"mask", {.mask = Tensor<bool, 4>(*keep)}},
          {"block_mask",
           {.block_mask = BlockMask::from_rule(shape, [&](int, int, int i, int j) { return visible(i, j); })}},
          {"bias", {.bias = std::move(bias)}},
          {"score_rule", {.score_rule = rule}}};
}

void set_keys(Problem& p, const std::function<bool(Index)>& chosen, double key, double value) {
  for (Index j = 0; j < p.sizes.keys; ++j) {
    if (!chosen(j)) continue;
    fill(p.k.slice(2, j, j + 1), key);
    fill(p.v.slice(2, j, j + 1), value);
  }
}

void set_scores(Problem& p, double scale, const std::function<double(Index)>& factor) {
  fill(p.q, [](const Shape<4>& at) { return at[3] == 0 ? 1 : 0; });
  fill(p.k, [&](const Shape<4>& at) { return factor(at[2]); });
  p.options.scale = scale;
}

}  // namespace attile::test
