// Why scores are divided by sqrt(d).
//
// q . k sums d terms of variance 1, so its variance is d. Scores that far apart give one key nearly all the weight,
// and a softmax that has already decided passes almost no gradient back.
#include "lesson.hpp"

namespace {

double variance(const Matrix& x) { return (x.array() - x.mean()).square().mean(); }

double median(Eigen::VectorXd values) {
  std::sort(values.begin(), values.end());
  return values(values.size() / 2);
}

struct Summary {
  double largest;   // a row's largest weight, w
  double gradient;  // of that weight by its score, which is w (1 - w)
};

/// Adds the medians over the rows to the table.
Summary report(const Table& table, const auto& name, const Matrix& scores) {
  const Eigen::ArrayXd largest = softmax(scores).rowwise().maxCoeff();
  const Summary summary{median(largest), median(largest * (1 - largest))};
  table.row(name, variance(scores), summary.largest, summary.gradient);
  return summary;
}

/// The queries whose largest weight hardly moves with its q . k. By the chain rule, that gradient is scale * w (1 - w).
Index count_stuck(const Matrix& products, double scale) {
  const Eigen::ArrayXd largest = softmax(scale * products).rowwise().maxCoeff();
  return (scale * largest * (1 - largest) < 0.001).count();
}

}  // namespace

int main() {
  const Index queries = 1000, keys = 8, d = 64;
  const Matrix Q = random_matrix(queries, d, 1), K = random_matrix(keys, d, 2);
  const Matrix products = Q * K.transpose();  // [queries, keys]
  const Matrix scores = products / std::sqrt(d);

  heading("The more dims, the further apart the products q . k");
  const Table growth{"d", "variance of q . k", "of q . k / sqrt(d)"};
  for (const Index dims : {4, 16, 64, 256}) {
    const Matrix all = random_matrix(queries, dims, 3) * random_matrix(dims, queries, 4);
    growth.row(dims, variance(all), variance(all / std::sqrt(dims)));
  }

  heading("What that does to the softmax, at d = " + std::to_string(d));
  show("the weights of a few queries, not scaled: one key takes over", softmax(products).topRows(4));
  show("the same, divided by sqrt(d)", softmax(scores).topRows(4));
  const Table effect{"scores", "variance", "largest weight", "its gradient"};
  const Summary raw = report(effect, "not scaled", products);
  const Summary scaled = report(effect, "scaled", scores);
  std::cout
      << "\nThe last two are medians. Once scaled, a score gets " << scaled.gradient / raw.gradient
      << " times the gradient. On the way back to q . k that is\ndivided by sqrt(d) too, so the real gain is that "
         "no query is left stuck:\n\n";
  const Table stuck{"scores", "queries whose q . k gets a gradient below 0.001"};
  const Index stuck_raw = count_stuck(products, 1), stuck_scaled = count_stuck(products, 1 / std::sqrt(d));
  stuck.row("not scaled", stuck_raw);
  stuck.row("scaled", stuck_scaled);
  std::cout << '\n';
  check("the variance is about d, and the scale takes that out", std::abs(variance(products) / d - 1) < 0.2);
  check("without the scale, one key takes over and the gradient shrinks",
        raw.largest > 0.9 && raw.gradient < scaled.gradient / 3);
  check("without it many queries learn almost nothing, and with it none",
        stuck_raw > queries / 10 && stuck_scaled == 0);
  check("attile divides by sqrt(d) by default", same(attile::attention_weights(Q, K), softmax(scores)));
  check("{.scale = 1} turns that off", same(attile::attention_weights(Q, K, {.scale = 1}), softmax(products)));

  heading("Temperature is the same dial, turned on purpose: cold sharpens the weights, and hot evens them out");
  const Table dial{"temperature", "variance", "largest weight", "its gradient"};
  double before = 1;
  bool falls = true, agrees = true;
  for (const double temperature : {0.1, 0.5, 1.0, 2.0, 10.0}) {
    const double largest = report(dial, temperature, scores / temperature).largest;
    falls &= largest < std::exchange(before, largest);
    agrees &= same(attile::attention_weights(Q, K, {.temperature = temperature}), softmax(scores / temperature));
  }
  std::cout << '\n';
  check("the largest weight falls as the temperature rises", falls);
  check("{.temperature = t} divides the scaled scores by t", agrees);
}
