// A whole encoder-decoder, which translates a little English into French.
//
// The encoder reads the source. The decoder writes the target a word at a time, looking back at its own words with
// causal attention and across at the source with cross-attention. The library first trains the weights; the
// model that then uses them is written out here, from the parts in the earlier examples.
#include <attile/layers/backward.hpp>
#include <attile/training/adamw.hpp>
#include <attile/training/loss.hpp>

#include "lesson.hpp"

namespace {

using Ids = std::vector<Index>;
constexpr Index width = 32, heads = 2, dim = width / heads;

// An English word's id, plus `french`, is that of its translation.
constexpr Index nouns = 0, colours = 3, verbs = 6, the = 8, french = 9, start = 18, end = 19;
constexpr Index sentences = 3 * 3 * 3 * 3 * 2, length = 7;
const std::array vocabulary{"cat",   "dog",  "wolf", "black", "white", "grey",   "chases", "sees", "the",     "chat",
                            "chien", "loup", "noir", "blanc", "gris",  "chasse", "voit",   "le",   "<start>", "<end>"};

Words spelled(const Ids& ids) {
  Words words;
  for (const Index id : ids) words.emplace_back(vocabulary.at(std::size_t(id)));
  return words;
}

// The model. Every x is [tokens, width].

Matrix values(const attile::Parameter& parameter) { return attile::to_matrix(parameter.values<double>()); }

Matrix linear(const attile::Linear& layer, const Matrix& x) {
  return x * values(layer.weight).transpose() + values(layer.bias).replicate(x.rows(), 1);
}

/// Brings each token to a mean of 0 and a variance of 1, then gives each column a learned scale and shift.
Matrix norm(const attile::Norm& layer, Matrix x) {
  for (auto token : x.rowwise()) {
    token.array() -= token.mean();
    token /= std::sqrt(token.squaredNorm() / width + layer.config().epsilon);
    token = token.cwiseProduct(values(layer.weight)) + values(layer.bias);
  }
  return x;
}

/// Example 3, with queries from x, and keys and values from `source`. Also gives the heads' mean weights.
Matrix attend(const attile::MultiHeadAttention& layer, const Matrix& x, const Matrix& source, bool causal,
              Matrix& mean_weights) {
  const Matrix Q = linear(layer.query, x), K = linear(layer.key, source), V = linear(layer.value, source);
  Matrix joined(x.rows(), width);
  mean_weights.setZero(x.rows(), source.rows());
  for (Index first = 0; first < width; first += dim) {
    const Matrix weights =
        attile::attention_weights(Q.middleCols(first, dim), K.middleCols(first, dim), {.causal = causal});
    joined.middleCols(first, dim) = weights * V.middleCols(first, dim);
    mean_weights += weights / heads;
  }
  return linear(layer.output, joined);
}

/// The encoder, or given its output the decoder. Each step adds to x, so gradients have a direct way back.
Matrix stack(const attile::Stack& layers, Matrix x, const Matrix* encoded, Matrix& last_weights) {
  for (const attile::Block& layer : layers.layers) {
    x = norm(layer.attention_norm, x + attend(layer.attention, x, x, /*causal=*/encoded != nullptr, last_weights));
    if (encoded)
      x = norm(layer.cross_attention_norm, x + attend(*layer.cross_attention, x, *encoded, false, last_weights));
    const Matrix hidden = linear(layer.feed_forward.up, x).cwiseMax(0);  // each token alone: [tokens, 4 * width]
    x = norm(layer.feed_forward_norm, x + linear(layer.feed_forward.down, hidden));
  }
  return x;
}

/// Each id's row of the table, plus example 5's sinusoids.
Matrix embed(const Matrix& table, const Ids& ids) {
  return table(ids, Eigen::indexing::all) * std::sqrt(width) +
         attile::to_matrix(attile::sinusoidal_encoding<double>(std::ssize(ids), width));
}

// Training, which is the library's work.

/// Sentence n, and its translation, in which a colour follows its noun.
std::pair<Ids, Ids> sentence(Index n) {
  const Index c1 = colours + n % 3, n1 = nouns + n / 3 % 3, c2 = colours + n / 9 % 3, n2 = nouns + n / 27 % 3;
  const Index verb = verbs + n / 81, f = french;
  return {{the, c1, n1, verb, the, c2, n2}, {start, f + the, f + n1, f + c1, f + verb, f + the, f + n2, f + c2, end}};
}

/// The decoder reads the true translation, and at every position at once must name the next word.
void train(attile::Transformer& model, Index unseen) {
  attile::Tensor<Index, 2> sources({sentences - 1, length}), targets({sentences - 1, length + 2});
  for (Index row = 0; row < sources.shape(0); ++row) {
    const auto [source, target] = sentence(row < unseen ? row : row + 1);
    std::copy(source.begin(), source.end(), &sources(row, 0));
    std::copy(target.begin(), target.end(), &targets(row, 0));
  }
  const auto read = targets.slice(1, 0, length + 1), next = targets.slice(1, 1, length + 2);
  attile::Transformer gradients = attile::make_gradients(model);
  attile::AdamW optimizer(model, {.max_norm = 1});
  attile::Tape<attile::Transformer> tape;
  const Table progress{"step", "loss", "gradient norm"};
  for (Index step = 0; step <= 100; ++step) {
    const auto logits = tape.forward(model, sources.view(), read);  // [sentences, words, vocabulary]
    const attile::Loss loss = attile::cross_entropy_backward(logits, logits, next);
    tape.backward(model, logits, gradients);
    const auto update = optimizer.step(model, gradients, /*learning_rate=*/5e-3, 1 / double(loss.count));
    if (step % 20 == 0) progress.row(step, loss.mean(), update.gradient_norm);
  }
}

}  // namespace

int main() {
  heading("Train on every sentence like \"the black cat chases the grey wolf\", except that one");
  const Index unseen = 72;
  const attile::BlockConfig layer{.attention = {.heads = heads}};
  const attile::TransformerConfig config{
      .width = width, .encoder_layers = 1, .decoder_layers = 1, .layer = layer, .vocabulary = std::ssize(vocabulary)};
  attile::Transformer model(config, attile::Init(/*seed=*/1));
  train(model, unseen);

  heading("Encode the source, once");
  const auto [source, expected] = sentence(unseen);
  const Matrix table = values(model.embedding->weight);  // [vocabulary, width]
  Matrix weights, logits;
  const Matrix encoded = stack(model.encoder, embed(table, source), nullptr, weights);
  std::cout << source.size() << " ids -> embeddings + positions -> self-attention -> feed-forward -> ["
            << encoded.rows() << " x " << encoded.cols() << "]\n\n";
  show("its first columns: each \"the\" now has its own place and company", encoded.leftCols(8), spelled(source));

  heading("Decode: run the words so far, score the vocabulary against the last row, and append the best");
  std::cout
      << "ids -> embeddings + positions -> causal self-attention -> cross-attention -> feed-forward -> logits\n\n";
  const Table steps{"logits' rows", "and columns", "next word", "probability"};
  Ids target{start};
  while (target.back() != end && target.size() < 2 * source.size()) {  // example 7's cache would save the earlier rows
    logits = stack(model.decoder, embed(table, target), &encoded, weights) * table.transpose();  // [words, vocabulary]
    Index best = 0;
    const double probability = softmax(logits.bottomRows(1)).row(0).maxCoeff(&best);
    steps.row(logits.rows(), logits.cols(), spelled({best})[0], probability);
    target.push_back(best);
  }
  std::cout << '\n';
  picture("cross-attention: where the decoder looked as it chose each word", weights,
          spelled({target.begin() + 1, target.end()}), spelled(source));

  check("the translation is right, with each colour after its noun", target == expected);
  const attile::View<const Index, 1> from(source.data(), {std::ssize(source)}), to(target.data(), {logits.rows()});
  check("attile::Transformer gives the same logits", same(attile::to_matrix(model.logits<double>(from, to)), logits));
}
