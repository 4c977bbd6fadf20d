// Times whole training steps for compare_steps.py. Its argument is a workload as JSON. It prints the number of
// parameters, and then for each number that it reads, takes that many steps and prints their times.
#include <attile/training/trainer.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "support/timing.hpp"

namespace {

using attile::Index;
using Json = nlohmann::json;

template <class T>
void serve(const Json& workload) {
  const auto size = [&](const char* key) { return workload.at(key).get<Index>(); };
  attile::TransformerConfig config;
  config.width = size("width");
  config.encoder_layers = size("encoder_layers");
  config.decoder_layers = size("decoder_layers");
  config.layer.attention.heads = size("heads");
  config.layer.feed_forward.hidden = size("hidden");
  config.layer.norm_first = workload.at("norm_first");
  config.vocabulary = size("vocabulary");
  attile::Transformer model(config);
  attile::Trainer<T> trainer(model, {.learning_rate = 1e-4,
                                     .optimizer = {.max_norm = 1},
                                     .label_smoothing = 0.1,
                                     .dropout = workload.at("dropout"),
                                     .threading = {workload.at("threads")}});
  const auto ids = [&](Index count) {
    std::vector<Index> tokens(static_cast<std::size_t>(count));
    for (Index& id : tokens) id = Index(trainer.random()() % std::uint64_t(size("vocabulary")));
    return tokens;
  };
  std::vector<attile::Example> examples(static_cast<std::size_t>(size("batch")));
  for (attile::Example& example : examples) example = {ids(size("source")), ids(size("target") + 1)};
  const attile::Batch batch(examples, attile::BatchLayout::padded);
  const auto step = [&] {
    if (const auto report = trainer.step(batch); !report.applied()) throw std::runtime_error(report.problem);
  };

  std::cout << attile::count_parameters(model) << std::endl;
  for (std::size_t steps = 0; std::cin >> steps;) {
    std::vector<double> seconds(steps);
    for (double& each : seconds) each = bench::seconds_of(step);
    std::cout << Json(seconds) << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("run this through ./dev bench training");
  const Json workload = Json::parse(argv[1]);
  workload.at("bf16") ? serve<attile::bf16>(workload) : serve<float>(workload);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
