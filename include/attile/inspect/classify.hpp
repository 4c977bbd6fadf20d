// What a head does, by four measures of its weights. Each share is counted beyond chance: it is 0 for a head that
// spreads its weight evenly, and 1 if all the weight is there.
#pragma once

#include "attile/inspect/capture.hpp"

namespace attile {

/// The tokens of one word, from `first` to `last` inclusive.
struct Word {
  Word(Index token) : first(token), last(token) {}
  Word(Index first_token, Index last_token) : first(first_token), last(last_token) {}
  Index first, last;
};

/// The queries of one word are expected to look at another: a verb at its subject, or a pronoun at its noun.
struct WordPair {
  Word from, to;
};

struct ClassifyOptions {
  std::vector<WordPair> pairs = {};
  /// How far from a query is local.
  Index radius = 2;
  /// How many keys a fixed head may look at.
  Index anchors = 2;
  /// What each class needs of its measure.
  double min_syntax = 0.3, min_locality = 0.5, min_fixedness = 0.5, min_evenness = 0.9;
};

enum class HeadClass : std::uint8_t { local, global, fixed, syntactic, mixed };

inline const char* name_of(HeadClass type) {
  return std::array{"local", "global", "fixed", "syntactic", "mixed"}[static_cast<std::size_t>(type)];
}

struct HeadProfile {
  Index head = 0;
  HeadClass type = HeadClass::mixed;
  /// The share of the weight within `radius` of its query.
  double locality = 0;
  /// The rows' entropy, over what it would be with even weights.
  double evenness = 0;
  /// The share on the `anchors` keys that get most, which are listed, the first getting most.
  double fixedness = 0;
  std::vector<Index> anchors = {};
  /// The weight that a pair's first word gives its second, beyond what the other rows give to keys at that distance or
  /// to those very keys. So a local or a fixed head earns none by luck.
  double syntax = 0;
};

namespace detail::inline ATTILE_BUILD {

class HeadClassifier {
 public:
  HeadClassifier(const LayerWeights& layer, const ClassifyOptions& options)
      : options_(options), rows_(layer.rows()), keys_(layer.weights().shape(2)), is_causal_(layer.is_causal()) {
    if (options.radius < 0 || options.anchors < 1) {
      fail(name, {"radius is ", options.radius, " and anchors is ", options.anchors, ", but they start at 0 and 1"});
    }
    for (const auto& [from, to] : options.pairs) {
      if (from.first < 0 || from.first > from.last || to.first < 0 || to.first > to.last || to.last >= keys_) {
        fail(name, {"a pair goes from tokens ", from.first, "-", from.last, " to ", to.first, "-", to.last,
                    ", but there are ", keys_, " keys"});
      }
    }
    find_partners();
  }

  HeadProfile classify(Index head, const View<const float, 2>& weights) const {
    HeadProfile profile{head};
    Eigen::ArrayXd received = Eigen::ArrayXd::Zero(keys_);
    double nearby = 0, nearby_by_chance = 0, entropy = 0, even_entropy = 0;
    std::vector<Index> counted;  // the places of rows that have a choice of keys, and finite weights on them
    for (Index place = 0; place < std::ssize(rows_); ++place) {
      const Index row = rows_.data()[place], seen = keys_seen_by(row);
      if (seen < 2) continue;
      const Eigen::Map<const Eigen::ArrayXf> all(&weights(place, 0), seen);
      const double sum = all.sum();
      if (!is_finite(sum) || sum <= 0) continue;
      counted.push_back(place);
      const Index radius = std::min(options_.radius, row + keys_);
      const Range close = Range{row - radius, row + radius + 1}.within({0, seen});
      if (!close.empty()) nearby += all.segment(close.begin, close.size()).sum() / sum;
      if (!close.empty()) nearby_by_chance += double(close.size()) / double(seen);
      entropy += std::log(sum) - (all * all.max(1e-30F).log()).sum() / sum;
      even_entropy += std::log(double(seen));
      received.head(seen) += all.cast<double>() / sum;
    }
    if (counted.empty()) return profile;
    profile.locality = beyond(nearby, nearby_by_chance, double(counted.size()));
    profile.evenness = std::clamp(entropy / even_entropy, 0.0, 1.0);
    find_anchors(profile, received, counted);
    profile.syntax = syntax_of(weights, counted);
    profile.type = class_of(profile);
    return profile;
  }

 private:
  static constexpr const char* name = "classify_heads";

  static double beyond(double share, double chance, double whole) {
    return whole - chance > 1e-6 * whole ? std::clamp((share - chance) / (whole - chance), 0.0, 1.0) : 0;
  }

  Index keys_seen_by(Index row) const { return is_causal_ ? std::min(row + 1, keys_) : keys_; }

  void find_partners() {
    partners_.resize(rows_.size());
    for (std::size_t place = 0; place < rows_.size(); ++place) {
      for (const auto& [from, to] : options_.pairs) {
        if (rows_[place] < from.first || rows_[place] > from.last) continue;
        for (Index key = to.first; key <= to.last && key < keys_seen_by(rows_[place]); ++key)
          partners_[place].push_back(key);
      }
      partners_[place] = in_order(partners_[place]);
    }
  }

  void find_anchors(HeadProfile& profile, const Eigen::ArrayXd& received, const std::vector<Index>& counted) const {
    std::vector<Index> keys = indices_in({0, keys_});
    const auto end = keys.begin() + std::min(options_.anchors, keys_);
    std::partial_sort(keys.begin(), end, keys.end(),
                      [&](Index a, Index b) { return std::pair(-received[a], a) < std::pair(-received[b], b); });
    profile.anchors.assign(keys.begin(), end);
    double share = 0, chance = 0;
    for (const Index key : profile.anchors) {
      share += received[key];
      for (const Index place : counted) {
        const Index seen = keys_seen_by(rows_.data()[place]);
        if (key < seen) chance += 1 / double(seen);
      }
    }
    profile.fixedness = beyond(share, chance, double(counted.size()));
  }

  /// The mean weight, over the rows for which it is visible and no partner, of the key `key + slope * row`.
  double usual_weight(const View<const float, 2>& weights, const std::vector<Index>& counted, Index key,
                      Index slope) const {
    double sum = 0, count = 0;
    for (const Index place : counted) {
      const Index row = rows_.data()[place], at = key + slope * row;
      const std::vector<Index>& partners = partners_.data()[place];
      if (at < 0 || at >= keys_seen_by(row) || std::binary_search(partners.begin(), partners.end(), at)) continue;
      sum += weights(place, at);
      ++count;
    }
    return count > 0 ? sum / count : 0;
  }

  double syntax_of(const View<const float, 2>& weights, const std::vector<Index>& counted) const {
    double excess = 0, chance = 0, rows = 0;
    for (const Index place : counted) {
      const Index row = rows_.data()[place];
      double share = 0, by_distance = 0, by_key = 0, by_chance = 0;
      for (const Index key : partners_.data()[place]) {
        share += weights(place, key);
        by_distance += usual_weight(weights, counted, key - row, 1);
        by_key += usual_weight(weights, counted, key, 0);
        by_chance += 1 / double(keys_seen_by(row));
      }
      excess += share - std::max({by_distance, by_key, by_chance});
      chance += by_chance;
      if (!partners_.data()[place].empty()) ++rows;
    }
    return beyond(chance + excess, chance, rows);
  }

  HeadClass class_of(const HeadProfile& profile) const {
    if (!options_.pairs.empty() && profile.syntax >= options_.min_syntax) return HeadClass::syntactic;
    const bool is_local = profile.locality >= options_.min_locality,
               is_fixed = profile.fixedness >= options_.min_fixedness;
    if (is_fixed && (!is_local || profile.fixedness >= profile.locality)) return HeadClass::fixed;
    if (is_local) return HeadClass::local;
    return profile.evenness >= options_.min_evenness ? HeadClass::global : HeadClass::mixed;
  }

  const ClassifyOptions& options_;
  const std::vector<Index>& rows_;
  Index keys_;
  bool is_causal_;
  std::vector<std::vector<Index>> partners_;  // for each row, the keys that its pairs point at
};

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// One profile for each of the layer's heads().
inline std::vector<HeadProfile> classify_heads(const LayerWeights& layer, const ClassifyOptions& options = {},
                                               const Threading& threading = {}) {
  detail::check_threading("classify_heads", threading);
  const detail::HeadClassifier classifier(layer, options);
  const View<const float, 3> weights = layer.weights();
  std::vector<HeadProfile> profiles(layer.heads().size());
  constexpr double work_for_a_weight = 200;
  detail::Team(threading).run(
      weights.shape(0), work_for_a_weight * double(weights.size()), [&](Index place, std::byte* /*scratch*/) {
        profiles.data()[place] = classifier.classify(layer.heads().data()[place], weights[place]);
      });
  return profiles;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
