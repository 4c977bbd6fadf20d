// Loads a Hugging Face folder, then answers requests: lines of JSON in, and lines of JSON out.
#include <attile/io/safetensors.hpp>
#include <attile/models/models.hpp>
#include <chrono>
#include <iostream>

#include "inspection.hpp"

namespace {

using attile::Index;
using Json = nlohmann::json;
using Ids = std::vector<Index>;
using Clock = std::chrono::steady_clock;

constexpr const char* usage =
    R"(usage: run_model FOLDER [stored|float32|bfloat16|float16|int8] [CONFIG KEY TO IGNORE...]
Each line of the input is a request, which may set "threads". The last line of its answer has "done".
  {"embed": [[ids], ...]}
  {"generate": [ids]}, with any of max_tokens, temperature, top_k, top_p, seed, end_ids, cache, bfloat16_prefill and
    exit_threshold
  {"forward": [ids], "save": "out.safetensors"}, and for T5, "source": [ids]
  {"inspect": [ids]}, and for T5, "target": [ids]; with any of "page": "out.html", title, labels, target_labels,
    "save": "weights.safetensors", layers, heads, "pairs": [[[first, last], [first, last]], ...], temperature, gradients
)";

void answer(const Json& line) { std::cout << line << std::endl; }

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// attile::Precision and attile::Storage give these four the same names.
template <class Type>
Type type_named(const std::string& name) {
  if (name == "float32") return Type::float32;
  if (name == "bfloat16") return Type::bfloat16;
  if (name == "float16") return Type::float16;
  if (name == "int8") return Type::int8;
  throw std::invalid_argument("there is no type " + name + ": use float32, bfloat16, float16 or int8");
}

void save(const Json& request, const std::map<std::string, attile::Tensor<float, 2>>& tensors) {
  attile::SafetensorsWriter writer;
  for (const auto& [name, tensor] : tensors) writer.add(name, tensor);
  writer.save(request.at("save").get<std::string>());
  answer({{"done", true}});
}

void serve(const attile::Bert& model, const Json& request) {
  const int threads = request.value("threads", 0);
  if (request.contains("forward")) {
    const auto hidden = model.hidden(request["forward"].get<Ids>(), {}, {.threads = threads});
    if (!model.head) return save(request, {{"hidden", hidden}});
    return save(request, {{"hidden", hidden}, {"logits", model.logits(hidden, {threads})}});
  }
  if (!request.contains("embed")) throw std::invalid_argument("BERT embeds text, and cannot generate it");
  const auto sentences = request["embed"].get<std::vector<Ids>>();
  const auto start = Clock::now();
  const attile::Tensor<float, 2> vectors = model.embed(sentences, {threads});
  Json result{{"done", true}, {"seconds", seconds_since(start)}, {"embeddings", Json::array()}};
  for (const float* row = vectors.begin(); row != vectors.end(); row += vectors.shape(1)) {
    result["embeddings"].push_back(std::vector(row, row + vectors.shape(1)));
  }
  answer(result);
}

void serve(const attile::LanguageModel& model, const Json& request) {
  const int threads = request.value("threads", 0);
  if (request.contains("forward")) {
    attile::Tensor<float, 2> encoded;
    if (model.encoder) encoded = model.encode(request.at("source").get<Ids>(), {.threads = threads});
    const attile::Context context{.source = model.encoder ? attile::Source(encoded) : attile::Source()};
    const auto hidden = model.hidden(request["forward"].get<Ids>(), {.threads = threads}, context);
    return save(request, {{"encoded", encoded}, {"hidden", hidden}, {"logits", model.logits(hidden, {threads})}});
  }
  if (!request.contains("generate")) throw std::invalid_argument("this model generates text; embedding needs a BERT");
  attile::GenerateOptions options{.max_tokens = request.value("max_tokens", Index{64}),
                                  .sampling = {request.value("temperature", 0.0), request.value("top_k", Index{0}),
                                               request.value("top_p", 1.0), request.value("seed", std::uint64_t{0})},
                                  .end_ids = request.value("end_ids", model.end_ids),
                                  .session = {.cache = type_named<attile::Storage>(request.value("cache", "float32")),
                                              .bfloat16_prefill = request.value("bfloat16_prefill", false),
                                              .threading = {threads}}};
  if (request.contains("exit_threshold")) options.session.early_exit = {request["exit_threshold"].get<double>()};
  const auto start = Clock::now();
  const attile::Generation result = attile::generate(model, request["generate"].get<Ids>(), options, [&](Index token) {
    answer({{"token", token}, {"seconds", seconds_since(start)}});
    return true;
  });
  answer({{"done", true}, {"context_full", result.stop == attile::Stop::context_full}});
}

template <class Model>
void serve_all(const Model& model, bool has_encoder, const Json& start_id = {}) {
  Index bytes = 0;
  attile::for_each_parameter(model, [&](const std::string& /*name*/, const auto& part) { bytes += part.bytes(); });
  answer({{"weight_bytes", bytes}, {"has_encoder", has_encoder}, {"start_id", start_id}});
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    request.contains("inspect") ? answer(Inspection(request).run(model)) : serve(model, request);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty() || arguments[0].starts_with('-')) {
    std::cerr << usage;
    return 2;
  }
  attile::LoadOptions options;
  if (argc > 2 && arguments[1] != "stored") options.weights = type_named<attile::Precision>(arguments[1]);
  if (argc > 3) options.ignore.assign(arguments.begin() + 2, arguments.end());
  if (attile::model_type(arguments[0]) == "bert") {
    serve_all(attile::load_bert(arguments[0], options), true);
  } else {
    const attile::LanguageModel model = attile::load_language_model(arguments[0], options);
    serve_all(model, model.encoder.has_value(), model.encoder ? Json(model.start_id) : Json());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
