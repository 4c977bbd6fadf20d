#include "layers/training_cases.hpp"

#include "attile/layers/backward.hpp"

namespace attile::test {
namespace {

using Ids = Tensor<Index, 2>;

/// Numbers that bf16 holds exactly, so that every type starts from the same ones.
Tensor<double, 3> numbers(const Shape<3>& shape, std::uint64_t seed, double scale = 1, double centre = 0) {
  Tensor<double, 3> all = randn<double>(shape, seed);
  for (double& value : all) value = element_cast<double>(element_cast<bf16>(centre + scale * value));
  return all;
}

Ids ids(Index batch, Index tokens, Index vocabulary) {
  Ids all({batch, tokens});
  std::uint64_t state = static_cast<std::uint64_t>(tokens) << 20;
  for (Index& id : all) id = static_cast<Index>(detail::mix_bits(++state) >> 1) % vocabulary;
  return all;
}

/// Biases and norms' weights start as constants, which would hide a mix-up.
void add_values(const Parameter& parameter, const std::string& name, Arrays& values) {
  const double spread = parameter.rank() == 1 ? 0.25 : 1 / std::sqrt(double(parameter.columns()));
  values.push_back(numbers({1, parameter.rows(), parameter.columns()}, values.size(), spread,
                           name.ends_with("weight") && parameter.rank() == 1 ? 1 : 0));
}

/// The model with its parameters taken from the last of `values`.
template <class Layer>
Layer with_values(Layer layer, const Arrays& values, Precision precision) {
  std::vector<Parameter*> all;
  for_each_parameter(layer, [&](const std::string& /*name*/, Parameter& parameter) { all.push_back(&parameter); });
  for (std::size_t i = 0; i < all.size(); ++i) all[i]->assign(values[values.size() - all.size() + i][0], precision);
  return layer;
}

struct Setting {
  Shape<3> x, source = {};  ///< for a Transformer, x is the target, and a width of 0 means ids
  Options options = {}, source_options = {};
};

/// For a decoder, source_options are those of cross-attention.
template <class T>
Context context_of(const Setting& setting, const Tensor<T, 3>& source) {
  if (source.empty()) return {};
  return {.source = source, .cross = setting.source_options};
}

template <class T>
Tensor<T, 3> input(const Arrays& values, const Setting& setting, std::size_t which) {
  return (which == 0 ? setting.x : setting.source)[2] == 0 ? Tensor<T, 3>() : values[which].cast<T>();
}

template <class T, class Layer>
Outcome train(const Layer& blank, Setting setting, const Arrays& values, const Tensor<double, 3>& d_out,
              const Trial& trial) {
  const Layer layer = with_values(blank, values, precision_of<Accumulator<T>>);
  Layer gradients = make_gradients(layer);
  setting.options.threads = setting.source_options.threads = trial.threading.threads;
  setting.options.executor = setting.source_options.executor = trial.threading.executor;
  const Tensor<T, 3> x = input<T>(values, setting, 0), source = input<T>(values, setting, 1),
                     upstream = d_out.cast<T>();
  Tape<Layer, T> tape;
  View<T, 3> d_x;
  const auto forward = [&]() -> View<T, 3> {
    if constexpr (std::is_same_v<Layer, Transformer>) {
      const auto of = [&](const Shape<3>& shape) { return ids(shape[0], shape[1], layer.words().rows()); };
      return x.empty() ? tape.forward(layer, of(setting.source), of(setting.x), trial.pass, setting.source_options,
                                      setting.options)
                       : tape.forward(layer, source, x, trial.pass, setting.source_options, setting.options);
    } else {
      return tape.forward(layer, x, trial.pass, setting.options, context_of(setting, source));
    }
  };
  const View<T, 3> out = forward();
  Outcome outcome{Tensor<double, 3>(out), {}};
  out.fill(T(1e3));  // it is the caller's to overwrite
  for (int i = 0; i < trial.backwards; ++i) {
    if (i > 0) forward();
    if constexpr (std::is_same_v<Layer, Transformer>) {
      tape.backward(layer, upstream, gradients);
      d_x = tape.d_target();
    } else {
      d_x = tape.backward(layer, upstream, gradients);
    }
  }
  if (trial.backwards == 0) return outcome;
  if (!x.empty()) outcome.gradients.emplace_back(d_x);
  if (!source.empty()) outcome.gradients.emplace_back(tape.d_source());
  for_each_parameter(gradients, [&](const std::string& /*name*/, Parameter& gradient) {
    outcome.gradients.emplace_back(gradient.view<Accumulator<T>>().template with_rank<3>());
  });
  return outcome;
}

template <class Layer>
Tensor<double, 3> infer(const Layer& blank, const Setting& setting, const Arrays& values) {
  const Layer layer = with_values(blank, values, Precision::float64);
  const Tensor<double, 3> x = input<double>(values, setting, 0), source = input<double>(values, setting, 1);
  if constexpr (std::is_same_v<Layer, Transformer>) {
    if (!x.empty()) return layer(source, x, setting.source_options, setting.options);
    const auto of = [&](const Shape<3>& shape) { return ids(shape[0], shape[1], layer.words().rows()); };
    return layer.template logits<double>(of(setting.source), of(setting.x), setting.source_options, setting.options);
  } else if constexpr (requires { layer.depth(); }) {
    return layer(x, setting.options, context_of(setting, source));
  } else {
    return layer(x);
  }
}

void zero_padding(Tensor<double, 3>& d_out, const Options& options) {
  Index end = 0, sequence = 0;
  for (const Index length : options.query_lengths) {
    end += length;
    if (!options.packed) d_out[sequence++].slice(0, length, d_out.shape(1)).fill(0);
  }
  if (options.packed) d_out.slice(1, end, d_out.shape(1)).fill(0);
}

template <class Layer>
TrainingCase make(const std::string& name, const Layer& layer, const Setting& setting) {
  TrainingCase made;
  made.name = name;
  if (setting.x[2] > 0) made.values.push_back(numbers(setting.x, 1000));
  if (setting.source[2] > 0) made.values.push_back(numbers(setting.source, 1001));
  made.inputs = made.values.size();
  for_each_parameter(layer, [&](const std::string& path, const Parameter& p) { add_values(p, path, made.values); });
  made.infer = [=](const Arrays& values) { return infer(layer, setting, values); };
  made.d_out = numbers(made.infer(made.values).shape(), 1002);
  zero_padding(made.d_out, setting.options);
  made.in_double = std::bind_front(train<double, Layer>, layer, setting);
  made.in_float = std::bind_front(train<float, Layer>, layer, setting);
  made.in_bf16 = std::bind_front(train<bf16, Layer>, layer, setting);
  return made;
}

using Cases = std::vector<TrainingCase>;

void add_token_layers(Cases& cases) {
  for (const Activation activation :
       {Activation::none, Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    const std::string kind = std::to_string(static_cast<int>(activation));
    cases.push_back(make("linear " + kind, Linear(19, 33, {.activation = activation}), {{3, 7, 19}}));
    for (const bool gated : {false, true}) {
      cases.push_back(make((gated ? "gated feed-forward " : "feed-forward ") + kind,
                           FeedForward(10, {21, activation, gated, !gated}), {{2, 13, 10}}));
    }
  }
  cases.push_back(make("linear of one token", Linear(20, 1, {.bias = false}), {{1, 1, 20}}));
  cases.push_back(make("linear of one input", Linear(1, 20), {{2, 9, 1}}));
  // Either side of the size at which threads share each product in place of the tokens.
  cases.push_back(make("linear, by runs of tokens", Linear(200, 260), {{3, 91, 200}}));
  cases.push_back(make("linear, by products", Linear(256, 261), {{1, 1031, 256}}));
  cases.push_back(make("linear, by products of odd width", Linear(257, 256), {{2, 35, 257}}));
  cases.push_back(make("layer norm", Norm(67), {{2, 40, 67}}));
  cases.push_back(make("layer norm without a bias", Norm(5, {.bias = false}), {{1, 1, 5}}));
  cases.push_back(make("rms norm", Norm(32, {.kind = NormKind::rms}), {{3, 5, 32}, {}, {.query_lengths = {5, 0, 2}}}));
}

void add_attention(Cases& cases) {
  const auto add = [&](const char* name, const AttentionConfig& config, const Options& options, Index batch = 2,
                       const Shape<3>& source = {}) {
    cases.push_back(make(name, MultiHeadAttention(12, config), {{batch, 9, 12}, source, options}));
  };
  Tensor<bool, 4> mask({2, 1, 9, 9});
  for (Index i = 0; i < mask.size(); ++i) mask.data()[i] = i % 4 != 1;
  add("self-attention", {.heads = 3}, {});
  add("masked, with a bias", {.heads = 2, .bias = false},
      {.mask = std::move(mask), .bias = randn<float>({1, 2, 9, 9}, 5)});
  add("grouped and causal", {.heads = 4, .kv_heads = 2, .head_dim = 5, .causal = true}, {.query_lengths = {9, 4}});
  add("alibi in a window", {.heads = 2, .window = Window::around(2), .alibi = true},
      {.sinks = {0.5F, -1}, .softcap = 2});
  add("rope", {.heads = 2, .kv_heads = 1, .causal = true, .rope = RopeOptions{.base = 20}}, {.key_starts = {0, 3}});
  add("packed, with part of a rope", {.heads = 2, .rope = RopeOptions{.interleaved = true, .rotary_dim = 4}},
      {.query_lengths = {3, 0, 5}, .packed = true}, 1);
  add("cross-attention", {.heads = 4, .kv_heads = 2, .source_width = 7},
      {.key_lengths = {2, 5}, .query_lengths = {9, 6}}, 2, {2, 5, 7});
}

/// Smooth, since across a deep model bf16 moves some ReLU past its corner.
BlockConfig block(bool norm_first) {
  return {{.heads = 2}, {.hidden = 20, .activation = Activation::gelu}, {}, norm_first};
}

void add_models(Cases& cases) {
  const Options lengths{.query_lengths = {6, 3}}, source_lengths{.key_lengths = {2, 5}};
  const Setting encoding{{2, 6, 12}, {}, lengths}, decoding{{2, 6, 12}, {2, 5, 12}, lengths, source_lengths};
  for (const bool first : {false, true}) {
    const std::string order = first ? ", norm first" : ", norm after";
    cases.push_back(make<Block>("encoder layer" + order, EncoderLayer(12, block(first)), encoding));
    cases.push_back(make<Block>("decoder layer" + order, DecoderLayer(12, block(first)), decoding));
    cases.push_back(make<Stack>("encoder" + order, Encoder(12, {3, block(first)}), encoding));
    const TransformerConfig config{12, 2, 2, block(first), {}, 11};
    cases.push_back(make("transformer" + order, Transformer(config), {{2, 6, 0}, {2, 5, 0}, lengths, source_lengths}));
  }
  const BlockConfig t5{{.heads = 2, .bias = false}, {20, Activation::gelu_tanh, true, false}, {NormKind::rms}, true};
  const StackConfig relative{2, t5, {}, PositionBiasConfig{8, 5}};
  cases.push_back(make<Stack>("t5 encoder", Encoder(12, relative), encoding));
  cases.push_back(make<Stack>("t5 decoder", Decoder(12, relative), decoding));
  cases.push_back(make<Stack>("t5 with offsets", Encoder(12, relative), {{2, 6, 12}, {}, {.query_offsets = {-2, 1}}}));
  const Options packed{.query_lengths = {4, 1, 5}, .packed = true}, sources{.key_lengths = {2, 3, 2}, .packed = true};
  cases.push_back(make<Stack>("t5 packed", Encoder(12, relative), {{1, 11, 12}, {}, packed}));
  const Transformer model({12, 1, 2, block(false), true, 11});
  cases.push_back(make("packed transformer", model, {{1, 11, 0}, {1, 7, 0}, packed, sources}));
  cases.push_back(make("transformer with no embedding", Transformer({12, 2, 1, block(false), true}), decoding));
}

}  // namespace

const std::vector<TrainingCase>& training_cases() {
  static const Cases cases = [] {
    Cases all;
    add_token_layers(all);
    add_attention(all);
    add_models(all);
    return all;
  }();
  return cases;
}

const TrainingCase& large_training_case() {
  static const TrainingCase large = [] {
    const BlockConfig layer{{.heads = 4}, {.hidden = 272, .activation = Activation::silu}};
    return make("large", Transformer({72, 2, 2, layer, {}, 301}),
                {{7, 77, 0}, {7, 50, 0}, {.query_lengths = {77, 3, 50, 77, 64, 1, 70}}});
  }();
  return large;
}

}  // namespace attile::test
