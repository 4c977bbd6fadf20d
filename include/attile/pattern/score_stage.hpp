// The points at which attention_scores can stop.
#pragma once

#include <cstdint>

namespace attile {

/// Each stage includes the ones before it.
enum class ScoreStage : std::uint8_t {
  scaled,  ///< scale * q.k
  capped,  ///< after softcap and clip
  biased,  ///< after the score rule, the bias and ALiBi
  masked,  ///< -inf wherever a key is hidden: what the softmax is given
};

}  // namespace attile
