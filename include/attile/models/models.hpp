// Pretrained models from Hugging Face folders, generation, and PyTorch's state dicts. Needs nlohmann/json.
#pragma once

#include "attile/models/generate.hpp"
#include "attile/models/gpt2.hpp"
#include "attile/models/llama.hpp"
#include "attile/models/load_bert.hpp"
#include "attile/models/pytorch.hpp"
#include "attile/models/t5.hpp"

namespace attile::inline ATTILE_BUILD {

/// Whichever of GPT-2, T5 and the Llama family the folder holds.
inline LanguageModel load_language_model(const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::Config config = detail::Config::read("load_language_model", path / "config.json");
  const std::string type = config.text("model_type");
  if (type == "gpt2") return load_gpt2(path, options);
  if (type == "t5") return load_t5(path, options);
  if (type == "llama" || type == "mistral" || type == "qwen2") return load_llama(path, options);
  config.refuse("model_type", "only gpt2, t5, llama, mistral and qwen2 are supported, and bert by load_bert");
}

}  // namespace attile::inline ATTILE_BUILD
