// Why scores are divided by sqrt(d).
//
// q . k sums d terms of variance 1, so its variance is d. Scores that far apart give one key nearly all the weight,
// and a softmax that has already decided passes almost no gradient back.
#include "lesson.hpp"

namespace {

Matrix softmax(const Matrix& scores) {
  Matrix weights = (scores.colwise() - scores.rowwise().maxCoeff()).array().exp();  // no exp can overflow
  for (auto row : weights.rowwise()) row /= row.sum();
  return weights;
}

double median(Eigen::VectorXd values) {
  std::sort(values.begin(), values.end());
  return values(values.size() / 2);
}

struct Summary {
  double variance;  // of the scores
  double largest;   // the largest weight, w, in the median row
  double gradient;  // of that weight by its score: w (1 - w)
};

Summary report(std::string_view name, const Matrix& scores) {
  const Eigen::ArrayXd largest = softmax(scores).rowwise().maxCoeff();
  const Summary summary{(scores.array() - scores.mean()).square().mean(), median(largest),
                        median(largest * (1 - largest))};
  std::cout << std::setw(22) << name << std::setw(10) << summary.variance << std::setw(16) << summary.largest
            << std::setw(10) << summary.gradient << '\n';
  return summary;
}

}  // namespace

int main() {
  const Index queries = 1000, keys = 8, d = 64;
  const Matrix Q = random_matrix(queries, d, 1), K = random_matrix(keys, d, 2);
  const Matrix products = Q * K.transpose();  // [queries, keys]
  const Matrix scores = products / std::sqrt(d);

  show("three queries' weights, not scaled", softmax(products).topRows(3));
  show("the same, divided by sqrt(d)", softmax(scores).topRows(3));

  std::cout << "d = " << d << ", " << keys << " keys\n"
            << std::setprecision(3) << "                scores  variance  largest weight  gradient\n";
  const Summary raw = report("q . k", products);
  const Summary scaled = report("q . k / sqrt(d)", scores);

  // Temperature is the same dial, turned on purpose: low sharpens the weights, and high evens them out.
  const Summary cold = report("at temperature 0.5", scores / 0.5);
  const Summary hot = report("at temperature 4", scores / 4);
  std::cout << '\n';

  check("the variance is about d, and about 1 once scaled",
        std::abs(raw.variance / d - 1) < 0.2 && std::abs(scaled.variance - 1) < 0.2);
  check("without the scale, one key takes over and the gradient shrinks",
        raw.largest > 0.9 && raw.gradient < scaled.gradient / 3);
  check("the largest weight falls as the temperature rises",
        cold.largest > scaled.largest && scaled.largest > hot.largest);
  check("attile divides by sqrt(d) by default", same(attile::attention_weights(Q, K), softmax(scores)));
  check("{.scale = 1} turns that off", same(attile::attention_weights(Q, K, {.scale = 1}), softmax(products)));
  check("{.temperature = 4} divides again",
        same(attile::attention_weights(Q, K, {.temperature = 4}), softmax(scores / 4)));
}
