// Chooses a token from logits.
#pragma once

#include <span>
#include <vector>

#include "attile/tensor/random.hpp"

namespace attile {

/// Applied in this order, as in Transformers.
struct Sampling {
  /// Divides the logits; 0 takes the likeliest token.
  double temperature = 0;
  /// Keeps this many of the likeliest tokens; 0 for all.
  Index top_k = 0;
  /// Keeps the fewest of the likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  std::uint64_t seed = 0;
};

/// Equal logits rank by id, so the same seed and logits give the same tokens.
class Sampler {
 public:
  explicit Sampler(const Sampling& options = {}) : options_(options), random_(options.seed) {
    if (!detail::is_finite(options.temperature) || options.temperature < 0) {
      detail::fail("Sampler", {"temperature is ", options.temperature, ", but must be finite and not negative"});
    }
    if (options.top_k < 0) detail::fail("Sampler", {"top_k is ", options.top_k, ", but must not be negative"});
    if (detail::is_nan(options.top_p) || options.top_p <= 0 || options.top_p > 1) {
      detail::fail("Sampler", {"top_p is ", options.top_p, ", but must be above 0 and at most 1"});
    }
    if (options.temperature == 0 && (options.top_k > 1 || options.top_p < 1)) {
      detail::fail("Sampler", {"top_k and top_p need a temperature above 0, and it is 0"});
    }
  }

  /// A logit of -inf is never chosen.
  Index operator()(std::span<const float> logits) {
    const Index best = likeliest(logits);
    if (options_.temperature == 0) return best;

    candidates_.clear();
    for (const float logit : logits) {
      const double weight = std::exp((double{logit} - logits.data()[best]) / options_.temperature);
      candidates_.push_back({weight, std::ssize(candidates_)});
    }
    if (options_.top_k > 0) keep_likeliest([&](Index count, double /*weight*/) { return count == options_.top_k; });
    if (options_.top_p < 1) {
      const double enough = options_.top_p * total_weight();
      keep_likeliest([&](Index /*count*/, double weight) { return weight >= enough; });
    }
    double left = random_.uniform() * total_weight();
    for (const Candidate& candidate : candidates_) {
      left -= candidate.weight;
      if (left < 0) return candidate.id;
    }
    return best;  // rounding left a remainder
  }

 private:
  struct Candidate {
    double weight;
    Index id;
    bool operator<(const Candidate& other) const {
      return weight != other.weight ? weight < other.weight : id > other.id;
    }
  };

  static Index likeliest(std::span<const float> logits) {
    const auto best = std::max_element(logits.begin(), logits.end());
    if (logits.empty() || !detail::is_finite(*best) || std::any_of(logits.begin(), logits.end(), detail::is_nan)) {
      detail::fail("Sampler", {"the ", logits.size(), " logits must include a finite one, and no NaN or +inf"});
    }
    return best - logits.begin();
  }

  double total_weight() const {
    double total = 0;
    for (const Candidate& candidate : candidates_) total += candidate.weight;
    return total;
  }

  /// Takes candidates off a heap until enough(count, weight), which spares sorting the vocabulary.
  template <class Enough>
  void keep_likeliest(const Enough& enough) {
    std::make_heap(candidates_.begin(), candidates_.end());
    auto kept = candidates_.end();
    for (double weight = 0; kept != candidates_.begin();) {
      std::pop_heap(candidates_.begin(), kept);
      weight += (--kept)->weight;
      if (enough(candidates_.end() - kept, weight)) break;
    }
    candidates_.erase(candidates_.begin(), kept);
  }

  Sampling options_;
  detail::Random random_;
  std::vector<Candidate> candidates_;
};

}  // namespace attile
