// To add a family, write its loader in a file of its own and list it here.
#pragma once

#include <array>
#include <string_view>

#include "engine/checkpoint/config.h"
#include "engine/models/decoder.h"
#include "engine/models/weight_loader.h"

namespace sluice::engine {

using LoadDecoder = Decoder(const Config& config, WeightLoader& loader);

struct Family {
  std::string_view model_type;  // in config.json
  LoadDecoder* load;
};

LoadDecoder load_gpt2, load_gpt_oss, load_granitemoe, load_llama, load_mistral, load_mixtral,
    load_olmoe, load_qwen2, load_qwen2_moe, load_qwen3, load_qwen3_moe;

inline constexpr std::array kFamilies{
    Family{"gpt2", load_gpt2},              //
    Family{"gpt_oss", load_gpt_oss},        //
    Family{"granitemoe", load_granitemoe},  //
    Family{"llama", load_llama},            //
    Family{"mistral", load_mistral},        //
    Family{"mixtral", load_mixtral},        //
    Family{"olmoe", load_olmoe},            //
    Family{"qwen2", load_qwen2},            //
    Family{"qwen2_moe", load_qwen2_moe},    //
    Family{"qwen3", load_qwen3},            //
    Family{"qwen3_moe", load_qwen3_moe},    //
};

// Throws Error for a model that is not supported.
const Family& find_family(const Config& config);

// Whether it was saved from a class with no output head, such as Qwen3Model.
bool is_bare_model(const Config& config);

}  // namespace sluice::engine
