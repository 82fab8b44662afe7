#pragma once

#include <string>
#include <string_view>

namespace sluice::cli {

inline constexpr int kMaxPort = 65535;

// Throws an Error that names one of the two flags if the address cannot be listened on now.
// Loading a model can take minutes, and nobody should wait that long to hear of a taken port.
void check_can_listen(const std::string& host, int port, std::string_view port_flag,
                      std::string_view host_flag = "--host");

// "host:port", with brackets round an IPv6 address.
std::string join_host_port(std::string_view host, int port);

}  // namespace sluice::cli
