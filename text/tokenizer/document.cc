#include "text/tokenizer/document.h"

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/error.h"

namespace sluice::text {
namespace {

using Json = nlohmann::json;

// A SAX handler that builds the tree, except inside the two tables.
class Reader {
 public:
  Reader(Json& tree, ModelTables& tables) : tree_(&tree), tables_(&tables) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return add(nullptr); }

  bool number_unsigned(std::uint64_t value) {
    if (place_ != Place::kVocab || value > Vocabulary::kMaxId) return add(value);
    tables_->pieces.push_back(key_);
    tables_->ids.push_back(static_cast<TokenId>(value));
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::kMerges) {
      add_joined_merge(value);
    } else if (place_ == Place::kPair) {
      tables_->merges.push_back(value);
    } else {
      add(std::move(value));
    }
    return true;
  }

  bool key(std::string& name) {
    key_.swap(name);
    if (place_ == Place::kTree && open_.size() == 1) in_model_ = key_ == "model";
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(Json::object(), "vocab", Place::kVocab); }

  bool start_array(std::size_t /*size*/) {
    if (place_ != Place::kMerges) return open(Json::array(), "merges", Place::kMerges);
    place_ = Place::kPair;
    return true;
  }

  bool end_object() { return close(); }

  bool end_array() {
    if (place_ != Place::kPair) return close();
    if (tables_->merges.size() != 2 * (merge_count_ + 1)) refuse_entry();
    ++merge_count_;
    place_ = Place::kMerges;
    return true;
  }

  static bool parse_error(std::size_t byte, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    throw Error("not valid JSON at byte {}; it may be truncated or a Git LFS pointer", byte);
  }

 private:
  enum class Place : std::uint8_t { kTree, kVocab, kMerges, kPair };
  static constexpr std::size_t kMaxDepth = 32;

  [[noreturn]] void refuse_entry() const {
    if (place_ != Place::kVocab) throw Error("model.merges[{}] is not a pair", merge_count_);
    throw Error("model.vocab: the id of \"{}\" is not an integer from 0 to {}", key_,
                Vocabulary::kMaxId);
  }

  Json& insert(Json value) {
    if (place_ != Place::kTree) refuse_entry();
    if (open_.empty()) return *tree_ = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_object()) return parent[key_] = std::move(value);
    return parent.emplace_back(std::move(value));
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json container, std::string_view table_key, Place table) {
    if (open_.size() == kMaxDepth) throw Error("nested more than {} deep", kMaxDepth);
    const bool is_table = in_model_ && open_.size() == 2 && key_ == table_key;
    open_.push_back(&insert(std::move(container)));
    if (is_table) place_ = table;
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::kTree;
    return true;
  }

  // The older spelling: "left right".
  void add_joined_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;
    const std::size_t space = merge.find(' ');
    if (space == std::string_view::npos || space != merge.rfind(' ')) refuse_entry();
    tables_->merges.push_back(merge.substr(0, space));
    tables_->merges.push_back(merge.substr(space + 1));
    ++merge_count_;
  }

  Json* tree_;
  ModelTables* tables_;
  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
  std::size_t merge_count_ = 0;
};

}  // namespace

ModelTables read_document(std::string_view json, Json& tree) {
  if (json.size() > INT32_MAX) throw Error("larger than 2 GiB");
  ModelTables tables;
  Reader reader(tree, tables);
  Json::sax_parse(json.data(), json.data() + json.size(), &reader);
  return tables;
}

}  // namespace sluice::text
