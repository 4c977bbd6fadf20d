#include "gradients.hpp"

#include "attile/attention/backward.hpp"
#include "attile/reference/backward.hpp"
#include "attile/tensor/random.hpp"

namespace attile::test {
namespace {

Shape<4> diagonals_of(const Shape<4>& shape) { return {shape[0], shape[1], 1, shape[2] + shape[3] - 1}; }

template <class T>
View<T, 4> as_relative(const View<T, 4>& diagonals, const Shape<4>& shape) {
  const Shape<4>& strides = diagonals.strides();
  return {diagonals.data() + (shape[2] - 1) * strides[3], shape, {strides[0], strides[1], -strides[3], strides[3]}};
}

/// A number for each element of the bias, summed over each diagonal if the bias is relative.
Doubles as_stored(const Training& p, const Doubles& pairs) {
  if (!p.has_relative_bias()) return pairs;
  Doubles diagonals(diagonals_of(pairs.shape()));
  const View<double, 4> shared = along_diagonals(diagonals, pairs.shape());
  detail::for_each_index(pairs.shape(), [&](const Shape<4>& at) { shared(at) += pairs(at); });
  return diagonals;
}

/// The gradients' formula with every term made positive.
AllGradients term_sizes(const Training& p) {
  using Matrix = reference::formula::Matrix<double>;
  const Doubles v = as_given(p.format.key, p.v, p.v_layout);
  const Doubles d_out = as_given(p.format.query, p.d_out, p.d_out_layout);
  const reference::formula::Call<double> call("term_sizes", as_given(p.format.query, p.q, p.q_layout),
                                              as_given(p.format.key, p.k, p.k_layout), v.view(), p.options);
  AllGradients sizes{Doubles(p.q.shape()), Doubles(p.k.shape()), Doubles(v.shape()), Doubles(p.options.bias.shape()),
                     Doubles({1, 1, 1, std::ssize(p.options.sinks)})};
  // A subnormal output is rounded as coarsely as the smallest normal one.
  const double least_output = p.format.query == ElementType::float16 ? 0x1p-14 : 0;
  call.for_each_head(ScoreStage::masked, [&](const reference::formula::Head<double>& h, const Matrix& scores) {
    const auto queries_of = [&](auto& x) { return call.query_rows(x.view(), h).matrix(); };
    const auto keys_of = [&](auto& x) { return call.key_rows(x.view(), h).matrix(); };
    const auto [softmax, log_sum_exp] = h.softmax(scores);
    const Matrix weights = h.weights(scores);
    const Matrix upstream = queries_of(d_out).cwiseAbs(), values = keys_of(v).cwiseAbs();
    const Matrix q = queries_of(call.q()).cwiseAbs(), k = keys_of(call.k()).cwiseAbs();
    const Matrix own = weights.cwiseProduct(upstream * values.transpose());
    const Eigen::VectorXd delta = own.rowwise().sum() + least_output * upstream.rowwise().sum();
    const Matrix pairs = own + delta.asDiagonal() * softmax;
    const double scale = std::abs(h.scale(q.cols()));
    queries_of(sizes.q) = scale * Matrix(pairs * k);
    keys_of(sizes.k) += scale * Matrix(pairs.transpose() * q);
    keys_of(sizes.v) += Matrix(weights.transpose() * upstream);
    if (p.options.bias) reference::formula::add_pairs(sizes.bias, h, pairs);
    if (h.sink() != -inf)
      sizes.sinks(0, 0, 0, h.head) += ((h.sink() - log_sum_exp.array()).exp() * delta.array()).sum();
  });
  sizes.bias = as_stored(p, sizes.bias);
  return sizes;
}

}  // namespace

View<double, 4> along_diagonals(Doubles& diagonals, const Shape<4>& shape) {
  return as_relative(diagonals.view(), shape);
}

Training::Training(Problem problem)
    : Problem(std::move(problem)),
      d_out(as_given(format.query, randn<double>({q.shape(0), q.shape(1), q.shape(2), v.shape(3)}, 77), {})) {}

void Training::set_relative_bias(const Shape<4>& shape) {
  const Guarded<float> diagonals(randn<float>(diagonals_of(shape), 78), {});
  borrowed.push_back(diagonals.pages);
  options.bias = as_relative(diagonals.view, shape);
}

bool Training::has_relative_bias() const {
  const Shape<4>& strides = options.bias.any_view().strides;
  return strides[2] != 0 && strides[2] == -strides[3];
}

AllGradients Training::gradients() const {
  return with_inputs(
      *this, [&]<class Q, class KV>(const View<Q, 4>& queries, const View<KV, 4>& keys, const auto& values) {
        using Real = Accumulator<Q>;
        const Guarded<Q> out(d_out.shape(), out_layout), upstream(d_out, d_out_layout), d_q(q.shape(), d_q_layout);
        const Guarded<KV> d_k(k.shape(), d_k_layout), d_v(v.shape(), d_v_layout);
        const Shape<4>& pairs = options.bias.shape();
        const Guarded<Real> d_bias(has_relative_bias() ? diagonals_of(pairs) : pairs, d_bias_layout);
        const Guarded<Real> d_sinks({1, 1, 1, std::ssize(options.sinks)}, d_bias_layout);
        ExtraGradients<Real> extras;
        if (options.bias) extras.bias = has_relative_bias() ? as_relative(d_bias.view, pairs) : d_bias.view;
        if (!options.sinks.empty()) extras.sinks = d_sinks.view[0][0][0];

        SavedState<Real> saved;
        attention_into(out.view, queries, keys, values, options, saved);
        attention_backward_into(d_q.view, d_k.view, d_v.view, upstream.view, queries, keys, values, out.view, saved,
                                options, extras);
        AllGradients result{Doubles(d_q.view), Doubles(d_k.view), Doubles(d_v.view), Doubles(d_bias.view),
                            Doubles(d_sinks.view)};
        EXPECT_TRUE(d_q.gaps_are_untouched() && d_k.gaps_are_untouched() && d_v.gaps_are_untouched() &&
                    d_bias.gaps_are_untouched() && d_sinks.gaps_are_untouched());
        return result;
      });
}

AllGradients Training::expected() const {
  const auto d =
      reference::attention_backward(as_given(format.query, d_out, d_out_layout), as_given(format.query, q, q_layout),
                                    as_given(format.key, k, k_layout), as_given(format.key, v, v_layout), options);
  return {d.q, d.k, d.v, as_stored(*this, d.bias), Doubles(d.sinks.with_rank<4>())};
}

GradientOracle::GradientOracle(const Training& problem)
    : expected_(problem.expected()),
      term_sizes_(term_sizes(problem)),
      final_rounding_(with_type(problem.format.key, []<class T>(T) { return tolerance<T>(0); })) {
  final_rounding_.absolute += 0x1p-100;  // weights too small for a normal float may be dropped
  // A term has the error of the output, through delta, and that of its own weight.
  const Tolerance output = problem.tolerance(1);
  error_of_a_term_ = output.relative + 2 * (output.absolute + Oracle(problem).score_error());
}

testing::AssertionResult GradientOracle::accepts(const AllGradients& actual) const {
  for (const auto& [name, member] : each_gradient) {
    std::vector<double> allowance((term_sizes_.*member).begin(), (term_sizes_.*member).end());
    for (double& size : allowance) size *= error_of_a_term_;
    // The others are rounded to Q's type or wider, which the error of the output covers.
    Tolerance rounding = final_rounding_;
    if (member != &AllGradients::k && member != &AllGradients::v) rounding.relative = 0;
    testing::AssertionResult result = is_close(actual.*member, expected_.*member, rounding, allowance);
    if (!result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_bits(const AllGradients& actual, const AllGradients& expected) {
  for (const auto& [name, member] : each_gradient) {
    testing::AssertionResult result = same_bits(actual.*member, expected.*member);
    if (!result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

std::vector<std::pair<const char*, Training>> each_option(const Format& format, const Sizes& sizes) {
  const Index queries = sizes.queries, keys = sizes.keys;
  const Shape<4> pairs{2, sizes.heads, queries, keys};
  const auto scattered = [](Index b, Index h, Index i, Index j) { return (b + h + 2 * i + j) % 3 != 0; };
  std::vector<float> by_head;  // in eighths, so that a float holds them after a small step too
  for (Index head = 0; head < sizes.heads; ++head) by_head.push_back(float(head + 1) / 8);

  std::vector<std::pair<const char*, Training>> all;
  const auto add = [&](const char* name, const Options& options) -> Training& {
    Sizes shape = sizes;
    shape.batch = options.packed ? 1 : 2;
    return all.emplace_back(name, Training({format, shape, options})).second;
  };
  add("no option", {});
  add("causal", {.causal = true});
  add("window", {.window = Window::between(keys / 3, 1).keeping_first(1)});
  add("prefix_lengths", {.causal = true, .prefix_lengths = {keys - 1, 2}});
  add("padding", {.key_lengths = {keys - 2, keys}, .query_lengths = {queries, queries - 2}, .key_starts = {0, 1}});
  add("packed", {.causal = true, .key_lengths = {3, keys - 4}, .query_lengths = {2, queries - 3}, .packed = true});
  add("query_offsets", {.causal = true, .query_offsets = {-2, 1}});
  add("mask", {.mask = mask_from(pairs, scattered)});
  add("block_mask", {.block_mask = BlockMask::from_rule(pairs, scattered)});
  add("bias", {.bias = randn<float>(pairs, 5)});
  add("bias over sequences", {.bias = randn<float>({1, sizes.heads, queries, keys}, 5)});
  add("bias over heads", {.bias = randn<float>({2, 1, queries, keys}, 5)});
  add("bias over queries", {.bias = randn<float>({2, sizes.heads, 1, keys}, 5)});
  // Adding one number to a whole row changes nothing, unless a sink has much of the weight.
  add("bias over keys",
      {.bias = randn<float>({2, sizes.heads, queries, 1}, 5), .sinks = std::vector(by_head.size(), 4.5F)});
  add("relative bias", {}).set_relative_bias({1, sizes.heads, queries, keys});
  add("alibi_slopes", {.alibi_slopes = by_head});
  add("sinks", {.sinks = by_head});
  add("scale", {.scale = -0.3, .temperature = 2});
  add("softcap", {.softcap = 1.5});
  add("clip", {.clip = 0.7});
  add("dropout", {.dropout = {.probability = 0.3, .seed = 9}});
  add("many at once", {.causal = true,
                       .key_lengths = {keys - 1, keys},
                       .mask = mask_from(pairs, scattered),
                       .alibi_slopes = by_head,
                       .sinks = by_head,
                       .softcap = 2,
                       .clip = 1.1,
                       .dropout = {.probability = 0.2, .seed = 3}})
      .set_relative_bias({2, 1, queries, keys});
  return all;
}

}  // namespace attile::test
