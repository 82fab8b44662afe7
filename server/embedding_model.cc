#include "server/embedding_model.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/model_source.h"
#include "base/saved_file.h"
#include "server/excerpt.h"
#include "server/json/reader.h"

namespace sluice::server {
namespace {

namespace fs = std::filesystem;
using scheduler::Pooling;

constexpr std::string_view kSupported = "only last-token and mean pooling are";

// A file is read as the member of an object, since it may hold an array.
template <class Reader>
void read_json(const fs::path& file, const char* name, const Reader& reader) {
  const std::string text = read_text_file(file);
  try {
    reader(json::Document(fmt::format(R"({{"{}":{}}})", name, text)).root()[name]);
  } catch (const RequestError& error) {
    throw Error("{}: {}", file.string(), error.what());
  }
}

// Older versions of sentence-transformers have a switch for each mode. Several are concatenated.
std::vector<std::string> modes_of(const json::Value& config) {
  constexpr std::string_view kSwitch = "pooling_mode_";
  const json::Value named = config["pooling_mode"];
  if (named.is_string()) return {named.as<std::string>()};
  std::vector<std::string> modes(named.size());
  for (std::size_t i = 0; i < modes.size(); ++i) modes[i] = named.item(i).as<std::string>();
  for (const auto& [key, value] : config.members()) {
    if (!named && key.starts_with(kSwitch) && value.optional<bool>() == true) {
      modes.emplace_back(key.substr(kSwitch.size()));
    }
  }
  return modes;
}

Pooling read_pooling(const json::Value& config) {
  const std::vector<std::string> modes = modes_of(config);
  if (modes.size() > 1) config.refuse("joins several modes, which is not supported");
  if (modes.empty() || modes[0] == "mean" || modes[0] == "mean_tokens") return Pooling::kMean;
  if (modes[0] == "lasttoken") return Pooling::kLastToken;
  config.refuse(fmt::format("mode {} is not supported; {}", excerpt(modes[0]), kSupported));
}

void check_text_is_kept(const fs::path& folder) {
  const fs::path file = folder / "sentence_bert_config.json";
  if (!is_present(file)) return;
  read_json(file, "config", [](const json::Value& config) {
    const json::Value lower = config["do_lower_case"];
    if (!lower.is_blank()) lower.refuse("is not supported; set it to false and send lower case");
  });
}

// With `has_pooling`, a flag has chosen that, so the model's own need not be supported.
std::optional<Pooler> read_pooler(const fs::path& folder, bool has_pooling) {
  const fs::path file = folder / "modules.json";
  if (!is_present(file)) return std::nullopt;
  check_text_is_kept(folder);
  Pooler pooler{.normalize = false};
  read_json(file, "modules", [&](const json::Value& modules) {
    for (std::size_t index = 0; index < modules.size(); ++index) {
      const json::Value module = modules.item(index);
      const std::string type = module["type"].as<std::string>();
      if (type.ends_with(".Normalize")) {
        pooler.normalize = true;
      } else if (type.ends_with(".Pooling")) {
        if (std::exchange(has_pooling, true)) continue;
        read_json(folder / module["path"].as<std::string>() / "config.json", "pooling",
                  [&](const json::Value& config) { pooler.pooling = read_pooling(config); });
      } else if (!type.ends_with(".Transformer")) {
        module.refuse(fmt::format(
            "({}) is not supported; to serve only text, use --runner generate", excerpt(type)));
      }
    }
    if (!has_pooling) modules.refuse("has no Pooling, so it does not give one vector for a text");
  });
  return pooler;
}

std::optional<Pooler> read_pooler(const Gguf& file, bool has_pooling) {
  constexpr int kNone = 0;  // llama.cpp's numbers
  constexpr int kMean = 1;
  constexpr int kLast = 3;
  const std::string key = fmt::format("{}.pooling_type", file.text("general.architecture"));
  const int type = file.integer(key, -1, 255, kNone);
  if (type <= kNone || has_pooling) return std::nullopt;
  if (type != kMean && type != kLast)
    file.reject(key, fmt::format("is not supported; {}", kSupported));
  return Pooler{.pooling = type == kMean ? Pooling::kMean : Pooling::kLastToken};
}

}  // namespace

EmbeddingModel load_embedding_model(const fs::path& model, const EmbeddingOptions& options) {
  const std::string& config = options.pooler_config;
  if (options.runner == Runner::kGenerate) {
    if (!options.convert && config.empty()) return {.runner = Runner::kGenerate};
    throw Error("--runner generate serves no embeddings; leave out {}",
                options.convert ? "--convert embed" : "--pooler-config");
  }
  const bool has_pooling =
      !config.empty() && with_pooler_config({Pooling::kNone}, config).pooling != Pooling::kNone;
  EmbeddingModel result{
      .runner = options.convert ? Runner::kPooling : options.runner,
      .pooler = std::visit([&](const auto& source) { return read_pooler(source, has_pooling); },
                           open_model_source(model))};
  if (result.runner == Runner::kPooling || !config.empty()) {
    result.pooler =
        with_pooler_config(result.pooler.value_or(Pooler{}), config.empty() ? "{}" : config);
  }
  return result;
}

Pooler with_pooler_config(Pooler pooler, std::string_view config) {
  const json::Document document(config);
  for (const auto& [key, value] : document.root().members()) {
    if (!value) continue;
    if (key == "pooling_type" || key == "seq_pooling_type") {
      const std::string type = value.as<std::string>();
      if (type != "LAST" && type != "MEAN") value.refuse("must be LAST or MEAN");
      pooler.pooling = type == "LAST" ? Pooling::kLastToken : Pooling::kMean;
    } else if (key == "use_activation" || key == "normalize") {
      value.read(pooler.normalize);
    } else if (key == "dimensions") {
      value.read(pooler.dimensions);
      if (*pooler.dimensions < 1) value.refuse("must be at least 1");
    } else if (key == "task") {
      if (value.as<std::string>() != "embed") value.refuse("must be embed");
    } else if (!value.is_blank()) {
      value.refuse("is not supported; these are: pooling_type use_activation dimensions");
    }
  }
  return pooler;
}

}  // namespace sluice::server
