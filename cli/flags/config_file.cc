#include "cli/flags/config_file.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <set>

#include "base/error.h"
#include "base/file.h"

namespace sluice::cli {
namespace {

std::string place(const std::filesystem::path& path, const YAML::Mark& mark) {
  return fmt::format("{}:{}", path.string(), mark.line + 1);
}

YAML::Node parse_document(const std::filesystem::path& path) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(read_file(path));
    YAML::Node found;
    for (const YAML::Node& document : documents) {
      if (document.IsNull()) continue;
      if (!found.IsNull()) throw Error("{}: a second document", place(path, document.Mark()));
      found.reset(document);
    }
    return found;
  } catch (const YAML::Exception& error) {
    throw Error("{}: not valid YAML: {}", place(path, error.mark), error.msg);
  }
}

// Quotes make a string. Anything plain is read as Python's YAML would.
std::string scalar_to_json(const YAML::Node& node) {
  if (node.Tag() == "!") return json_string(node.Scalar());
  bool truth = false;
  if (node.Scalar().size() > 1 && YAML::convert<bool>::decode(node, truth)) {
    return truth ? "true" : "false";
  }
  return json_or_string(node.Scalar());
}

std::string to_json(const YAML::Node& node, const std::string& origin, int depth = 0) {
  constexpr int kMaxDepth = 32;  // an alias can make a node its own child
  if (depth == kMaxDepth) throw Error("{} is nested over {} levels deep", origin, kMaxDepth);
  if (node.IsNull()) return "null";
  if (node.IsScalar()) return scalar_to_json(node);
  std::vector<std::string> items;
  for (const auto& item : node) {
    items.push_back(node.IsMap() ? json_string(item.first.Scalar()) + ':' +
                                       to_json(item.second, origin, depth + 1)
                                 : to_json(item, origin, depth + 1));
  }
  const std::string inside = fmt::to_string(fmt::join(items, ","));
  return node.IsMap() ? '{' + inside + '}' : '[' + inside + ']';
}

Setting read_setting(const std::filesystem::path& path, const YAML::Node& key,
                     const YAML::Node& value) {
  if (!key.IsScalar()) throw Error("{}: a key must be a flag's name", place(path, key.Mark()));
  Setting setting{.name = dashed(key.Scalar()),
                  .origin = fmt::format("{}: {}", place(path, key.Mark()), key.Scalar())};
  if (value.IsMap() || setting.name.find('.') != std::string::npos) {
    setting.values = {to_json(value, setting.origin)};
    setting.is_mapping = value.IsMap();
    return setting;
  }

  // Anything else leaves no values, which is reported once the name is known to be a flag.
  if (value.IsScalar()) setting.values.push_back(value.Scalar());
  if (value.IsSequence()) {
    for (const YAML::Node& item : value) {
      if (!item.IsScalar()) throw Error("{} must list plain values", setting.origin);
      setting.values.push_back(item.Scalar());
    }
  }
  return setting;
}

}  // namespace

std::vector<Setting> read_config_file(const std::filesystem::path& path) {
  const YAML::Node root = parse_document(path);
  if (root.IsNull()) return {};
  if (!root.IsMap()) {
    throw Error("{}: expected lines of the form 'flag-name: value'", place(path, root.Mark()));
  }

  std::vector<Setting> settings;
  std::set<std::string> seen;
  for (const auto& entry : root) {
    Setting setting = read_setting(path, entry.first, entry.second);
    if (!seen.insert(setting.name).second) throw Error("{} is set twice", setting.origin);
    if (setting.name != "version") {
      settings.push_back(std::move(setting));
    } else if (setting.values != std::vector<std::string>{"1"}) {
      throw Error("{} must be 1, the only one that this release reads", setting.origin);
    }
  }
  return settings;
}

}  // namespace sluice::cli
