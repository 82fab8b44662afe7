#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sluice::server::json {

// Appends JSON text to a string. It builds no tree, so a streamed token costs little and a
// long list of logprobs takes no more memory than its text.
class Writer {
 public:
  // Closes an object or array at the end of its scope.
  class [[nodiscard]] Scope {
   public:
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      writer_.out_ += closer_;
      writer_.after_value_ = true;
    }

   private:
    friend class Writer;
    Scope(Writer& writer, char closer) : writer_(writer), closer_(closer) {}

    Writer& writer_;
    char closer_;
  };

  explicit Writer(std::string& out) : out_(out) {}

  Scope object() { return open('{', '}'); }
  Scope array() { return open('[', ']'); }
  Scope object(std::string_view name) { return key(name).object(); }
  Scope array(std::string_view name) { return key(name).array(); }

  Writer& key(std::string_view name);

  void value(std::string_view text);  // malformed UTF-8 becomes U+FFFD
  void value(const char* text) { value(std::string_view(text)); }
  void value(std::nullptr_t) { raw("null"); }
  void value(double number);  // must be finite; reads back to the same bits
  // A template, so that no pointer converts to it.
  template <std::integral T>
  void value(T number) {
    if constexpr (std::same_as<T, bool>) {
      raw(number ? "true" : "false");
    } else {
      integer(static_cast<std::int64_t>(number));
    }
  }
  void value(std::span<const std::int32_t> numbers);
  void raw(std::string_view json);

  template <class T>
  void field(std::string_view name, const T& content) {
    key(name).value(content);
  }
  void field_or_null(std::string_view name, std::string_view text);  // null if empty

 private:
  Scope open(char opener, char closer);
  void integer(std::int64_t number);
  void begin_value();

  std::string& out_;
  bool after_value_ = false;
};

// The text of an object whose members are written by `fill(Writer&)`.
template <class Fill>
std::string write_object(const Fill& fill) {
  std::string text;
  {
    Writer writer(text);
    const Writer::Scope object = writer.object();
    fill(writer);
  }
  return text;
}

}  // namespace sluice::server::json
