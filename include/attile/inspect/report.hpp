// diagnose(): from the heads' measures and the layers' gradients to what is wrong, why, and what to do about it.
#pragma once

#include <iomanip>
#include <sstream>

#include "attile/inspect/diagnostics.hpp"
#include "attile/inspect/gradient_norms.hpp"
#include "attile/inspect/text.hpp"

namespace attile {

/// Trained models have single heads that are as sharp as any saturated one, so it is layers that are judged.
struct DiagnosisLimits {
  /// A head is saturated if it passes all three of these. With very few keys, a large weight says nothing.
  double score_spread = 5, largest_weight = 0.6, visible_keys = 4;
  /// A layer is, if more than this share of its heads are.
  double saturated_share = 0.5;
  /// A gradient has vanished below this share of the largest in its stack,
  double gradient_ratio = 1e-4;
  /// or if its root mean square is below this,
  double gradient_size = 1e-9;
  /// or if, in most layers, that of the queries and keys is below this share of the values'. Some upper layers of a
  /// fresh stack with its norms after are always so, and recover in training.
  double query_key_ratio = 1e-5;
};

enum class Fault : std::uint8_t { non_finite, saturation, vanishing_gradients };

struct Finding {
  Fault fault;
  std::string evidence, cause, cure;
};

struct Report {
  std::vector<HeadMeasures> heads;
  std::vector<LayerGradient> gradients;
  std::vector<Finding> findings;

  bool has(Fault fault) const {
    return std::any_of(findings.begin(), findings.end(), [&](const Finding& found) { return found.fault == fault; });
  }

  /// A line for each head, and one for each layer's gradient.
  std::string tables() const {
    std::ostringstream text;
    const auto line = [&](const std::string& name, std::initializer_list<std::string> cells) {
      text << std::left << std::setw(26) << printable(name) << std::right;
      for (const std::string& cell : cells) text << std::setw(10) << cell;
      text << '\n';
    };
    const auto number = [](double value) { return detail::number_text(value); };
    if (!heads.empty()) line("head", {"lowest", "highest", "spread", "entropy", "largest", "distance"});
    for (const HeadMeasures& head : heads) {
      line(name_of(head.kind) + (' ' + std::to_string(head.layer)) + '.' + std::to_string(head.head),
           {number(head.lowest_score), number(head.highest_score), number(head.score_spread), number(head.entropy),
            number(head.largest_weight), number(head.mean_distance)});
    }
    if (!gradients.empty()) line("gradient", {"norm", "q and k", "v"});
    for (const LayerGradient& layer : gradients) {
      line(layer.name, {number(layer.norm), number(layer.query_key_norm), number(layer.value_norm)});
    }
    return text.str();
  }
};

inline std::ostream& operator<<(std::ostream& stream, const Report& report) {
  if (report.findings.empty()) {
    stream << "Nothing is wrong in " << report.heads.size() << " heads";
    if (!report.gradients.empty()) stream << " and the gradients of " << report.gradients.size() << " layers";
    stream << ".\n";
  }
  constexpr std::array names{"Non-finite values", "Saturation", "Vanishing gradients"};
  for (const auto& [fault, evidence, cause, cure] : report.findings) {
    stream << names[static_cast<std::size_t>(fault)] << ": " << printable(evidence) << "\n  Likely cause: " << cause
           << "\n  Cure: " << cure << '\n';
  }
  return stream;
}

namespace detail {

inline std::string sentence(std::initializer_list<MessagePart> parts) {
  std::string text;
  for (const MessagePart& part : parts) part.append_to(text);
  return text;
}

inline std::string layer_name(const HeadMeasures& head) {
  constexpr std::array kinds{"attention", "decoder self-attention", "cross-attention"};
  return sentence({"layer ", head.layer, "'s ", kinds[static_cast<std::size_t>(head.kind)]});
}

/// Each run of heads that belong to one layer.
inline std::vector<std::span<const HeadMeasures>> by_layer(std::span<const HeadMeasures> heads) {
  std::vector<std::span<const HeadMeasures>> layers;
  while (!heads.empty()) {
    std::size_t count = 1;
    while (count < heads.size() && heads[count].kind == heads[0].kind && heads[count].layer == heads[0].layer) ++count;
    layers.push_back(heads.first(count));
    heads = heads.subspan(count);
  }
  return layers;
}

/// NaN spreads, so only the first place that has it is named.
inline std::optional<Finding> find_non_finite(const Report& report, const std::vector<std::string>& arrays) {
  const auto finding = [](const std::string& place, const char* cause, const char* cure) {
    return Finding{Fault::non_finite, "NaN or inf first shows in " + place + '.', cause, cure};
  };
  constexpr const char* look_before =
      "check the input and the weights for NaN; use bf16 or float in place of f16; if training has diverged, lower the "
      "learning rate and clip the gradients.";
  for (const std::span<const HeadMeasures> layer : by_layer(report.heads)) {
    HeadMeasures all;
    for (const HeadMeasures& head : layer) add_rows(all, head);
    const auto place = [&](Index rows, const char* what) {
      return sentence({rows, " rows of the ", what, " of ", layer_name(layer[0])});
    };
    if (all.non_finite_queries > 0) {
      return finding(place(all.non_finite_queries, "queries"),
                     "it came with the layer's input, so from the step before, or it is in the query weights.",
                     look_before);
    }
    if (all.non_finite_scores > 0) {
      return finding(place(all.non_finite_scores, "scores"), "the keys or the bias hold it, or q.k has overflowed.",
                     "check the key weights, the source and the bias, where only -inf hides a key; restore the scale.");
    }
    if (all.non_finite_outputs > 0) {
      return finding(place(all.non_finite_outputs, "output"), "the scores are finite, so it is in the values.",
                     look_before);
    }
  }
  if (!arrays.empty())
    return finding(arrays[0], "no attention that was seen holds it, so a later step made it.", look_before);
  // Backward runs from the last layer.
  const auto layer = std::find_if(report.gradients.rbegin(), report.gradients.rend(),
                                  [](const LayerGradient& each) { return !is_finite(each.norm); });
  if (layer == report.gradients.rend()) return std::nullopt;
  return finding("the gradient of " + layer->name,
                 "the loss or its gradient is not finite, or the backward pass has overflowed.",
                 "check the loss and its targets; lower the learning rate; skip such steps, and clip the gradients.");
}

inline bool is_saturated(const HeadMeasures& head, const DiagnosisLimits& limits) {
  return head.score_spread > limits.score_spread && head.largest_weight > limits.largest_weight &&
         head.visible_keys > limits.visible_keys;
}

inline std::optional<Finding> find_saturation(const Report& report, const DiagnosisLimits& limits) {
  const auto layers = by_layer(report.heads);
  std::string first;
  Index count = 0;
  for (const std::span<const HeadMeasures> layer : layers) {
    HeadMeasures all;
    Index heads = 0;
    for (const HeadMeasures& head : layer) {
      if (!is_saturated(head, limits)) continue;
      add_rows(all, head);
      ++heads;
    }
    if (double(heads) <= limits.saturated_share * double(layer.size()) || count++ > 0) continue;
    first =
        sentence({layer_name(layer[0]), ", where ", heads, " of ", layer.size(), " heads have scores with a spread of ",
                  number_text(all.score_spread), " and a largest weight of ", number_text(all.largest_weight, 2), "."});
  }
  if (count == 0) return std::nullopt;
  return Finding{Fault::saturation, sentence({"in ", count, " of ", layers.size(), " layers. The first is ", first}),
                 "q.k is not divided by sqrt(head_dim), or the queries and keys have grown large. The softmax then "
                 "picks one key, and passes back almost no gradient.",
                 "leave `scale` and `temperature` at their defaults; put a norm before attention; set `softcap`; lower "
                 "the learning rate, or add weight decay."};
}

/// Of the layers that `has_vanished`, how many there are and the one where `size` is least.
inline std::optional<std::pair<std::string, LayerGradient>> weakest(const Report& report, const auto& has_vanished,
                                                                    double LayerGradient::*size) {
  const LayerGradient* least = nullptr;
  Index count = 0;
  for (const LayerGradient& layer : report.gradients) {
    if (!is_finite(layer.norm) || !has_vanished(layer)) continue;
    ++count;
    if (!least || layer.*size < least->*size) least = &layer;
  }
  if (!least) return std::nullopt;
  return std::pair{sentence({"in ", count, " of ", report.gradients.size(), " layers. In ", least->name, ", "}),
                   *least};
}

inline std::optional<Finding> find_vanishing_gradients(const Report& report, const DiagnosisLimits& limits) {
  const auto largest_beside = [&](const LayerGradient& layer) {
    double largest = 0;
    for (const LayerGradient& other : report.gradients) {
      if (other.stack == layer.stack && is_finite(other.norm)) largest = std::max(largest, other.norm);
    }
    return largest;
  };
  const auto is_small = [&](const LayerGradient& layer) {
    return layer.stack && (layer.norm < limits.gradient_ratio * largest_beside(layer) ||
                           layer.norm < limits.gradient_size * std::sqrt(double(layer.parameters)));
  };
  constexpr const char* add_residuals =
      "add each layer's input to its output, as Block does; put the norms first; use fewer layers.";
  if (const auto found = weakest(report, is_small, &LayerGradient::norm)) {
    const auto& [where, layer] = *found;
    return Finding{Fault::vanishing_gradients,
                   sentence({where, "the norm is ", number_text(layer.norm), "; the largest in its stack is ",
                             number_text(largest_beside(layer)), "."}),
                   "there are no residual connections, so each layer multiplies the gradient by its own factor; or "
                   "backward has not reached these layers.",
                   add_residuals};
  }
  const auto is_stuck = [&](const LayerGradient& layer) {
    return layer.query_key_norm < limits.query_key_ratio * layer.value_norm;
  };
  const auto is_mostly_stuck = [&](const LayerGradient& layer) {
    Index lead = 0;
    for (const LayerGradient& other : report.gradients) {
      if (other.stack == layer.stack && other.value_norm > 0) lead += is_stuck(other) ? 1 : -1;
    }
    return is_stuck(layer) && lead > 0;
  };
  const auto found = weakest(report, is_mostly_stuck, &LayerGradient::query_key_norm);
  if (!found) return std::nullopt;
  const auto& [where, layer] = *found;
  const bool saturated = report.has(Fault::saturation);
  return Finding{Fault::vanishing_gradients,
                 sentence({where, "the norm is ", number_text(layer.query_key_norm), " for the queries and keys, and ",
                           number_text(layer.value_norm), " for the values."}),
                 saturated ? "the softmax is saturated."
                           : "the tokens have all become alike, as they do without residual connections, so it no "
                             "longer matters where a head looks.",
                 saturated ? "as for the saturation." : add_residuals};
}

}  // namespace detail

inline namespace ATTILE_BUILD {

/// At most one finding for each kind of fault.
inline Report diagnose(const Diagnostics& diagnostics, std::vector<LayerGradient> gradients = {},
                       const DiagnosisLimits& limits = {}) {
  Report report{diagnostics.heads(), std::move(gradients), {}};
  if (report.heads.empty() && report.gradients.empty() && diagnostics.non_finite_arrays().empty()) {
    detail::fail("diagnose", {"there is nothing to judge: run a layer with Context::observer set, or give gradients"});
  }
  const auto add = [&](const std::optional<Finding>& finding) {
    if (finding) report.findings.push_back(*finding);
  };
  add(detail::find_non_finite(report, diagnostics.non_finite_arrays()));
  add(detail::find_saturation(report, limits));
  add(detail::find_vanishing_gradients(report, limits));
  return report;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
