// The few pieces of HTTP's text form that are not left to Beast's parser.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace sluice::server::http {

enum class Framing : std::uint8_t {
  kContentLength,
  kChunked,
  kUntilClose,  // a stream for an HTTP/1.0 client
};

// The status line and headers, with the blank line that ends them.
std::string format_head(const Response& response, Framing framing, bool keep_alive,
                        std::string_view request_id, const Headers& more = {});

// Frames `data` in place. Empty data gives no chunk, as that would end the body.
void make_chunk(std::string& data, bool last);

// The percent-decoded path of a request target in origin or absolute form.
std::string target_path(std::string_view target);

// `offered` if it can go into a header and a log line as it is, or else a random id.
std::string request_id(std::string_view offered);

}  // namespace sluice::server::http
