#pragma once

#include "server/embedding.h"
#include "server/http/message.h"
#include "server/json/reader.h"

namespace sluice::server::openai {

// Every field but the input and its encoding.
void read_embedding_options(const json::Value& body, EmbeddingRequest& request);

// POST /v1/embeddings. Runs on a worker.
http::Reply embed(Pipeline& pipeline, const http::Request& request);

}  // namespace sluice::server::openai
