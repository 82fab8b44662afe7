#include "engine/parallel/placement/files.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "kernels/ops.h"

namespace sluice::engine {
namespace {

using nlohmann::json;

std::string shown(const json& value) {
  return value.is_structured() ? value.type_name() : fmt::format("{:.20}", value.dump());
}

// A JSON object, and the words that begin its errors.
class Record {
 public:
  Record(std::string_view text, std::string origin)
      : origin_(std::move(origin)), object_(parse_json_object(text, origin_)) {}

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    throw Error("{}: {}", origin_, fmt::format(format, std::forward<Args>(args)...));
  }

  // Null if there is none.
  static const json& member(const json& object, const char* key) {
    static const json kNothing;
    return object.contains(key) ? object[key] : kNothing;
  }
  const json& operator[](const char* key) const { return member(object_, key); }

  void expect(const FileFormat& format) const {
    if ((*this)["format"] != format.name) reject(R"("format" must be "{}")", format.name);
    if ((*this)["version"] != format.version) {
      reject(R"("version" must be {}, the only one that this release reads, not {})",
             format.version, shown((*this)["version"]));
    }
  }

  const json& list(const char* key) const {
    const json& value = (*this)[key];
    if (!value.is_array() || value.empty()) reject(R"("{}" must list every layer)", key);
    return value;
  }

  int up_to(int most, const json& value, std::size_t layer, const char* what) const {
    if (value.is_number_unsigned() && std::cmp_less_equal(value.get<std::uint64_t>(), most))
      return value.get<int>();
    reject("layer {}: {} must be a whole number from 0 to {}, not {}", layer, what, most,
           shown(value));
  }

 private:
  std::string origin_;
  json object_;
};

class TraceReader {
 public:
  void add(const Record& line) {
    active_.empty() || !line["format"].is_null() ? add_header(line) : add_token(line);
  }
  ExpertTraffic take() { return std::move(traffic_); }

 private:
  void add_header(const Record& line) {
    line.expect(kTraceFormat);
    std::vector<int> counts;
    active_.clear();
    for (const json& layer : line.list("layers")) {
      const std::size_t index = counts.size();
      counts.push_back(
          line.up_to(kernels::kMaxExperts, Record::member(layer, "experts"), index, "\"experts\""));
      active_.push_back(
          line.up_to(counts.back(), Record::member(layer, "active"), index, "\"active\""));
    }
    if (traffic_.layers.empty()) {
      int before = 0;
      for (const int count : counts) {
        const std::vector<std::int64_t> zeros(count);
        traffic_.layers.push_back({zeros, std::vector(count > 0 ? before : 0, zeros)});
        if (count > 0) before = count;
      }
      if (before == 0) line.reject("no layer has experts");
    }
    if (!std::ranges::equal(traffic_.layers, counts, {}, &LayerTraffic::experts)) {
      line.reject("a trace of another model starts here");
    }
  }

  void add_token(const Record& line) {
    const json& layers = line.list("experts");
    if (layers.size() != active_.size()) {
      line.reject("the token has {} layers, but the header has {}", layers.size(), active_.size());
    }
    before_.clear();
    for (std::size_t index = 0; index < layers.size(); ++index) {
      if (!layers[index].is_array() || std::ssize(layers[index]) != active_[index]) {
        line.reject("layer {}: expected a list of {} experts", index, active_[index]);
      }
      LayerTraffic& layer = traffic_.layers[index];
      if (layer.experts() == 0) continue;
      chosen_.clear();
      for (const json& id : layers[index]) {
        const int expert = line.up_to(layer.experts() - 1, id, index, "an expert");
        ++layer.loads[expert];
        for (const int earlier : before_) ++layer.transitions[earlier][expert];
        chosen_.push_back(expert);
      }
      std::swap(before_, chosen_);
    }
    ++traffic_.tokens;
  }

  ExpertTraffic traffic_;
  std::vector<int> active_;  // by layer
  std::vector<int> before_;
  std::vector<int> chosen_;
};

}  // namespace

// A stream, since a trace can be larger than memory, or come through a pipe.
ExpertTraffic read_trace(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  TraceReader reader;
  std::string line;
  for (std::int64_t number = 1; std::getline(stream, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    reader.add(Record(line, fmt::format("{}:{}", file.string(), number)));
  }
  if (!stream.eof()) throw Error("{}: {}", file.string(), std::generic_category().message(errno));
  ExpertTraffic traffic = reader.take();
  if (traffic.tokens == 0) throw Error("{}: the trace holds no tokens", file.string());
  return traffic;
}

std::vector<Placement::Owners> read_owners(const std::filesystem::path& file, int ranks) {
  const Record record(read_file(file), file.string());
  record.expect(kPlacementFormat);
  if (record["ranks"] != ranks) {
    record.reject("it places experts on {} ranks, but --tensor-parallel-size is {}",
                  shown(record["ranks"]), ranks);
  }
  std::vector<Placement::Owners> layers;
  for (const json& layer : record.list("layers")) {
    const std::size_t index = layers.size();
    if (!layer.is_array()) record.reject("layer {}: expected a list of ranks", index);
    Placement::Owners& owners = layers.emplace_back();
    for (const json& rank : layer) owners.push_back(record.up_to(ranks - 1, rank, index, "a rank"));
    for (int rank = 0; rank < ranks && !owners.empty(); ++rank) {
      if (std::ranges::count(owners, rank) > 0) continue;
      record.reject("layer {}: rank {} has no expert, and needs at least one", index, rank);
    }
  }
  return layers;
}

}  // namespace sluice::engine
