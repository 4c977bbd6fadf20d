// Trains an encoder-decoder from nothing to rewrite dates, and tries it on days that it never saw.
// It prints a line of JSON for each step and one for the result, which dates.py shows as a progress bar and pictures.
#include <attile/attention/weights.hpp>
#include <attile/training/trainer.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "dates.hpp"

namespace {

using attile::Index;
using Json = nlohmann::json;

constexpr Index width = 64, heads = 4, batch_size = 32;

void train(attile::Transformer& model, const std::vector<dates::Date>& days, std::uint64_t seed, Index steps) {
  const attile::Schedule rate = [steps](Index step) {  // up for a tenth of the run, then down to nothing
    const double done = double(step) / double(steps + 1);
    return 6e-3 * std::min(10 * done, (1 - done) / 0.9);
  };
  attile::Trainer trainer(model, {.learning_rate = rate, .optimizer = {.beta2 = 0.98, .max_norm = 1}, .seed = seed});
  std::vector<attile::Example> examples(batch_size);
  while (trainer.steps() < steps) {
    for (attile::Example& example : examples) {
      const dates::Date day = days[trainer.random()() % days.size()];
      const std::vector<std::string> texts = dates::spellings(day);
      example = dates::example(texts[trainer.random()() % texts.size()], day);
    }
    const attile::StepReport report = trainer.step(attile::Batch(examples));
    if (!report.applied()) throw std::runtime_error(report.problem);
    std::cout << Json{{"loss", report.loss.mean()}} << std::endl;
  }
}

/// Greedy decoding: the model sees the sources and its own answers so far. Each answer has room for a date and its end.
std::vector<std::string> rewrite(const attile::Transformer& model, std::span<const attile::Example> examples) {
  const attile::Batch batch(examples, attile::BatchLayout::padded);
  const attile::Options lengths = batch.source_options();
  const auto memory = model.encoder(model.embed(batch.source(), lengths), lengths);
  const auto source = model.decoder.project_source(memory);
  attile::StackCache cache = model.decoder.make_cache({.page_tokens = 16});
  attile::Context context{.cache = cache, .source = source, .cross = {.key_lengths = lengths.key_lengths}};
  for (std::size_t i = 0; i < examples.size(); ++i) context.sequences.push_back(cache.add_sequence());

  std::vector<std::string> answers(examples.size());
  auto last = attile::full<Index>({std::ssize(examples), 1}, dates::id_of(dates::start));
  while (answers[0].size() < std::size("2021-03-03")) {
    const auto logits = model.embedding->logits(model.decoder(model.embed(last, {}, context), {}, context));
    for (Index i = 0; i < last.size(); ++i) {
      const float* const row = &logits(i, 0, 0);
      last(i, 0) = std::max_element(row, row + dates::vocabulary) - row;
      answers.data()[i] += dates::character_of(last(i, 0));
    }
  }
  return answers;
}

/// [text, the model's answer, the right one] for every spelling of each day.
Json examine(const attile::Transformer& model, const std::vector<dates::Date>& days) {
  Json rows = Json::array();
  for (std::size_t first = 0; first < days.size(); first += 16) {
    std::vector<attile::Example> examples;
    for (std::size_t i = first; i < std::min(days.size(), first + 16); ++i) {
      for (const std::string& text : dates::spellings(days[i])) {
        examples.push_back(dates::example(text, days[i]));
        rows.push_back({text, "", dates::iso(days[i]) + dates::end});
      }
    }
    std::size_t row = rows.size() - examples.size();
    for (const std::string& answer : rewrite(model, examples)) rows[row++][1] = answer;
  }
  return rows;
}

/// Where the decoder's one layer looks as it writes each character: [heads, answer, text].
Json cross_attention(const attile::Transformer& model, const std::string& text, const dates::Date& day) {
  const std::array one{dates::example(text, day)};
  const attile::Batch batch(one);
  const attile::Block& layer = model.decoder.layers[0];
  auto x = model.embed(batch.target());
  const auto attended = layer.attention(layer.attention_norm(x));
  x.array() += attended.array();
  const auto q = layer.cross_attention->query(layer.cross_attention_norm(x));
  const auto k = layer.cross_attention->key(model.encoder(model.embed(batch.source())));
  const auto weights = attile::attention_weights(attile::split_heads(q, heads), attile::split_heads(k, heads));
  return {{"text", text},
          {"answer", dates::iso(day) + dates::end},
          {"weights", std::vector(weights.begin(), weights.end())}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: train_dates SEED STEPS");
  attile::RandomState random{std::stoull(argv[1])};
  const dates::Split split(random);
  attile::Transformer model(
      {.width = width,
       .encoder_layers = 2,
       .decoder_layers = 1,
       .layer = {.attention = {.heads = heads}, .feed_forward = {.hidden = 128}, .norm_first = true},
       .vocabulary = dates::vocabulary},
      random());
  train(model, split.training, random(), std::stol(argv[2]));

  Json pictures = Json::array();
  for (const std::size_t way : {0U, 2U, 5U}) {
    const dates::Date day = split.unseen[random() % split.unseen.size()];
    pictures.push_back(cross_attention(model, dates::spellings(day)[way], day));
  }
  std::cout << Json{{"parameters", attile::count_parameters(model)},
                    {"days", split.unseen.size()},
                    {"answers", examine(model, split.unseen)},
                    {"attention", pictures}}
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
