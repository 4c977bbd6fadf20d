// run_model's "inspect" request: one pass with a Capture and Diagnostics, and what is made from them.
#pragma once

#include <attile/inspect.hpp>
#include <attile/io/safetensors.hpp>
#include <attile/layers/backward/tape.hpp>
#include <attile/models/models.hpp>

class Inspection final : public attile::Observer {
 public:
  using Json = nlohmann::json;
  using Ids = std::vector<attile::Index>;
  using Matrix = attile::Tensor<float, 2>;

  explicit Inspection(const Json& request)
      : request_(request),
        options_{.temperature = request.value("temperature", 1.0), .threads = request.value("threads", 0)},
        capture_({.layers = request.value("layers", Ids{}), .heads = request.value("heads", Ids{})}) {
    for (const Json& pair : request.value("pairs", Json::array()))
      classify_.pairs.push_back({word(pair.at(0)), word(pair.at(1))});
  }

  void observe(const attile::AttentionCall& call) override {
    capture_.observe(call);
    diagnostics_.observe(call);
  }

  Json run(const attile::Bert& model) {
    run_stack("encoder", model.encoder, model.inputs(ids("inspect")));
    return answer();
  }

  Json run(const attile::LanguageModel& model) {
    if (model.encoder) {
      const Matrix encoded =
          run_stack("encoder", *model.encoder, model.words(attile::Tensor<attile::Index, 1>(ids("inspect"))));
      run_stack("decoder", model.decoder, model.inputs(ids("target")), encoded);
    } else {
      run_stack("decoder", model.decoder, model.inputs(ids("inspect")));
    }
    return answer();
  }

 private:
  Ids ids(const char* name) const { return request_.at(name).get<Ids>(); }
  static attile::Word word(const Json& span) {
    return {span.at(0).get<attile::Index>(), span.at(1).get<attile::Index>()};
  }

  /// Before the weights are made, since they might not fit in memory.
  void check_size(const attile::Stack& stack, attile::Index tokens, attile::Index source_tokens) {
    const auto chosen = [&](const char* name, attile::Index all) {
      const attile::Index count = std::ssize(request_.value(name, Ids{}));
      return count > 0 ? std::min(count, all) : all;
    };
    weights_ += chosen("layers", std::ssize(stack.layers)) *
                chosen("heads", stack.layers.at(0).attention.config().heads) * tokens * (tokens + source_tokens);
    if (weights_ <= attile::max_page_weights) return;
    throw std::invalid_argument(std::to_string(tokens) + " tokens make " + std::to_string(weights_) +
                                " weights, past the limit of " + std::to_string(attile::max_page_weights) +
                                "; choose fewer layers or heads");
  }

  Matrix run_stack(const std::string& name, const attile::Stack& stack, const Matrix& x,
                   const attile::Source& source = {}) {
    check_size(stack, x.shape(0), source ? source.any_view().shape[2] : 0);
    Matrix out = stack(x, options_, {.source = source, .cross = options_, .observer = this});
    diagnostics_.check_finite("the " + name + "'s output", out);
    if (!request_.value("gradients", false)) return out;

    // With no task there is no loss, so a random direction of about unit length is sent back.
    attile::Stack gradients = attile::make_gradients(stack);
    attile::Tape<attile::Stack> tape;
    tape.forward(stack, x, {}, options_, {.source = source, .cross = options_});
    Matrix direction = attile::randn<float>(out.shape(), 1);
    direction.array() /= std::sqrt(static_cast<float>(out.size()));
    tape.backward(stack, direction, gradients);
    for (attile::LayerGradient& layer : attile::gradient_norms(gradients, name)) gradients_.push_back(std::move(layer));
    return out;
  }

  /// What the first pair's first word gives its second: the mean over the one's tokens, of the sum over the other's.
  double weight_of_pair(const attile::View<const float, 2>& weights) const {
    const auto [from, to] = classify_.pairs[0];
    const auto block = weights.slice(0, from.first, from.last + 1).slice(1, to.first, to.last + 1);
    return block.matrix().sum() / static_cast<double>(block.shape(0));
  }

  Json describe_heads() const {
    Json heads = Json::array();
    for (const attile::LayerWeights* layer : capture_.layers()) {
      const attile::ClassifyOptions options =
          layer->kind() == attile::AttentionKind::self ? classify_ : attile::ClassifyOptions();
      attile::Index place = 0;
      for (const attile::HeadProfile& profile : attile::classify_heads(*layer, options, {options_.threads})) {
        heads.push_back({{"layer", layer->layer()}, {"head", profile.head}, {"class", name_of(profile.type)}});
        if (!options.pairs.empty()) heads.back()["weight"] = weight_of_pair(layer->weights()[place++]);
      }
    }
    return heads;
  }

  void save_page() const {
    using Labels = std::vector<std::string>;
    attile::save_attention_page(request_["page"].get<std::string>(), capture_.layers(),
                                {.title = request_.value("title", "Attention"),
                                 .tokens = request_.value("labels", Labels{}),
                                 .target = request_.value("target_labels", Labels{}),
                                 .classify = classify_,
                                 .threading = {options_.threads}});
  }

  void save_weights() const {
    attile::SafetensorsWriter writer;
    for (const attile::LayerWeights* layer : capture_.layers()) {
      writer.add(name_of(layer->kind()) + ('.' + std::to_string(layer->layer())), layer->weights());
    }
    writer.save(request_["save"].get<std::string>());
  }

  void check_layers_exist() const {
    const auto captured = capture_.layers();
    for (const attile::Index wanted : request_.value("layers", Ids{})) {
      if (std::any_of(captured.begin(), captured.end(), [&](auto* layer) { return layer->layer() == wanted; }))
        continue;
      throw std::invalid_argument("the model has no layer " + std::to_string(wanted) + "; layers count from 0");
    }
  }

  Json answer() const {
    check_layers_exist();
    if (request_.contains("page")) save_page();
    if (request_.contains("save")) save_weights();
    const attile::Report report = attile::diagnose(diagnostics_, gradients_);
    std::ostringstream findings;
    findings << report;
    return {{"done", true}, {"heads", describe_heads()}, {"report", findings.str()}, {"tables", report.tables()}};
  }

  const Json& request_;
  attile::Options options_;
  attile::ClassifyOptions classify_;
  attile::Capture capture_;
  attile::Diagnostics diagnostics_;
  std::vector<attile::LayerGradient> gradients_;
  attile::Index weights_ = 0;
};
