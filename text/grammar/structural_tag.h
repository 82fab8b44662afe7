#pragma once

#include "text/grammar/description.h"

namespace sluice::text::grammar {

// What a `structural_tag` describes, in either of vLLM's two forms. Throws Error.
Description read_structural_tag(const Source& tag);

}  // namespace sluice::text::grammar
