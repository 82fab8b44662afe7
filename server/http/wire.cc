#include "server/http/wire.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <iterator>

#include "server/random.h"

namespace sluice::server::http {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 128;

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 413: return "Content Too Large";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 503: return "Service Unavailable";
    default: return "";
  }
}

}  // namespace

std::string format_head(const Response& response, Framing framing, bool keep_alive,
                        std::string_view request_id, const Headers& more) {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nDate: {:%a, %d %b %Y %T} GMT\r\nContent-Type: {}\r\nConnection: {}\r\n"
      "X-Request-Id: {}\r\n",
      response.status, reason_phrase(response.status), fmt::gmtime(std::time(nullptr)),
      response.content_type, keep_alive ? "keep-alive" : "close", request_id);
  const auto out = std::back_inserter(head);
  for (const Headers* headers : {&response.headers, &more}) {
    for (const auto& [name, value] : *headers) fmt::format_to(out, "{}: {}\r\n", name, value);
  }
  if (framing == Framing::kContentLength) {
    fmt::format_to(out, "Content-Length: {}\r\n", response.body.size());
  } else if (framing == Framing::kChunked) {
    head += "Transfer-Encoding: chunked\r\n";
  }
  head += "\r\n";
  return head;
}

void make_chunk(std::string& data, bool last) {
  if (!data.empty()) {
    data.insert(0, fmt::format("{:x}\r\n", data.size()));
    data += "\r\n";
  }
  if (last) data += "0\r\n\r\n";
}

std::string target_path(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const auto scheme = target.find("://"); scheme != target.npos && !target.starts_with('/')) {
    const auto slash = target.find('/', scheme + 3);
    target = slash == target.npos ? "/" : target.substr(slash);
  }
  std::string path;
  while (!target.empty()) {
    unsigned byte = 0;
    const bool escaped =
        target.size() >= 3 && target[0] == '%' &&
        std::from_chars(target.data() + 1, target.data() + 3, byte, 16).ptr == target.data() + 3;
    path += escaped ? static_cast<char>(byte) : target[0];
    target.remove_prefix(escaped ? 3 : 1);
  }
  return path;
}

std::string request_id(std::string_view offered) {
  const bool usable = !offered.empty() && offered.size() <= kMaxRequestIdBytes &&
                      std::ranges::all_of(offered, [](char c) { return c > ' ' && c <= '~'; });
  return usable ? std::string(offered)
                : fmt::format("{:016x}{:016x}", random_bits(), random_bits());
}

}  // namespace sluice::server::http
