#pragma once

#include <memory>
#include <string>

#include "server/http/generated_reply.h"
#include "server/responses/request.h"

namespace sluice::server::responses {

// `generation` must outlive the layout.
std::unique_ptr<http::ReplyLayout> response_layout(std::string request_id, std::string model,
                                                   Echo echo, const Generation& generation);

}  // namespace sluice::server::responses
