// `./dev demo`: one small attention step by step, then a GPT-2-sized layer beside the plain formula.
#include <attile/attile.hpp>
#include <attile/reference/attention.hpp>
#include <attile/tensor/print.hpp>
#include <chrono>
#include <iomanip>
#include <iostream>

namespace {

void step_by_step() {
  // Three tokens. A row of Q is what a token looks for, a row of K what it offers, and a row of V what it passes on.
  const attile::Tensor<float, 2> q({3, 2}, {1, 0, 0, 2, 3, 0});
  const attile::Tensor<float, 2> k({3, 2}, {1, 0, 0, 1, -1, 1});
  const attile::Tensor<float, 2> v({3, 2}, {10, 0, 0, 10, 5, 5});
  const attile::Options causal{.causal = true};

  std::cout << std::setprecision(2) << "Causal attention over three tokens, one to a row\n\n"
            << "Q\n"
            << q << "\nK\n"
            << k << "\nV\n"
            << v << "\n\n"
            << "1. Scores: Q K^T / sqrt(dim), with the future hidden\n"
            << attile::attention_scores(q, k, causal) << "\n\n2. Weights: the softmax of each row\n"
            << attile::attention_weights(q, k, causal) << "\n\n3. Output: the weights times V\n"
            << attile::attention(q, k, v, causal) << "\n\n";
}

template <class Call>
double best_milliseconds(int runs, const Call& call) {
  std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    call();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

/// Returns whether attile agrees with the formula.
bool time_a_layer() {
  const attile::Shape<4> shape{1, 12, 1024, 64};
  const auto q = attile::randn<float>(shape, 1);
  const auto k = attile::randn<float>(shape, 2);
  const auto v = attile::randn<float>(shape, 3);
  attile::Tensor<float, 4> plain, fused;

  std::cout << "A GPT-2 layer: 12 heads of 64, 1,024 tokens, causal, float\n" << std::endl;
  const double slow = best_milliseconds(2, [&] { plain = attile::reference::attention(q, k, v, {.causal = true}); });
  const double one = best_milliseconds(10, [&] { attile::attention(q, k, v, {.causal = true, .threads = 1}); });
  const double all = best_milliseconds(20, [&] { fused = attile::attention(q, k, v, {.causal = true}); });
  const float error = (fused.array() - plain.array()).abs().maxCoeff<Eigen::PropagateNaN>();

  std::cout << std::fixed << std::setprecision(1) << "instruction set           " << std::setw(7)
            << attile::name_of(attile::active_isa()) << '\n'
            << "plain Eigen, one thread   " << std::setw(7) << slow << " ms\n"
            << "attile, one thread        " << std::setw(7) << one << " ms   " << slow / one << "x faster\n"
            << "attile, all threads       " << std::setw(7) << all << " ms   " << slow / all << "x faster\n"
            << "largest difference        " << std::scientific << error << '\n';
  return error < 1e-5F;
}

}  // namespace

int main() {
  step_by_step();
  return time_a_layer() ? 0 : 1;
}
