// The Open Inference Protocol's tensors, in as many types as text needs.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "inference/open_inference.pb.h"
#include "server/excerpt.h"

namespace sluice::server {

static_assert(std::endian::native == std::endian::little);  // as raw contents are

struct TensorSpec {
  std::string_view name;
  std::string_view datatype;
  std::int64_t extent = 1;  // -1 if it varies
};

template <class... Args>
[[noreturn]] void refuse_tensor(std::string_view name, fmt::format_string<Args...> complaint,
                                Args&&... args) {
  throw RequestError(Fault::kInvalid, excerpt(name), "tensor '{}' {}", excerpt(name),
                     fmt::format(complaint, std::forward<Args>(args)...));
}

// A request's inputs, raw or typed. The request must outlive it. Everything throws RequestError.
class InputTensors {
 public:
  InputTensors(const inference::ModelInferRequest& request, std::span<const TensorSpec> known)
      : request_(request) {
    if (is_raw() && request.raw_input_contents_size() != request.inputs_size()) {
      throw RequestError(Fault::kInvalid, "raw_input_contents",
                         "raw_input_contents must have one entry for each input");
    }
    for (int index = 0; index < request.inputs_size(); ++index) {
      const auto& input = request.inputs(index);
      const std::string_view name = input.name();
      const auto spec = std::ranges::find(known, name, &TensorSpec::name);
      if (spec == known.end()) refuse_tensor(name, "is not an input; ModelMetadata lists those");
      if (find(name) != index) refuse_tensor(name, "is given twice");
      if (input.datatype() != spec->datatype) {
        refuse_tensor(name, "must have the datatype {}, not {}", spec->datatype,
                      excerpt(input.datatype()));
      }
    }
  }

  // Of a BYTES tensor; none if it is absent.
  std::vector<std::string_view> texts(std::string_view name, std::size_t limit) const {
    const std::optional<int> index = find(name);
    if (!index) return {};
    const std::size_t count = declared_count(*index, limit);
    std::vector<std::string_view> elements;
    if (is_raw()) {
      elements = split(name, request_.raw_input_contents(*index), count);
    } else if (const auto& typed = request_.inputs(*index).contents().bytes_contents();
               std::cmp_equal(typed.size(), count)) {
      elements.assign(typed.begin(), typed.end());
    }
    if (elements.size() != count) refuse_contents(name);
    return elements;
  }

  std::optional<std::string_view> text(std::string_view name) const {
    const std::vector<std::string_view> elements = texts(name, 1);
    return elements.empty() ? std::nullopt : std::optional(elements.front());
  }

  std::optional<bool> flag(std::string_view name) const {
    const std::optional<int> index = find(name);
    if (!index) return std::nullopt;
    declared_count(*index, 1);
    if (is_raw()) {
      const std::string& bytes = request_.raw_input_contents(*index);
      if (bytes.size() == 1) return bytes.front() != 0;
    } else if (const auto& typed = request_.inputs(*index).contents();
               typed.bool_contents_size() == 1) {
      return typed.bool_contents(0);
    }
    refuse_contents(name);
  }

 private:
  bool is_raw() const { return request_.raw_input_contents_size() > 0; }

  std::optional<int> find(std::string_view name) const {
    for (int index = 0; index < request_.inputs_size(); ++index) {
      if (request_.inputs(index).name() == name) return index;
    }
    return std::nullopt;
  }

  // Any shape will do, so that a client may add a batch dimension of 1.
  std::size_t declared_count(int index, std::size_t limit) const {
    const auto& input = request_.inputs(index);
    std::size_t count = 1;
    for (const std::int64_t extent : input.shape()) {
      if (extent < 1 || std::cmp_greater(extent, limit / count)) {
        refuse_tensor(input.name(), "must have {}",
                      limit == 1 ? "one element" : fmt::format("1 to {} elements", limit));
      }
      count *= extent;
    }
    return count;
  }

  [[noreturn]] static void refuse_contents(std::string_view name) {
    refuse_tensor(name, "has contents that do not match its shape");
  }

  static std::vector<std::string_view> split(std::string_view name, std::string_view raw,
                                             std::size_t count) {
    std::vector<std::string_view> elements(count);
    for (std::string_view& element : elements) {
      std::uint32_t length = 0;
      if (raw.size() < sizeof length) refuse_contents(name);
      std::memcpy(&length, raw.data(), sizeof length);
      raw.remove_prefix(sizeof length);
      if (raw.size() < length) refuse_contents(name);
      element = raw.substr(0, length);
      raw.remove_prefix(length);
    }
    if (!raw.empty()) refuse_contents(name);
    return elements;
  }

  const inference::ModelInferRequest& request_;
};

// Adds an output, and returns its raw contents for the caller to fill.
inline std::string& add_output(inference::ModelInferResponse& response, const TensorSpec& spec,
                               std::initializer_list<std::int64_t> shape) {
  auto& output = *response.add_outputs();
  output.set_name(std::string(spec.name));
  output.set_datatype(std::string(spec.datatype));
  output.mutable_shape()->Assign(shape.begin(), shape.end());
  return *response.add_raw_output_contents();
}

template <class Number>
void append_number(std::string& raw, Number number) {
  raw.append(reinterpret_cast<const char*>(&number), sizeof number);
}

inline void append_bytes(std::string& raw, std::string_view element) {
  append_number(raw, static_cast<std::uint32_t>(element.size()));
  raw += element;
}

}  // namespace sluice::server
