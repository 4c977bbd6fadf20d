// Reads a BERT folder, with its masked-word head if it has one.
#pragma once

#include "attile/models/bert.hpp"

namespace attile::inline ATTILE_BUILD {

inline Bert load_bert(const std::filesystem::path& path, const LoadOptions& options = {}) {
  detail::Folder folder("load_bert", path, options, {"BertModel", "BertForMaskedLM", "BertForPreTraining"});
  detail::Config& config = folder.config;
  config.require("model_type", "bert");
  config.require("position_embedding_type", "absolute");
  for (const char* key : {"is_decoder", "is_encoder_decoder", "is_causal"}) config.require(key, false);
  const Index width = config.size("hidden_size", 768), vocabulary = config.size("vocab_size", 30522);
  const Activation activation = folder.activation("hidden_act", config.text("hidden_act", "gelu"));
  const bool tied = config.flag("tie_word_embeddings", true);
  const BlockConfig block{.attention = {.heads = folder.divisor("num_attention_heads", 12, width)},
                          .feed_forward = {config.size("intermediate_size", 3072), activation},
                          .norm = {.epsilon = config.number("layer_norm_eps", 1e-12)}};

  Bert model;
  model.words = Embedding(vocabulary, width, uninitialized);
  model.positions = Embedding(config.size("max_position_embeddings", 512), width, uninitialized);
  model.token_types = Embedding(config.size("type_vocab_size", 2), width, uninitialized);
  model.input_norm = Norm(width, block.norm, uninitialized);
  model.encoder = Encoder(width, {folder.layers("num_hidden_layers", 12), block}, uninitialized);
  model.pooling = detail::read_pooling("load_bert", folder);
  folder.accept_config();

  StateDict& state = folder.state;
  const std::string body = folder.prefix("bert.");
  const bool has_head = state.has_prefix("cls.predictions.");
  std::optional<Embedding> own_words = folder.read_words(model.words, {body + "embeddings.word_embeddings.weight"},
                                                         "cls.predictions.decoder.weight", tied || !has_head);
  if (has_head) {
    model.head = {Linear(width, width, {.activation = activation}, uninitialized), model.input_norm,
                  std::move(own_words), Parameter::vector(vocabulary, 0, uninitialized)};
    state.read(model.head->transform, "cls.predictions.transform.dense");
    state.read(model.head->norm, "cls.predictions.transform.LayerNorm");
    state.read_tied(model.head->bias, {"cls.predictions.bias", "cls.predictions.decoder.bias"});
  }
  state.read_float(model.positions.weight, body + "embeddings.position_embeddings.weight");
  state.read_float(model.token_types.weight, body + "embeddings.token_type_embeddings.weight");
  state.read(model.input_norm, body + "embeddings.LayerNorm");
  for (std::size_t i = 0; i < model.encoder.depth(); ++i) {
    Block& layer = model.encoder.layers[i];
    const std::string at = body + "encoder.layer." + std::to_string(i);
    state.read(layer.attention.query, at + ".attention.self.query");
    state.read(layer.attention.key, at + ".attention.self.key");
    state.read(layer.attention.value, at + ".attention.self.value");
    state.read(layer.attention.output, at + ".attention.output.dense");
    state.read(layer.attention_norm, at + ".attention.output.LayerNorm");
    state.read(layer.feed_forward.up, at + ".intermediate.dense");
    state.read(layer.feed_forward.down, at + ".output.dense");
    state.read(layer.feed_forward_norm, at + ".output.LayerNorm");
  }
  // The numbers 0, 1, 2...; and the next-sentence head, on which no output here depends.
  for (const char* name : {"embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"})
    state.skip(body + name);
  for (const char* name : {"cls.seq_relationship.weight", "cls.seq_relationship.bias"}) state.skip(name);
  state.finish();
  return model;
}

}  // namespace attile::inline ATTILE_BUILD
