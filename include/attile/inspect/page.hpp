// The viewer: captured weights as one HTML file that needs nothing else. Its parts are in page/.
#pragma once

#include "attile/inspect/classify.hpp"
#include "attile/inspect/page/drawing_script.hpp"
#include "attile/inspect/page/html.hpp"
#include "attile/inspect/page/input_script.hpp"
#include "attile/inspect/page/packed_weights.hpp"
#include "attile/inspect/page/style.hpp"
#include "attile/inspect/page/weights_script.hpp"
#include "attile/inspect/text.hpp"
#include "attile/io/system_file.hpp"

namespace attile {

/// A browser holds several bytes for each.
inline constexpr Index max_page_weights = Index{1} << 28;

struct PageOptions {
  std::string title = "Attention";
  /// The real tokens of the sequence, or with cross-attention, of its source. With none, they are shown as numbers.
  std::vector<std::string> tokens = {};
  /// The decoder's, where there is cross-attention.
  std::vector<std::string> target = {};
  /// The pairs are of `tokens`, so they apply to AttentionKind::self alone.
  ClassifyOptions classify = {};
  Threading threading = {};
};

namespace detail::inline ATTILE_BUILD {

inline constexpr const char* page_function = "attention_page";

inline std::string json_list(const auto& items, const auto& text_of) {
  std::string text = "[";
  for (const auto& item : items) text += (text.size() > 1 ? "," : "") + text_of(item);
  return text + ']';
}

inline void check_page(std::span<const LayerWeights* const> layers, const PageOptions& options) {
  if (layers.empty()) fail(page_function, {"there are no weights: nothing was captured for this sequence"});
  Index total = 0;
  for (const LayerWeights* layer : layers) {
    if (!layer || layer->heads().empty()) fail(page_function, {"a layer is null, or has no heads"});
    const auto check_labels = [&](bool of_target, Index needed) {
      const auto count = std::ssize(of_target ? options.target : options.tokens);
      if (count == 0 || count >= needed) return;
      fail(page_function, {of_target ? "target" : "tokens", " has ", count, " labels, but layer ", layer->layer(),
                           "'s ", name_of(layer->kind()), " attention has ", needed, " tokens"});
    };
    check_labels(layer->kind() != AttentionKind::self, layer->rows().empty() ? 0 : layer->rows().back() + 1);
    check_labels(layer->kind() == AttentionKind::decoder, layer->weights().shape(2));
    total += layer->weights().size();
  }
  if (total > max_page_weights) {
    fail(page_function,
         {total, " weights pass a page's limit of ", max_page_weights, "; capture fewer layers, heads or rows"});
  }
}

inline std::string layer_json(const LayerWeights& layer, const PageOptions& options) {
  ClassifyOptions classify = options.classify;
  if (layer.kind() != AttentionKind::self) classify.pairs.clear();
  const auto head_json = [&](const HeadProfile& head) {
    return R"({"number":)" + std::to_string(head.head) + R"(,"type":")" + name_of(head.type) +
           R"(","measures":{"locality":)" + number_text(head.locality) + R"(,"evenness":)" +
           number_text(head.evenness) + R"(,"fixedness":)" + number_text(head.fixedness) +
           (classify.pairs.empty() ? "" : R"(,"syntax":)" + number_text(head.syntax)) + "}}";
  };
  return R"({"kind":)" + script_string(name_of(layer.kind())) + R"(,"number":)" + std::to_string(layer.layer()) +
         R"(,"rows":)" + json_list(layer.rows(), [](Index row) { return std::to_string(row); }) + R"(,"keys":)" +
         std::to_string(layer.weights().shape(2)) + R"(,"heads":)" +
         json_list(classify_heads(layer, classify, options.threading), head_json) + "}\n";
}

/// One element for each head, so that the script reads only those that it shows.
inline void append_weights(std::string& page, const View<const float, 3>& weights, const Threading& threading) {
  std::vector<std::string> heads(static_cast<std::size_t>(weights.shape(0)));
  constexpr double work_for_a_weight = 400;
  Team(threading).run(weights.shape(0), work_for_a_weight * double(weights.size()),
                      [&](Index head, std::byte* /*scratch*/) {
                        heads.data()[head] = WeightPacker::pack(page_function, weights[head]);
                      });
  for (const std::string& head : heads)
    page.append(R"(<script type="text/plain" class="weights">)").append(head).append("</script>\n");
}

}  // namespace detail::inline ATTILE_BUILD

inline namespace ATTILE_BUILD {

/// The whole file, for Capture::layers() or for layers of your own.
inline std::string attention_page(List<const LayerWeights*> layers, const PageOptions& options = {}) {
  using namespace detail;
  check_threading(page_function, options.threading);
  check_page(layers, options);
  std::string page = std::string(page_head) + "<style>" + page_style + "</style>\n" + page_body;
  page += R"(<script type="application/json" id="data">{"title":)" + script_string(options.title) + R"(,"tokens":)" +
          json_list(options.tokens, script_string) + R"(,"target":)" + json_list(options.target, script_string) +
          R"(,"layers":)" + json_list(layers, [&](const LayerWeights* layer) { return layer_json(*layer, options); }) +
          "}</script>\n";
  for (const LayerWeights* layer : layers) append_weights(page, layer->weights(), options.threading);
  page += std::string("<script>\n\"use strict\";") + page_weights_script + page_drawing_script + page_input_script +
          "</script>\n</body>\n</html>\n";
  return page;
}

/// If it fails, whatever was at the path stays as it was.
inline void save_attention_page(const std::filesystem::path& path, List<const LayerWeights*> layers,
                                const PageOptions& options = {}) {
  detail::AtomicFile file("save_attention_page", path);
  file.write(attention_page(layers, options));
  file.commit();
}

}  // namespace ATTILE_BUILD
}  // namespace attile
