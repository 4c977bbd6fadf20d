// Generation: read a prompt, then choose and feed back one token at a time.
#pragma once

#include <functional>

#include "attile/models/sampling.hpp"
#include "attile/models/session.hpp"

namespace attile {

struct GenerateOptions {
  Index max_tokens = 64;
  Sampling sampling = {};
  /// Generation ends after any of these; by default, the model's. An empty vector never ends it.
  std::optional<std::vector<Index>> end_ids = {};
  SessionOptions session = {};
};

enum class Stop : std::uint8_t { end_token, max_tokens, context_full, callback };

struct Generation {
  std::vector<Index> tokens;  ///< the new ones, with the end token if there was one
  Stop stop = Stop::max_tokens;
};

inline namespace ATTILE_BUILD {

/// Continues the prompt, or for a model with an encoder, answers it. on_token gets each token as soon as it is chosen,
/// and returns whether to go on.
inline Generation generate(const LanguageModel& model, List<Index> prompt, const GenerateOptions& options = {},
                           const std::function<bool(Index)>& on_token = {}) {
  if (options.max_tokens < 0)
    detail::fail("generate", {"max_tokens is ", options.max_tokens, ", but must be 0 or more"});
  if (prompt.empty()) detail::fail("generate", {"the prompt is empty"});
  const std::vector<Index>& end_ids = options.end_ids ? *options.end_ids : model.end_ids;
  Sampler sample(options.sampling);
  Session session(model, options.session, model.encoder ? prompt : List<Index>());

  Generation result;
  List<Index> unread = model.encoder ? List<Index>(model.start_id) : prompt;
  while (result.stop == Stop::max_tokens && std::ssize(result.tokens) < options.max_tokens) {
    const Index& token = result.tokens.emplace_back(sample(session.feed(unread)));
    unread = token;
    if (session.length() == model.context_length && std::ssize(result.tokens) < options.max_tokens) {
      result.stop = Stop::context_full;
    }
    if (on_token && !on_token(token)) result.stop = Stop::callback;
    if (std::find(end_ids.begin(), end_ids.end(), token) != end_ids.end()) result.stop = Stop::end_token;
  }
  return result;
}

}  // namespace ATTILE_BUILD
}  // namespace attile
